// Reads and checks the input of a training job, and settles what depends on it.
import { badOptions, CoppiceError } from '../core/errors.js';
import { haveSignal, reaches } from '../core/passing.js';
import { cellNamed } from '../data/columns.js';
import { inferLayout } from '../data/logs/layout.js';
import { isPair } from '../data/logs/logged-row.js';
import type { RowChecks } from '../data/logs/scan.js';
import { hasRewards } from '../jobs/environments.js';
import { describeInput, openInput } from '../jobs/input.js';
import type { JobContext } from '../jobs/job.js';
import type { Origin } from '../jobs/resume.js';
import { checkNeeds } from '../jobs/score/estimator.js';
import { type Corpus, type Reading, readLog, readTasks } from './corpus.js';
import { chooseMethod, choosesAdvantage, GREEDY_REWARD, type Method, withDataDefaults } from './method.js';
import type { TrainOptions } from './options.js';

export interface TrainData extends Origin {
  method: Method;
  corpus: Corpus;
  evalData: Corpus | undefined;
}

export async function openData(given: TrainOptions, context: JobContext<Origin, never>): Promise<TrainData> {
  const { rowChecks: checks, source, shape } = context;
  const { run } = source;
  const layout = await inferLayout(source, given.map);
  const options = await withDataDefaults(given, context, layout);
  let method = await chooseMethod(options, layout, run);
  const { settings, sources } = await describeInput(context, options, method.isOnline ? 'tasks' : 'log');
  const reading = { source, shape, options, checks, context };

  let corpus: Corpus;
  if (method.isOnline)
    corpus = await (run ? readLog : readTasks)({ ...reading, checks: taskChecks(method, checks) });
  else {
    const meetsEnvironment = method.isJudged || options.holdout !== undefined;
    corpus = await readLog({
      ...reading,
      ...logChecks(method),
      checks: meetsEnvironment ? checks : { needsPrompt: true },
    });
    // A group of one has nothing to be compared with, so its baseline is the batch.
    const isGrpo = !choosesAdvantage(options) && (method.storedAdvantage ?? 'grpo') === 'grpo';
    if (isGrpo && corpus.log?.largestGroup === 1) {
      const chosen = { advantage: 'reinforcePlusPlus', given: new Set([...options.given, 'advantage']) };
      method = await chooseMethod({ ...options, ...chosen }, layout, run);
    }
    checkLog(corpus, method);
  }

  const evalData =
    options.evalData === undefined ? undefined : await readEvalData(options.evalData, reading, method);
  if (method.isOnline && !hasRewards(options) && (evalData || options.holdout !== undefined))
    throw badOptions('held-out prompts need rewards: give `env`');
  const heldOut = evalData?.scan.source;
  return {
    method,
    corpus,
    evalData,
    settings: { ...settings, lastTurn: options.lastTurn ?? 'reference' },
    sources: {
      ...sources,
      evalData: heldOut ? { name: heldOut.name, fingerprint: heldOut.fingerprint } : null,
    },
  };
}

/** What the strategy and the estimator ask of a task, beside the environment. */
function taskChecks({ strategy, estimator }: Method, checks: RowChecks): RowChecks {
  const columns = estimator?.columns.filter((name) => name !== GREEDY_REWARD) ?? [];
  return {
    ...checks,
    checkRow(row, answer) {
      const lacking = columns.find((name) => !cellNamed(row, name));
      if (lacking) return `\`advantage\` needs a value in the column '${lacking}'`;
      return checks.checkRow?.(row, answer) ?? strategy?.run.checkRow?.(row, answer);
    },
  };
}

function logChecks({
  options: { minReward, map },
  objective,
  estimator,
  isJudged,
}: Method): Partial<Reading> {
  return {
    numberColumns: estimator?.columns,
    // Leaving the others out beforehand keeps the batches full.
    isUseful({ samples }) {
      if (isJudged) return true;
      if (minReward !== undefined && !samples.some(({ reward }) => reaches(reward, minReward))) return false;
      return !objective.hasPairs || haveSignal(samples) || isPair(samples[0].task, map);
    },
  };
}

function checkLog({ scan, log, entries }: Corpus, method: Method): void {
  const { options, objective, estimator, needsRewards, isJudged } = method;
  const { minReward } = options;
  const refusal = (problem: string) => new CoppiceError('INVALID_INPUT', `${scan.source.name} ${problem}`);
  const named = `\`objective: ${objective.name}\``;
  if (needsRewards && !isJudged && !log?.has.reward) {
    const user = minReward === undefined ? named : '`minReward`';
    throw refusal(
      `has no rewards, which ${user} needs: give \`env\`, or name their column with \`map: reward=COLUMN\``,
    );
  }
  if (estimator) checkNeeds(options.advantage, estimator, { logged_values: Boolean(log?.has.values) });
  if (objective.hasPairs && log?.largestGroup === 1)
    throw refusal(`has one completion for each prompt, and ${named} compares two`);
  if (entries.some(({ isUseful }) => isUseful)) return;
  if (minReward === undefined) throw refusal(`has no group whose rewards differ, which ${named} needs`);
  throw refusal(
    `has no ${objective.hasPairs ? 'pair' : 'completion'} that reaches \`minReward: ${minReward}\``,
  );
}

async function readEvalData(data: TrainOptions['data'], training: Reading, method: Method): Promise<Corpus> {
  const options = { ...training.options, data, limit: undefined };
  const { source, shape } = await openInput(options, training.context, { heldOutFrom: training });
  const reading = { ...training, options, source, shape };
  const layout = await inferLayout(source, options.map);
  if (hasRewards(options)) {
    // Only its tasks matter. A log may repeat their ids, which a file of tasks may not.
    const isLog = source.run || (layout.completions && (layout.answers || layout.rewards));
    return (isLog ? readLog : readTasks)(reading);
  }
  if (!layout.completions)
    throw badOptions(`\`evalData\`: ${source.name} holds only prompts, which need \`env\` for their rewards`);
  const corpus = await readLog({ ...reading, ...logChecks(method) });
  checkLog(corpus, method);
  return corpus;
}
