// The options of `train`. A learner is one process on the CPU, so there is no endpoint, shard or queue.
import { badOptions, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { paths } from '../data/sources/options.js';
import { environmentFields, optionsField } from '../jobs/environments.js';
import { eosField, inputFields, lastTurnField } from '../jobs/input.js';
import { parseOptions } from '../jobs/job.js';
import { modelFields, numericsFlags, resourceFields } from '../jobs/model-options.js';
import { checkGroupSize, DEFAULT_N, limitFields, samplingFields, strategyFields } from '../jobs/sampling.js';
import { MAX_RANK } from '../model/adapter.js';
import { RECIPES, withRecipe } from './recipes.js';

export const DEFAULT_ONLINE_STEPS = 100;
const DEFAULT_RANK = 16;

export const TRAIN_OPTIONS = {
  Model: {
    model: s.described(s.string, 'a Hugging Face hub id or a folder', { argument: 'id' }),
    adapter: s.option(s.string, 'a PEFT LoRA adapter to start from', { argument: 'folder' }),
    revision: modelFields.revision,
    ...numericsFlags,
    ...resourceFields,
  },
  Input: {
    ...inputFields,
    data: s.described(
      inputFields.data,
      'prompts, logged completions or a run folder, in any format of rollout; may be repeated',
    ),
    lastTurn: lastTurnField,
    eos: eosField,
  },
  Training: {
    recipe: s.option(
      s.string,
      `a paper's strategy, advantage and objective: ${Object.keys(RECIPES).join(', ')}`,
    ),
    mode: s.option(s.oneOf(['online', 'offline']), 'sample, or learn from a log (default: by the data)', {
      argument: 'mode',
    }),
    objective: s.option(s.string, 'such as dapo, topr or dpo', {
      default: 'grpo',
      shown: 'grpo; offline topr, dpo or sft, by the data',
    }),
    objectiveOptions: optionsField('such as {"clipHigh":0.28}'),
    minReward: s.option(s.number(), 'train only on completions that reach it', { argument: 'r' }),
    steps: s.option(s.count, `batches (default: ${DEFAULT_ONLINE_STEPS}; offline, one pass over the data)`),
    batchSize: s.option(s.count, 'tasks in a batch', { default: 8 }),
    updates: s.option(s.count, 'mini-batches of a batch, each of whole groups', { default: 1 }),
    epochs: s.option(s.count, 'passes over each batch', { default: 1 }),
    samplingRounds: s.option(s.count, 'tries to fill a batch whose groups are dropped', { default: 10 }),
  },
  'Adapter and optimizer': {
    rank: s.option(s.integer(1, MAX_RANK), `of the LoRA adapter (default: ${DEFAULT_RANK})`),
    alpha: s.option(s.positive, 'its scale is alpha / rank (default: twice the rank)', { argument: 'a' }),
    targetModules: s.option(s.names, 'such as q_proj,v_proj (default: all linear layers but the head)'),
    learningRate: s.option(s.nonNegative, "AdamW's", { default: 1e-4, argument: 'r' }),
    warmupSteps: s.option(s.integer(0), 'over which the rate rises', { default: 0 }),
    schedule: s.option(s.oneOf(['constant', 'linear', 'cosine']), 'of the rate after that', {
      default: 'constant' as const,
    }),
    weightDecay: s.option(s.nonNegative, "AdamW's", { default: 0, argument: 'w' }),
    maxGradNorm: s.option(s.nonNegative, 'a larger gradient is scaled down; 0 never does', {
      default: 1,
      argument: 'g',
    }),
    activationMemory: s.option(s.size, "for the backward pass (default: the weights' size, at least 512M)"),
  },
  'Held-out evaluation': {
    evalData: s.option(paths, 'tasks or a log that is never trained on; may be repeated'),
    holdout: s.option(s.count, 'or this many tasks of `data`'),
    evalEvery: s.option(s.integer(0), 'steps; 0 evaluates only at the start and the end', { default: 10 }),
    evalN: s.option(s.count, 'samples for each task', { default: 1 }),
    evalTemperature: s.option(s.nonNegative, '(default: 0, or `temperature` with an `evalN` above 1)', {
      argument: 't',
    }),
  },
  Output: {
    out: s.described(
      s.string,
      'for the adapter, the checkpoints and the metrics; the same command resumes it',
      {
        argument: 'folder',
      },
    ),
    checkpointEvery: s.option(s.count, 'steps', { default: 10 }),
    keepCheckpoints: s.option(s.count, 'how many of the latest stay', { default: 2 }),
    merge: s.option(s.boolean, 'also write the model with the adapter merged in', { default: false }),
  },
  Sampling: { ...strategyFields, ...samplingFields },
  'Environment and rewards': environmentFields,
  Limits: limitFields,
};

/** `given` names those that the caller set. A recipe or a run folder may supply the others. */
export type TrainOptions = s.OutputOfGroups<typeof TRAIN_OPTIONS> & { given: ReadonlySet<string> };

export function parseTrainOptions(input: object): TrainOptions {
  const options = parseOptions(TRAIN_OPTIONS, input);
  const given = new Set(Object.entries(input).flatMap(([name, value]) => (value === undefined ? [] : name)));
  const firstGiven = (...names: string[]) => names.find((name) => given.has(name));
  const { updates, batchSize, maxN } = options;
  checkGroupSize('n', options.n ?? DEFAULT_N, maxN);
  checkGroupSize('evalN', options.evalN, maxN);
  if (given.has('evalData') && given.has('holdout'))
    throw badOptions('`holdout` does not go with `evalData`');
  const idle = firstGiven('evalEvery', 'evalN', 'evalTemperature');
  if (idle && !firstGiven('evalData', 'holdout'))
    throw badOptions(`\`${idle}\` needs \`evalData\` or \`holdout\``);
  const shape = firstGiven('rank', 'alpha', 'targetModules');
  if (shape && given.has('adapter'))
    throw badOptions(`\`${shape}\` does not go with \`adapter\`, which has its own`);
  const most = `at most the ${batchSize} groups of a batch (\`batchSize\`)`;
  if (updates > batchSize) throw invalid('`updates`', most, updates);
  return withRecipe({ ...options, given });
}

/** Undefined where the adapter to start from decides. */
export function adapterShape(options: TrainOptions) {
  const { adapter, rank = DEFAULT_RANK, alpha = 2 * rank, targetModules } = options;
  if (adapter !== undefined) return undefined;
  return { rank, alpha, targetModules: targetModules && [...new Set(targetModules)] };
}

/** Greedy samples are all the same, so several are drawn as in training. */
export function evaluationTemperature({ evalTemperature, evalN, temperature }: TrainOptions): number {
  return evalTemperature ?? (evalN > 1 ? temperature : 0);
}
