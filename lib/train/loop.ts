// Steps, evaluations and checkpoints. The state moves on only with a whole step, so a checkpoint is always exact.

import { blocks } from '../advantages/index.js';
import { CoppiceError } from '../core/errors.js';
import { haveSignal } from '../core/passing.js';
import type { MetricsLog } from '../data/metrics/log.js';
import type { Learner } from '../learner/learner.js';
import { FailureStreak } from '../rollout/failure-streak.js';
import type { Checkpoints, State } from './checkpoints.js';
import type { Evaluator } from './evaluation.js';
import type { Method } from './method.js';
import {
  type Figures,
  finiteOnly,
  lossFigures,
  mean,
  outcomeFigures,
  outcomeOf,
  prefixed,
  sum,
} from './metrics.js';
import type { Feed } from './online.js';
import { rateAt } from './schedule.js';
import type { Deck } from './split.js';
import { experiencesOf, update } from './update.js';

export interface LoopParts {
  method: Method;
  steps: number;
  learner: Learner;
  deck: Deck;
  feed: Feed;
  evaluator: Evaluator | undefined;
  checkpoints: Checkpoints;
  warn(message: string): void;
}

export function newState(): State {
  return {
    ...{ step: 0, cursor: 0, tracker: blocks.tracker().toJSON(), seconds: 0 },
    ...{ updates: 0, idleUpdates: 0, skippedUpdates: 0, errors: 0, firstError: null },
    ...{ before: null, after: null, evaluatedStep: null },
  };
}

export class Loop {
  /** Of the latest step of this process. */
  latest: Figures = {};
  isEvaluating = false;
  readonly #streak: FailureStreak;
  /** When training would have begun, had it never paused. */
  readonly #origin: number;
  readonly #firstStep: number;
  /** No episode of the latest step could be scored. */
  #isFailing = false;

  constructor(
    private readonly parts: LoopParts,
    readonly state: State,
  ) {
    this.#streak = new FailureStreak(parts.method.job.maxFailures);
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
      await checkpoints.save(learner, state, method.job.keepCheckpoints);
      saved = state.step;
    };
    const record = async (figures: Figures) => {
      state.seconds = Math.round(performance.now() - this.#origin) / 1000;
      if (Object.keys(figures).length > 0)
        await log.append({ step: state.step, seconds: state.seconds, ...figures });
    };

    try {
      await record(await this.#evaluate(signal));
      while (state.step < steps && !signal.aborted) {
        const figures = await this.#step(signal);
        // If the evaluation fails, the step's own figures are still recorded.
        const evaluation = await this.#evaluate(signal).catch((error) =>
          record(figures).then(() => Promise.reject(error)),
        );
        await record({ ...figures, ...evaluation });
        // A resume should take up the tasks that an outage has cost.
        if (state.step % method.job.checkpointEvery === 0 && !this.#isFailing && state.step < steps)
          await save();
      }
    } catch (error) {
      if (!(signal.aborted && error instanceof CoppiceError && error.code === 'ABORTED')) throw error;
    }
    if (state.step === steps && state.updates === 0) throw nothingTrained(state);
    if (state.step > saved || (state.step > 0 && this.isFinished)) await save();
  }

  get #isEvaluationDue(): boolean {
    const { step, evaluatedStep } = this.state;
    const { evaluator, steps, method } = this.parts;
    if (!evaluator || evaluatedStep === step) return false;
    return step === 0 || step === steps || step % method.job.evalEvery === 0;
  }

  async #evaluate(signal: AbortSignal): Promise<Figures> {
    if (!this.#isEvaluationDue) return {};
    this.isEvaluating = true;
    const figures = finiteOnly((await this.parts.evaluator?.(signal)) ?? {});
    this.isEvaluating = false;
    const { state } = this;
    Object.assign(state, { before: state.before ?? figures, after: figures, evaluatedStep: state.step });
    return prefixed('eval', figures);
  }

  async #step(signal: AbortSignal): Promise<Figures> {
    const { state } = this;
    const { method, steps, learner, deck, feed, warn } = this.parts;
    const groups = await feed(deck, state.step, signal);
    const outcomes = groups.map(({ samples }) => samples.map(outcomeOf));
    this.#streak.record(state.step - this.#firstStep, outcomes);
    const errors = outcomes.flat().flatMap(({ error }) => error ?? []);
    this.#isFailing = errors.length > 0 && errors.length === outcomes.flat().length;

    const tracker = blocks.tracker(state.tracker);
    const learningRate = rateAt(state.step + 1, steps, method.job);
    const results = await update(
      learner,
      experiencesOf(groups, method, tracker),
      method,
      learningRate,
      signal,
    );
    const applied = results.filter(({ skipped }) => skipped === null);
    const skipped = results.flatMap((result) => result.skipped ?? []);

    Object.assign(state, { step: state.step + 1, cursor: deck.cursor, tracker: tracker.toJSON() });
    if (errors.length > 0 && state.errors === 0)
      warn(`step ${state.step} left out an episode that failed: ${errors[0]}`);
    if (skipped.length > 0 && state.skippedUpdates === 0)
      warn(`step ${state.step} skipped an update: ${skipped[0]}`);
    state.updates += applied.length;
    state.idleUpdates += applied.filter(({ gradientNorm }) => gradientNorm === 0).length;
    state.skippedUpdates += skipped.length;
    state.errors += errors.length;
    state.firstError ??= errors[0] ?? null;

    const isScored = outcomes.flat().some(({ reward }) => reward !== null);
    this.latest = {
      ...finiteOnly(lossFigures(applied)),
      ...finiteOnly(outcomeFigures(outcomes.flat())),
      first_ratio: results.length > 1 ? (results[0].metrics.ratio ?? NaN) : NaN,
      gradient_norm: mean(applied.map(({ gradientNorm }) => gradientNorm)),
      learning_rate: learningRate,
      groups_with_signal: isScored ? mean(outcomes.map((each) => Number(haveSignal(each)))) : NaN,
      dropped_groups: outcomes.filter(({ length }) => length === 0).length,
      episodes: sum(applied.map(({ episodes }) => episodes)),
      tokens: sum(applied.map(({ tokens }) => tokens)),
      skipped_updates: skipped.length,
      epoch: deck.cursor / deck.size,
    };
    return prefixed('train', this.latest);
  }
}

function nothingTrained({ firstError, skippedUpdates }: State): CoppiceError {
  const reason =
    skippedUpdates > 0
      ? 'no gradient was finite'
      : firstError === null
        ? 'no group had an episode to learn from, such as one with a better reward than another'
        : `episodes failed; the first: ${firstError}`;
  return new CoppiceError('TOO_MANY_FAILURES', `no update was made, since ${reason}`);
}
