// Steps, evaluations and checkpoints. The state moves on only with a whole step, so a checkpoint is always exact.

import { blocks } from '../advantages/index.js';
import { CoppiceError } from '../core/errors.js';
import { haveSignal } from '../core/passing.js';
import type { MetricsLog } from '../data/metrics/log.js';
import type { Observer } from '../jobs/context.js';
import type { Learner } from '../learner/learner.js';
import { FailureStreak } from '../rollout/failure-streak.js';
import type { Checkpoints, State } from './checkpoints.js';
import type { Evaluator } from './evaluation.js';
import type { Method } from './method.js';
import {
  finiteOnly,
  lossMetrics,
  type Metrics,
  mean,
  outcomeMetrics,
  prefixed,
  sum,
  toOutcome,
} from './metrics.js';
import type { TrainOptions } from './options.js';
import type { ShuffledSampler } from './split.js';
import { type BatchSource, toExperiences, update } from './update.js';

interface LoopParts extends Pick<Observer, 'onWarning' | 'reword'> {
  method: Method;
  steps: number;
  learner: Learner;
  sampler: ShuffledSampler;
  nextBatch: BatchSource;
  evaluate: Evaluator | undefined;
  checkpoints: Checkpoints;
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

export class Loop {
  readonly progress: TrainProgress;
  readonly #streak: FailureStreak;
  /** When training would have begun, had it never paused. */
  readonly #origin: number;
  readonly #firstStep: number;
  /** No episode of the latest step could be scored. */
  #isFailing = false;

  constructor(
    private readonly parts: LoopParts,
    private readonly state: State,
  ) {
    this.progress = { state, steps: parts.steps, latest: {}, isEvaluating: false };
    this.#streak = new FailureStreak(parts.method.options.maxFailures);
    this.#origin = performance.now() - state.seconds * 1000;
    this.#firstStep = state.step;
  }

  get isFinished(): boolean {
    return this.state.step === this.parts.steps && !this.#isEvaluationDue;
  }

  /** Until the last step, or until `signal` aborts. Either way the latest step is in a checkpoint. */
  async run(log: MetricsLog, signal: AbortSignal): Promise<void> {
    const { state } = this;
    const { method, steps, learner, checkpoints } = this.parts;
    let saved = state.step;
    const save = async () => {
      await log.sync();
      await checkpoints.save(learner, state, method.options.keepCheckpoints);
      saved = state.step;
    };
    const record = async (metrics: Metrics) => {
      state.seconds = Math.round(performance.now() - this.#origin) / 1000;
      if (Object.keys(metrics).length > 0)
        await log.append({ step: state.step, seconds: state.seconds, ...metrics });
    };

    try {
      await record(await this.#evaluate(signal));
      while (state.step < steps && !signal.aborted) {
        const metrics = await this.#step(signal);
        // If the evaluation fails, the step's own metrics are still recorded.
        const evaluation = await this.#evaluate(signal).catch((error) =>
          record(metrics).then(() => Promise.reject(error)),
        );
        await record({ ...metrics, ...evaluation });
        // A resume should take up the tasks that an outage has cost.
        if (state.step % method.options.checkpointEvery === 0 && !this.#isFailing && state.step < steps)
          await save();
      }
    } catch (error) {
      if (!(signal.aborted && error instanceof CoppiceError && error.code === 'ABORTED')) throw error;
    }
    if (state.step === steps && state.updates === 0) throw nothingTrained(state);
    if (state.step > saved || (state.step > 0 && this.isFinished)) await save();
    if (state.updates > 0 && state.idleUpdates === state.updates)
      this.parts.onWarning(
        'every gradient was 0, as when the rewards within each group are equal: nothing was learned',
      );
  }

  get #isEvaluationDue(): boolean {
    const { step, evaluatedStep } = this.state;
    const { evaluate, steps, method } = this.parts;
    if (!evaluate || evaluatedStep === step) return false;
    return step === 0 || step === steps || step % method.options.evalEvery === 0;
  }

  async #evaluate(signal: AbortSignal): Promise<Metrics> {
    if (!this.#isEvaluationDue) return {};
    this.progress.isEvaluating = true;
    const metrics = finiteOnly((await this.parts.evaluate?.(signal)) ?? {});
    this.progress.isEvaluating = false;
    const { state } = this;
    Object.assign(state, { before: state.before ?? metrics, after: metrics, evaluatedStep: state.step });
    return prefixed('eval', metrics);
  }

  async #step(signal: AbortSignal): Promise<Metrics> {
    const { state } = this;
    const { method, steps, learner, sampler, nextBatch, onWarning: warn, reword } = this.parts;
    const groups = await nextBatch(state.step, signal);
    const outcomes = groups.map(({ samples }) => samples.map(toOutcome));
    this.#streak.record(state.step - this.#firstStep, outcomes);
    const errors = outcomes.flat().flatMap(({ error }) => error ?? []);
    this.#isFailing = errors.length > 0 && errors.length === outcomes.flat().length;

    const tracker = blocks.tracker(state.tracker);
    const learningRate = rateAt(state.step + 1, steps, method.options);
    const experiences = toExperiences(groups, method, tracker);
    const results = await update(learner, experiences, method, learningRate, signal);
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
    this.progress.latest = {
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
    return prefixed('train', this.progress.latest);
  }
}

function nothingTrained({ firstError, skippedUpdates }: State): CoppiceError {
  let reason = 'no group had an episode to learn from, such as one with a better reward than another';
  if (skippedUpdates > 0) reason = 'no gradient was finite';
  else if (firstError !== null) reason = `episodes failed; the first: ${firstError}`;
  return new CoppiceError('TOO_MANY_FAILURES', `no update was made, since ${reason}`);
}
