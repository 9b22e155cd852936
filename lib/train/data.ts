// Reads and checks the input of a training job, and settles what depends on it.
import { badOptions } from '../core/errors.js';
import { haveSignal, reaches } from '../core/passing.js';
import { cellNamed } from '../data/columns.js';
import { inferLayout } from '../data/logs/layout.js';
import { isPair } from '../data/logs/logged-row.js';
import type { RowChecks } from '../data/logs/scan.js';
import type { Observer } from '../jobs/context.js';
import { hasRewards } from '../jobs/environments.js';
import { describeInput, openInput } from '../jobs/input.js';
import type { JobContext } from '../jobs/job.js';
import type { Origin } from '../jobs/resume.js';
import { checkNeeds } from '../jobs/score/estimator.js';
import { badInput } from '../text/record.js';
import { type Corpus, type Reading, readLog, readTasks } from './corpus.js';
import { chooseMethod, choosesAdvantage, GREEDY_REWARD, type Method, withDataDefaults } from './method.js';
import { hasLoggedTemperature } from './offline.js';
import type { TrainOptions } from './options.js';
import type { Split } from './split.js';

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
    const logRowChecks = meetsEnvironment ? checks : { needsPrompt: true };
    corpus = await readLog({ ...reading, ...logChecks(method), checks: logRowChecks });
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
  settings.lastTurn = options.lastTurn ?? 'reference';
  sources.evalData = heldOut ? { name: heldOut.name, fingerprint: heldOut.fingerprint } : null;
  return { method, corpus, evalData, settings, sources };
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

function logChecks({ options, objective, estimator, isJudged }: Method): Partial<Reading> {
  const { minReward, map } = options;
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
  const refusal = (problem: string) => badInput(`${scan.source.name} ${problem}`);
  const named = `\`objective: ${objective.name}\``;
  if (needsRewards && !isJudged && !log?.has.reward) {
    const user = minReward === undefined ? named : '`minReward`';
    const remedy = 'give `env`, or name their column with `map: reward=COLUMN`';
    throw refusal(`has no rewards, which ${user} needs: ${remedy}`);
  }
  if (estimator) checkNeeds(estimator, { logged_values: Boolean(log?.has.values) });
  if (objective.hasPairs && log?.largestGroup === 1)
    throw refusal(`has one completion for each prompt, and ${named} compares two`);
  if (entries.some(({ isUseful }) => isUseful)) return;
  if (minReward === undefined) throw refusal(`has no group whose rewards differ, which ${named} needs`);
  const unit = objective.hasPairs ? 'pair' : 'completion';
  throw refusal(`has no ${unit} that reaches \`minReward: ${minReward}\``);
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

/** Before the first step, since much of how a job trains follows from the data. */
export function announceMethod({ method, corpus }: TrainData, split: Split, observer: Observer): void {
  const { options, isOnline, objective, strategy, storedAdvantage, isJudged, needsRewards } = method;
  const { training, heldOut, leaks } = split;
  const { name, run } = corpus.scan.source;
  const readsAdvantages = objective.reads('advantages');
  const parts = [
    strategy && `strategy ${options.strategy}`,
    isJudged ? 'rewards from the environment' : needsRewards && 'logged rewards',
    readsAdvantages && `advantage ${storedAdvantage ? `${storedAdvantage} (stored)` : options.advantage}`,
    `objective ${objective.name}`,
  ];
  const what = `the ${isOnline ? 'prompts' : 'completions'} of ${name}`;
  const counts = `tasks: ${training.indices.length}${heldOut ? `, held out: ${heldOut.indices.length}` : ''}`;
  observer.onNotice(`training ${options.mode} on ${what} (${counts}): ${parts.filter(Boolean).join(', ')}`);

  const { onWarning: warn } = observer;
  const named = `\`objective: ${objective.name}\``;
  if (leaks > 0) warn(`left out of training, since the prompt is also held out: ${leaks} of the tasks`);
  if ((isOnline || (run && corpus.log?.has.reward)) && !objective.ranks && options.minReward === undefined)
    warn(`${named} does not read rewards; \`minReward\` keeps only the good completions`);
  if (options.given.has('advantage') && !readsAdvantages) warn(`${named} does not read \`advantage\``);
  if (isOnline && options.temperature === 0)
    warn('`temperature: 0` makes the samples of a group all the same');
  if (!isOnline && objective.reads('oldLogprobs') && !hasLoggedTemperature(options, run))
    warn("the run's logprobs are at another `temperature`, so the reference policy's take their place");
  const surrogate = 'is a surrogate, which may rise as the policy improves; `env` measures the reward';
  if (heldOut && !hasRewards(options) && readsAdvantages) warn(`the held-out loss of ${named} ${surrogate}`);
}
