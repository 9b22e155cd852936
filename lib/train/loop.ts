// Steps, evaluations and checkpoints. The state moves on only with a whole step, so a checkpoint is always exact.

import { blocks } from '../advantages/index.js';
import { mean, sum } from '../advantages/math/vector.js';
import { CoppiceError } from '../core/errors.js';
import { haveSignal } from '../core/passing.js';
import type { MetricsLog } from '../data/metrics/log.js';
import type { Observer } from '../jobs/context.js';
import type { Learner } from '../learner/learner.js';
import { FailureStreak } from '../rollout/failure-streak.js';
import { type State, saveCheckpoint } from './checkpoints.js';
import type { Evaluator } from './evaluation.js';
import type { Method } from './method.js';
import { finiteOnly, lossMetrics, type Metrics, outcomeMetrics, prefixed, toOutcome } from './metrics.js';
import type { TrainOptions } from './options.js';
import type { ShuffledSampler } from './split.js';
import { type BatchSource, toExperiences, update } from './update.js';

interface LoopParts extends Pick<Observer, 'onWarning' | 'reword'> {
  method: Method;
  steps: number;
  learner: Learner;
  sampler: ShuffledSampler;
  nextBatch: BatchSource;
  evaluator: Evaluator | undefined;
}

export interface TrainProgress {
  state: Readonly<State>;
  steps: number;
  /** Of the latest step of this process. */
  latest: Metrics;
  isEvaluating: boolean;
}

/** The share of the full rate, from the share of the steps after the warm-up that is done. */
const SCHEDULES = {
  constant: () => 1,
  linear: (done: number) => 1 - done,
  cosine: (done: number) => (1 + Math.cos(Math.PI * done)) / 2,
};

/** For all the updates of a step, which counts from 1. It is never 0, so that no batch is wasted. */
function rateAt(step: number, steps: number, { learningRate, warmupSteps, schedule }: TrainOptions): number {
  if (step <= warmupSteps) return (learningRate * step) / warmupSteps;
  return learningRate * SCHEDULES[schedule]((step - 1 - warmupSteps) / (steps - warmupSteps));
}

/** `state` is moved on in place. */
export function createLoop(parts: LoopParts, state: State) {
  const { method, steps, learner, sampler, nextBatch, evaluator, onWarning: warn, reword } = parts;
  const { out, maxFailures, evalEvery, checkpointEvery, keepCheckpoints } = method.options;
  const progress: TrainProgress = { state, steps, latest: {}, isEvaluating: false };
  const streak = new FailureStreak(maxFailures);
  /** When training would have begun, had it never paused. */
  const origin = performance.now() - state.seconds * 1000;
  const firstStep = state.step;
  /** No episode of the latest step could be scored. */
  let isFailing = false;

  const isFinished = () => state.step === steps && !isEvaluationDue(state);

  function isEvaluationDue({ step, evaluatedStep }: State): boolean {
    if (!evaluator || evaluatedStep === step) return false;
    return step === 0 || step === steps || step % evalEvery === 0;
  }

  async function evaluate(signal: AbortSignal): Promise<Metrics> {
    if (!evaluator || !isEvaluationDue(state)) return {};
    progress.isEvaluating = true;
    const metrics = finiteOnly(await evaluator(signal));
    progress.isEvaluating = false;
    Object.assign(state, { before: state.before ?? metrics, after: metrics, evaluatedStep: state.step });
    return prefixed('eval', metrics);
  }

  async function takeStep(signal: AbortSignal): Promise<Metrics> {
    const groups = await nextBatch(state.step, signal);
    const outcomes = groups.map(({ samples }) => samples.map(toOutcome));
    streak.record(state.step - firstStep, outcomes);
    const errors = outcomes.flat().flatMap(({ error }) => error ?? []);
    isFailing = errors.length > 0 && errors.length === outcomes.flat().length;

    const tracker = blocks.tracker(state.tracker);
    const learningRate = rateAt(state.step + 1, steps, method.options);
    const results = await update(
      learner,
      toExperiences(groups, method, tracker),
      method,
      learningRate,
      signal,
    );
    const applied = results.filter(({ skipped }) => skipped === null);
    const skipped = results.flatMap((result) => result.skipped ?? []);

    Object.assign(state, { step: state.step + 1, cursor: sampler.cursor, tracker: tracker.toJSON() });
    if (errors.length > 0 && state.errors === 0)
      warn(`step ${state.step} left out an episode that failed: ${errors[0]}`);
    if (skipped.length > 0 && state.skippedUpdates === 0)
      warn(`step ${state.step} skipped an update: ${skipped[0]}`);
    state.updates += applied.length;
    state.idleUpdates += applied.filter(({ gradientNorm }) => gradientNorm === 0).length;
    state.skippedUpdates += skipped.length;
    state.errors += errors.length;
    state.firstError ??= errors.length > 0 ? reword(errors[0]) : null;

    const isScored = outcomes.flat().some(({ reward }) => reward !== null);
    progress.latest = {
      ...finiteOnly(lossMetrics(applied)),
      ...finiteOnly(outcomeMetrics(outcomes.flat())),
      first_ratio: results.length > 1 ? (results[0].metrics.ratio ?? NaN) : NaN,
      gradient_norm: mean(applied.map(({ gradientNorm }) => gradientNorm)),
      learning_rate: learningRate,
      groups_with_signal: isScored ? mean(outcomes.map((each) => Number(haveSignal(each)))) : NaN,
      dropped_groups: outcomes.filter(({ length }) => length === 0).length,
      episodes: sum(applied.map(({ episodes }) => episodes)),
      tokens: sum(applied.map(({ tokens }) => tokens)),
      skipped_updates: skipped.length,
      epoch: sampler.cursor / sampler.size,
    };
    return prefixed('train', progress.latest);
  }

  /** Until the last step, or until `signal` aborts. Either way the latest step is in a checkpoint. */
  async function run(log: MetricsLog, signal: AbortSignal): Promise<void> {
    let saved = state.step;
    const save = async () => {
      await log.sync();
      await saveCheckpoint(out, learner, state, keepCheckpoints);
      saved = state.step;
    };
    const record = async (metrics: Metrics) => {
      state.seconds = Math.round(performance.now() - origin) / 1000;
      if (Object.keys(metrics).length > 0)
        await log.append({ step: state.step, seconds: state.seconds, ...metrics });
    };

    try {
      await record(await evaluate(signal));
      while (state.step < steps && !signal.aborted) {
        const metrics = await takeStep(signal);
        // If the evaluation fails, the step's own metrics are still recorded.
        await evaluate(signal)
          .then((evaluation) => Object.assign(metrics, evaluation))
          .finally(() => record(metrics));
        // A resume should take up the tasks that an outage has cost.
        if (state.step % checkpointEvery === 0 && !isFailing && state.step < steps) await save();
      }
    } catch (error) {
      if (!(signal.aborted && error instanceof CoppiceError && error.code === 'ABORTED')) throw error;
    }
    if (state.step === steps && state.updates === 0) throw nothingTrained(state);
    if (state.step > saved || (state.step > 0 && isFinished())) await save();
    if (state.updates > 0 && state.idleUpdates === state.updates)
      warn('every gradient was 0, as when the rewards within each group are equal: nothing was learned');
  }

  return { progress, isFinished, run };
}

function nothingTrained({ firstError, skippedUpdates }: State): CoppiceError {
  let reason = 'no group had an episode to learn from, such as one with a better reward than another';
  if (skippedUpdates > 0) reason = 'no gradient was finite';
  else if (firstError !== null) reason = `episodes failed; the first: ${firstError}`;
  return new CoppiceError('TOO_MANY_FAILURES', `no update was made, since ${reason}`);
}
