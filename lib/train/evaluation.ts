// How the policy does on the held-out tasks. It changes nothing, so training does not depend on how often it runs.
import { blocks } from '../advantages/index.js';
import { CoppiceError } from '../core/errors.js';
import type { Learner } from '../learner/learner.js';
import type { Plan } from '../rollout/run-tasks.js';
import { group } from '../rollout/strategies/index.js';
import type { Unit } from './corpus.js';
import type { Method } from './method.js';
import { type Figures, lossFigures, mean, type Outcome, outcomeFigures, outcomeOf, sum } from './metrics.js';
import type { LogReader } from './offline.js';
import { sampleTasks } from './online.js';
import type { TrainJob } from './options.js';
import type { Selection } from './split.js';
import { experiencesOf, optionsFor } from './update.js';

/** Rejects with ABORTED once `signal` has aborted. */
export type Evaluator = (signal: AbortSignal) => Promise<Figures>;

/** The same at every step and under every --seed, so that a difference is the policy's. */
const EVAL_SEED = 0;
const SAMPLES_AT_ONCE = 4096;

/** Greedy samples are all the same, so several are drawn as in training. */
export function evalTemperatureOf({ evalTemperature, evalN, temperature }: TrainJob): number {
  return evalTemperature ?? (evalN > 1 ? temperature : 0);
}

export function rewardEvaluator(heldOut: Selection, job: TrainJob, base: Omit<Plan, 'signal'>): Evaluator {
  const temperature = evalTemperatureOf(job);
  const sampling = { ...base.sampling, temperature, adaptiveTemperature: undefined, seed: EVAL_SEED };
  return async (signal) => {
    const groups: Outcome[][] = [];
    for (const units of chunksOf(heldOut, Math.ceil(SAMPLES_AT_ONCE / job.evalN))) {
      const plan = { ...base, sampling, step: 0, signal };
      const sampled = await sampleTasks(
        units.map(({ task }) => task),
        group({ n: job.evalN }),
        plan,
      );
      groups.push(...sampled.map((episodes) => episodes.map(outcomeOf)));
    }
    refuseAllFailed(groups.flat());
    const rewards = groups
      .map((each) => mean(each.flatMap(({ reward }) => reward ?? [])))
      .filter(Number.isFinite);
    const reward = mean(rewards);
    const variance = sum(rewards.map((value) => (value - reward) ** 2)) / (rewards.length - 1);
    return {
      ...outcomeFigures(groups.flat()),
      reward,
      reward_stderr: Math.sqrt(variance / rewards.length),
      reward_tasks: rewards.length,
    };
  };
}

export function lossEvaluator(
  heldOut: Selection,
  method: Method,
  learner: Learner,
  read: LogReader,
): Evaluator {
  const { job, objective } = method;
  const [term] = objective.objective.terms;
  const isByToken =
    (term.over ?? 'tokens') === 'tokens' &&
    ('aggregate' in term ? term.aggregate : 'token-mean') === 'token-mean';
  return async (signal) => {
    const results = [];
    const outcomes: Outcome[] = [];
    for (const units of chunksOf(heldOut, job.batchSize)) {
      const groups = await read(units, 0, signal);
      for (const { samples } of groups) outcomes.push(...samples.map(outcomeOf));
      const batch = experiencesOf(groups, method, blocks.tracker());
      if (batch.length === 0) continue;
      try {
        const options = await optionsFor(learner, batch, method, signal);
        const { gradients: _, ...result } = await learner.gradients(
          batch.flat(),
          objective.objective,
          options,
        );
        results.push(result);
      } catch (error) {
        if (error instanceof CoppiceError && error.code === 'NON_FINITE') return {};
        throw error;
      }
    }
    refuseAllFailed(outcomes);
    const figures = lossFigures(results, ({ tokens, episodes }) => (isByToken ? tokens : episodes));
    return { ...figures, errors: outcomeFigures(outcomes).errors };
  };
}

function refuseAllFailed(outcomes: readonly Outcome[]): void {
  if (outcomes.some(({ error }) => error === null)) return;
  throw new CoppiceError(
    'TOO_MANY_FAILURES',
    `every held-out episode failed; the first: ${outcomes[0]?.error}`,
  );
}

function* chunksOf({ corpus, indices }: Selection, size: number): Generator<Unit[]> {
  for (let start = 0; start < indices.length; start += size)
    yield indices.slice(start, start + size).map(corpus.at);
}
