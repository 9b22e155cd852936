// From the options and the layout of the data to how a job trains.

import { createEstimator, type Estimator, findEntry, refusal } from '../advantages/estimator.js';
import { badOptions, CoppiceError, invalid } from '../core/errors.js';
import { hasGroups, type Layout } from '../data/logs/layout.js';
import type { Manifest } from '../data/run/manifest.js';
import { hasRewards } from '../jobs/environments.js';
import { type Input, inheritFromRun } from '../jobs/input.js';
import { findStrategy, type JobStrategy } from '../jobs/sampling.js';
import { checkNeeds } from '../jobs/score/estimator.js';
import { describeObjective } from '../kernels/loss/batch.js';
import type { Objective } from '../kernels/loss/objective.js';
import { findNeeds, isTempered, type Needs } from '../learner/packing.js';
import * as presets from '../objectives/index.js';
import { refuseOverlap } from '../objectives/overlaps.js';
import { sameName } from '../text/names.js';
import type { TrainOptions } from './options.js';

export interface Method {
  /** With what the data decides filled in. */
  options: TrainOptions;
  isOnline: boolean;
  objective: JobObjective;
  /** Undefined offline. */
  strategy: JobStrategy | undefined;
  /** Undefined where the objective reads no advantages, and where the run's own are used. */
  estimator: Estimator | undefined;
  /** The estimator that made the run's advantages, if those are used. */
  storedAdvantage: string | undefined;
  needsRewards: boolean;
  /** The environment judges the episodes that are trained on, and not only the held-out ones. */
  isJudged: boolean;
}

/** ReMax's baseline, which online training samples for itself. */
export const GREEDY_REWARD = 'greedy_reward';

const ONLINE_ONLY = ['n', 'strategy', 'strategyOptions', 'samplingRounds'];
const FOR_LOGS = ['topr', 'aLol', 'kto'];

export const choosesAdvantage = ({ given }: TrainOptions): boolean =>
  given.has('advantage') || given.has('advantageOptions');

/** Fills in the mode, the defaults under which a run folder's rows were made, and the objective that suits a log. */
export async function withDataDefaults(
  given: TrainOptions,
  input: Input,
  layout: Layout,
): Promise<TrainOptions> {
  const { run } = input.source;
  const isOpen = (name: string) => !given.given.has(name);
  const limits = ['maxTokens', 'stop', 'maxTurns', 'maxEpisodeTokens'].filter(
    (name) => isOpen(name) && run?.settings[name] != null,
  );
  const options: TrainOptions = {
    ...inheritFromRun({ ...given, temperature: isOpen('temperature') ? undefined : given.temperature }, run),
    ...Object.fromEntries(limits.map((name) => [name, run?.settings[name]])),
    seed: given.seed,
    mode: given.mode ?? ((await isForSampling(given, input, layout)) ? 'online' : 'offline'),
  };
  if (options.mode === 'online') return options;

  if (isOpen('objective')) {
    const isRanked = options.minReward === undefined && (layout.rewards || hasRewards(options));
    const ranked = layout.labelsAlone && !given.map.reward && !hasRewards(options) ? 'kto' : 'topr';
    options.objective = layout.pairs ? 'dpo' : isRanked ? ranked : 'sft';
  }
  const objective = findObjective(options);
  if (objective.name === 'kto' && layout.labels) options.map = { reward: 'label', ...options.map };
  if (isOpen('temperature'))
    options.temperature = isTempered(objective) ? (run?.loggedTemperature ?? options.temperature) : 1;
  return options;
}

async function isForSampling(options: TrainOptions, { source, shape }: Input, layout: Layout) {
  if (source.run) return false;
  if (!layout.completions || ONLINE_ONLY.some((name) => options.given.has(name))) return true;
  if (layout.rewards || !hasRewards(options)) return false;
  const { name, ranks } = findObjective(options);
  if (!ranks || options.minReward !== undefined || FOR_LOGS.includes(name)) return false;
  // One completion for each prompt is a worked solution, or the reference, as in a rollout.
  return !(await hasGroups(source, options.map, shape));
}

export async function chooseMethod(
  options: TrainOptions,
  layout: Layout,
  run: Manifest | undefined,
): Promise<Method> {
  const isOnline = options.mode === 'online';
  const stray = isOnline ? undefined : ONLINE_ONLY.find((name) => options.given.has(name));
  if (stray) throw badOptions(`\`${stray}\` is for sampling, and this training is offline; see \`mode\``);
  const naming = 'name their column with `map: completion=COLUMN`';
  if (!isOnline && !layout.completions)
    throw badOptions(`\`mode: offline\` needs completions, and the input has none; ${naming}`);

  const once = pickTokensOnce(options, isOnline ? undefined : run);
  const objective = findObjective(once);
  checkInputs(objective, isOnline || run?.job === 'rollout');
  const readsAdvantages = objective.reads('advantages');
  const keepsRewards = !isOnline && layout.rewards && !hasRewards(options) && !options.map.reward;
  const isStored = run && readsAdvantages && keepsRewards && !choosesAdvantage(options);
  const storedAdvantage = isStored ? String(run.settings.advantage ?? 'grpo') : undefined;
  const chosen = createTrainEstimator(options);
  checkNeeds(chosen, { cuts: isOnline });
  const estimator = readsAdvantages && !isStored ? chosen : undefined;
  if (readsAdvantages) refuseOverlap(storedAdvantage ?? options.advantage, objective.objective);

  const needsRewards =
    options.minReward !== undefined ||
    objective.hasPairs ||
    objective.reads('rewards') ||
    (readsAdvantages && chosen.needs.includes('rewards'));
  if (isOnline && !hasRewards(options) && (needsRewards || !objective.ranks))
    throw badOptions(
      `training on prompts needs rewards: give \`env\`. If the input holds completions, ${naming}`,
    );
  if (isOnline && estimator?.needs.includes('logged_values'))
    throw refusal(options.advantage, "needs a critic's values, which only a log can hold");
  const keepsLabels = layout.pairs && objective.hasPairs;
  return {
    options,
    isOnline,
    objective,
    estimator,
    storedAdvantage,
    needsRewards,
    strategy: isOnline ? await findStrategy(once) : undefined,
    isJudged: hasRewards(options) && (isOnline || (needsRewards && !keepsLabels)),
  };
}

/** The papers' lengths are thousands of tokens, which a shorter limit would never reach. */
function createTrainEstimator({ advantage, advantageOptions, maxTokens, maxEpisodeTokens }: TrainOptions) {
  const { maxLength = maxEpisodeTokens ?? maxTokens } = advantageOptions;
  const defaults = findEntry(advantage)?.lengthDefaults?.(Number(maxLength));
  return createEstimator(advantage, { ...defaults, ...advantageOptions });
}

/**
 * Of Prefix-RFT's two halves the strategy picks the demonstration's tokens, unless the objective is told how many.
 * Offline the strategy is that of `run`, and has picked already.
 */
function pickTokensOnce(options: TrainOptions, run: Manifest | undefined): TrainOptions {
  const { objectiveOptions, strategyOptions } = options;
  const strategy = run ? (run.sources.strategy?.name ?? '') : options.strategy;
  if (!sameName(options.objective, 'prefixRft') || !sameName(strategy, 'prefixRft')) return options;
  const { trained } = (run ? (run.settings.strategyOptions ?? {}) : strategyOptions) as { trained?: unknown };
  if (trained === 1) return options;
  if ((objectiveOptions.fraction ?? 1) === 1)
    return { ...options, objectiveOptions: { ...objectiveOptions, fraction: 1 } };
  if (!run && trained === undefined)
    return { ...options, strategyOptions: { ...strategyOptions, trained: 1 } };
  throw badOptions(
    "prefixRft: give the strategy's `trained` or the objective's `fraction`; both pick the same tokens",
  );
}

export interface JobObjective extends Needs {
  name: string;
  objective: Objective;
  /** It looks at how good an episode is, in one way or another. */
  ranks: boolean;
}

export function findObjective(options: TrainOptions): JobObjective {
  const [name, preset] = Object.entries(presets).find(([known]) => sameName(known, options.objective)) ?? [];
  if (!name || !preset)
    throw invalid('`objective`', `one of ${Object.keys(presets).join(', ')}`, options.objective);
  const objective = build(preset, options.objectiveOptions, options.maxEpisodeTokens ?? options.maxTokens);
  const needs = findNeeds(objective, {});
  return { name, objective, ...needs, ranks: needs.hasPairs || ['advantages', 'rewards'].some(needs.reads) };
}

/** A preset refuses a `maxLength` that it has no use for, so only one that asks is given it. */
function build(preset: (options: object) => Objective, options: object, maxLength: number): Objective {
  try {
    return preset(options);
  } catch (error) {
    if (!(error instanceof CoppiceError)) throw error;
    if (!('maxLength' in options) && error.message.startsWith('maxLength'))
      return build(preset, { ...options, maxLength }, maxLength);
    throw new CoppiceError(error.code, `\`objectiveOptions\`: ${error.message}`, { cause: error });
  }
}

const MADE_INPUTS = [
  ...['logprobs', 'entropy', 'divergence', 'meanLogprobs'],
  ...['advantages', 'oldLogprobs', 'refLogprobs', 'oldMeanLogprobs'],
  ...['rewards', 'mismatchedScores', 'groups', 'pairs', 'chosen'],
];
/** What only our own sampler records. */
const SAMPLED_INPUTS = ['samplingLogprobs', 'demonstration'];
const OWN_TEACHERS = ['refLogits', 'oldLogits'];

/** Refuses an objective that reads an input that the job cannot make. */
export function checkInputs({ name, objective }: JobObjective, isSampled: boolean): void {
  const lacking = (input: string) => {
    const reason = SAMPLED_INPUTS.includes(input)
      ? 'which only online training and the folder of a rollout have'
      : 'which coppice train cannot make; give it to Learner.step as one of its `inputs`';
    return badOptions(`\`objective\`: '${name}' needs ${input}, ${reason}`);
  };
  const { teacher } = objective;
  if (teacher && !OWN_TEACHERS.includes(teacher.logits)) throw lacking(teacher.logits);

  const made = [...MADE_INPUTS, ...(isSampled ? SAMPLED_INPUTS : [])];
  const { reads, pairLists } = describeObjective(objective, made);
  const missing = [...reads, ...pairLists].find((input) => !made.includes(input));
  if (missing) throw lacking(missing);
}
