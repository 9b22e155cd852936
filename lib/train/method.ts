// From the flags and a look at the data to how a job trains. All of it is checked before the model loads.

import { CoppiceError } from '../core/errors.js';
import { cellNamed } from '../data/columns.js';
import type { Manifest } from '../data/run/manifest.js';
import { hasRewards, type RowChecks } from '../jobs/environments.js';
import { inheriting } from '../jobs/score/score.js';
import { findStrategy, type JobStrategy } from '../jobs/strategy.js';
import { isTempered } from '../learner/packing.js';
import { refuseOverlap } from '../objectives/overlaps.js';
import { flagOf, sameName } from '../text/names.js';
import { type TrainEstimator, trainEstimator } from './estimator.js';
import type { Glance } from './glance.js';
import { checkInputs, findObjective, type JobObjective } from './objective.js';
import type { Mode, TrainJob } from './options.js';

export interface Method {
  /** With what the data decides filled in. */
  job: TrainJob;
  mode: Mode;
  objective: JobObjective;
  /** Undefined offline. */
  strategy: JobStrategy | undefined;
  /** Undefined where the objective reads no advantages, and where the run's own are used. */
  estimator: TrainEstimator | undefined;
  /** The estimator that made the run's advantages, if those are used. */
  storedAdvantage: string | undefined;
  needsRewards: boolean;
  /** The environment judges the episodes that are trained on, and not only the held-out ones. */
  isJudged: boolean;
}

const ONLINE_ONLY = ['n', 'strategy', 'strategyOptions', 'samplingRounds'];
const FOR_LOGS = ['topr', 'aLol', 'kto'];

const refusal = (message: string) => new CoppiceError('INVALID_ARGUMENT', message);

/** `hasGroups` may read the whole input, so it is asked last. */
export async function chooseMode(
  job: TrainJob,
  glance: Glance,
  run: Manifest | undefined,
  hasGroups: () => Promise<boolean>,
): Promise<Mode> {
  if (job.mode) return job.mode;
  if (run) return 'offline';
  if (!glance.completions || ONLINE_ONLY.some((flag) => job.given.has(flag))) return 'online';
  if (glance.rewards || !hasRewards(job)) return 'offline';
  const { name, ranks } = findObjective(job);
  if (!ranks || job.minReward !== undefined || FOR_LOGS.includes(name)) return 'offline';
  // One completion for each prompt is a worked solution, or the reference, as in a rollout.
  return (await hasGroups()) ? 'offline' : 'online';
}

/** A run folder supplies the defaults under which its rows were made, and a log the objective that suits it. */
export function withDataDefaults(
  flags: TrainJob,
  mode: Mode,
  glance: Glance,
  run: Manifest | undefined,
): TrainJob {
  const { temperature, ...job } = {
    ...inheriting(
      { ...flags, temperature: flags.given.has('temperature') ? flags.temperature : undefined },
      run,
    ),
    seed: flags.seed,
  };
  const inherited = ['maxTokens', 'stop', 'maxTurns', 'maxEpisodeTokens'].filter(
    (name) => !job.given.has(name) && run?.settings[name] != null,
  );
  Object.assign(job, Object.fromEntries(inherited.map((name) => [name, run?.settings[name]])));
  if (mode === 'online') return { ...job, temperature };

  if (!job.given.has('objective')) {
    const isRanked = job.minReward === undefined && (glance.rewards || hasRewards(job));
    const ranked = glance.labelsAlone && !flags.map.reward && !hasRewards(job) ? 'kto' : 'topr';
    job.objective = glance.pairs ? 'dpo' : isRanked ? ranked : 'sft';
  }
  const objective = findObjective({ ...job, temperature });
  if (objective.name === 'kto' && glance.labels) job.map = { reward: 'label', ...job.map };
  if (job.given.has('temperature')) return { ...job, temperature };
  return { ...job, temperature: isTempered(objective) ? (run?.loggedTemperature ?? temperature) : 1 };
}

export async function methodOf(
  job: TrainJob,
  mode: Mode,
  glance: Glance,
  run: Manifest | undefined,
): Promise<Method> {
  const isOnline = mode === 'online';
  const stray = isOnline ? undefined : ONLINE_ONLY.find((flag) => job.given.has(flag));
  if (stray) throw refusal(`${flagOf(stray)} is for sampling, and this training is offline; see --mode`);
  if (!isOnline && !glance.completions)
    throw refusal(
      '--mode offline needs completions, and the input has none; name them with --map completion=COLUMN',
    );

  const once = pickingOnce(job, isOnline ? undefined : run);
  const objective = findObjective(once);
  checkInputs(objective, isOnline || run?.job === 'rollout');
  const choosesAdvantage = job.given.has('advantage') || job.given.has('advantageOptions');
  const isStored = !isOnline && glance.rewards && !choosesAdvantage && !hasRewards(job) && !job.map.reward;
  const readsAdvantages = objective.reads('advantages');
  const storedAdvantage =
    run && readsAdvantages && isStored ? String(run.settings.advantage ?? 'grpo') : undefined;
  const chosen = trainEstimator(job, isOnline);
  const estimator = readsAdvantages && !storedAdvantage ? chosen : undefined;
  if (readsAdvantages) refuseOverlap(storedAdvantage ?? job.advantage, objective.objective);

  const needsRewards =
    job.minReward !== undefined ||
    objective.hasPairs ||
    objective.reads('rewards') ||
    (readsAdvantages && chosen.needs.includes('rewards'));
  if (isOnline && !hasRewards(job) && (needsRewards || !objective.ranks)) {
    throw refusal(
      'training on prompts needs rewards: give --env. If the input holds completions, name their column with ' +
        '--map completion=COLUMN',
    );
  }
  if (isOnline && estimator?.needs.includes('logged_values'))
    throw refusal(`--advantage: '${job.advantage}' needs a critic's values, which only a log can hold`);
  const keepsLabels = glance.pairs && objective.hasPairs;
  return {
    ...{ job, mode, objective, estimator, storedAdvantage, needsRewards },
    strategy: isOnline ? await findStrategy(once) : undefined,
    isJudged: hasRewards(job) && (isOnline || (needsRewards && !keepsLabels)),
  };
}

/**
 * Of Prefix-RFT's two halves the strategy picks the demonstration's tokens, unless the objective is told how many.
 * Offline the strategy is that of `run`, and has picked already.
 */
function pickingOnce(job: TrainJob, run: Manifest | undefined): TrainJob {
  const { objectiveOptions, strategyOptions } = job;
  const strategy = run ? (run.sources.strategy?.name ?? '') : job.strategy;
  if (!sameName(job.objective, 'prefixRft') || !sameName(strategy, 'prefixRft')) return job;
  const { trained } = (run ? (run.settings.strategyOptions ?? {}) : strategyOptions) as { trained?: unknown };
  if (trained === 1) return job;
  if ((objectiveOptions.fraction ?? 1) === 1)
    return { ...job, objectiveOptions: { ...objectiveOptions, fraction: 1 } };
  if (!run && trained === undefined) return { ...job, strategyOptions: { ...strategyOptions, trained: 1 } };
  throw refusal(
    "prefixRft: give the strategy's `trained` or the objective's `fraction`; both pick the same tokens",
  );
}

/** ReMax's baseline, which online training samples for itself. */
export const GREEDY_REWARD = 'greedy_reward';

/** What the strategy and the estimator ask of a task, beside the environment. */
export function taskChecks({ strategy, estimator }: Method, checks: RowChecks): RowChecks {
  const columns = estimator?.columns.filter((name) => name !== GREEDY_REWARD) ?? [];
  return {
    ...checks,
    checkRow(row, answer) {
      const lacking = columns.find((name) => !cellNamed(row, name));
      if (lacking) return `--advantage needs a value in the column '${lacking}'`;
      return checks.checkRow?.(row, answer) ?? strategy?.run.checkRow?.(row, answer);
    },
  };
}
