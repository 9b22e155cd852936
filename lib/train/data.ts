// Reads and checks the input of a training job, and settles what depends on it.

import { CoppiceError } from '../core/errors.js';
import { haveSignal, reaches } from '../core/passing.js';
import type { LocateOptions } from '../data/sources/paths.js';
import type { DataSource } from '../data/sources/source.js';
import { hasRewards, type RowChecks } from '../jobs/environments.js';
import { openSource } from '../jobs/input.js';
import { limitByOf } from '../jobs/limit.js';
import type { Origin } from '../jobs/resume.js';
import { checkNeeds } from '../jobs/score/estimator.js';
import { isPair } from '../jobs/score/logged-row.js';
import { shapeOf } from '../jobs/score/score.js';
import { rowRulesOf } from '../jobs/stored-rules.js';
import { type Corpus, type Reading, readLog, readTasks, type Unit } from './corpus.js';
import { glanceAt, hasGroups } from './glance.js';
import { chooseMode, type Method, methodOf, taskChecks, withDataDefaults } from './method.js';
import type { TrainJob } from './options.js';

export interface TrainData extends Origin {
  method: Method;
  corpus: Corpus;
  evalData: Corpus | undefined;
}

/** Takes what must be closed when the job ends. */
export type Own = <T extends { close(): Promise<void> }>(resource: T) => T;

const NO_CHECKS = { needsPrompt: true };
const identify = ({ name, fingerprint }: DataSource) => ({ name, fingerprint });

export async function openData(
  flags: TrainJob,
  checks: RowChecks,
  stored: Origin | undefined,
  own: Own,
  warn: (message: string) => void,
  onDownload?: LocateOptions['onDownload'],
): Promise<TrainData> {
  const source = own(await openSource(flags, { onWarning: warn, onDownload }));
  const { run } = source;
  const glance = await glanceAt(source, flags.map);
  const shape = await shapeOf(flags, run);
  const mode = await chooseMode(flags, glance, run, () => hasGroups(source, flags.map, shape));
  const job = withDataDefaults(flags, mode, glance, run);
  let method = await methodOf(job, mode, glance, run);
  const limitBy = limitByOf(source, job.limit, stored);
  const reading = { job, shape, checks, limitBy, warn };
  const rowRules = await rowRulesOf(source, shape, job, stored, mode === 'online' ? 'tasks' : 'log');

  let corpus: Corpus;
  if (mode === 'online') {
    corpus = own(
      await (run ? readLog : readTasks)(source, { ...reading, checks: taskChecks(method, checks) }),
    );
  } else {
    const meetsEnvironment = method.isJudged || job.holdout !== undefined;
    const rules = { ...reading, checks: meetsEnvironment ? checks : NO_CHECKS };
    corpus = own(await readLog(source, rules, method.estimator?.columns, usefulness(method)));
    // A group of one has nothing to be compared with, so its baseline is the batch.
    const isOpen = !job.given.has('advantage') && !job.given.has('advantageOptions');
    if (isOpen && corpus.survey?.largestGroup === 1 && (method.storedAdvantage ?? 'grpo') === 'grpo') {
      const given = new Set([...job.given, 'advantage']);
      method = await methodOf({ ...job, given, advantage: 'reinforcePlusPlus' }, mode, glance, run);
    }
    checkLog(corpus, method);
  }

  const evalData = job.evalData && (await readEvalData(job.evalData, reading, method, own));
  if (mode === 'online' && !hasRewards(job) && (evalData || job.holdout !== undefined))
    throw new CoppiceError('INVALID_ARGUMENT', 'held-out prompts need rewards: give --env');
  return {
    ...{ method, corpus, evalData },
    settings: {
      ...source.settings,
      ...shape.settings,
      lastTurn: job.lastTurn ?? 'reference',
      limitBy,
      rowRules,
    },
    sources: {
      data: identify(source),
      evalData: evalData ? identify(evalData.source) : null,
      fewShot: shape.source,
    },
  };
}

/** Leaving such groups out beforehand keeps the batches full. */
function usefulness({ job: { minReward, map }, objective, isJudged }: Method): (unit: Unit) => boolean {
  return ({ samples }) => {
    if (isJudged) return true;
    if (minReward !== undefined && !samples.some(({ reward }) => reaches(reward, minReward))) return false;
    return !objective.hasPairs || haveSignal(samples) || isPair(samples[0].task, map);
  };
}

function checkLog({ source, survey, entries }: Corpus, method: Method): void {
  const { job, objective, estimator, needsRewards, isJudged } = method;
  const refusal = (problem: string) => new CoppiceError('INVALID_INPUT', `${source.name} ${problem}`);
  if (needsRewards && !isJudged && !survey?.has.reward) {
    const user = job.minReward === undefined ? `--objective ${objective.name}` : '--min-reward';
    throw refusal(
      `has no rewards, which ${user} needs: give --env, or name their column with --map reward=COLUMN`,
    );
  }
  if (estimator) checkNeeds(job.advantage, estimator, { logged_values: survey?.has.values });
  if (objective.hasPairs && survey?.largestGroup === 1)
    throw refusal(`has one completion for each prompt, and --objective ${objective.name} compares two`);
  if (entries.some(({ isUseful }) => isUseful)) return;
  throw refusal(
    job.minReward === undefined
      ? `has no group whose rewards differ, which --objective ${objective.name} needs`
      : `has no ${objective.hasPairs ? 'pair' : 'completion'} that reaches --min-reward ${job.minReward}`,
  );
}

async function readEvalData(data: string[], training: Reading, method: Method, own: Own): Promise<Corpus> {
  const job = { ...training.job, data, limit: undefined };
  const source = own(await openSource(job, { purpose: 'evaluation', onWarning: training.warn }));
  const reading = source.run
    ? { ...training, job, shape: await shapeOf(job, source.run) }
    : { ...training, job };
  const glance = await glanceAt(source, job.map);
  if (hasRewards(job)) {
    // Only its tasks matter. A log may repeat their ids, which a file of tasks may not.
    const isLog = source.run || (glance.completions && (glance.answers || glance.rewards));
    return own(await (isLog ? readLog : readTasks)(source, reading));
  }
  if (!glance.completions) {
    const problem = `${source.name} holds only prompts, which need --env for their rewards`;
    throw new CoppiceError('INVALID_ARGUMENT', `--eval-data: ${problem}`);
  }
  const corpus = own(await readLog(source, reading, method.estimator?.columns, usefulness(method)));
  checkLog(corpus, method);
  return corpus;
}
