// How the policy does on the held-out tasks. It changes nothing, so training does not depend on how often it runs.
import { blocks } from '../advantages/index.js';
import { mean, sum } from '../advantages/math/vector.js';
import { CoppiceError } from '../core/errors.js';
import type { Learner } from '../learner/learner.js';
import type { Plan } from '../rollout/run-tasks.js';
import { group } from '../rollout/strategies/index.js';
import type { Example } from './corpus.js';
import type { Method } from './method.js';
import { lossMetrics, type Metrics, type Outcome, outcomeMetrics, toOutcome } from './metrics.js';
import type { LogReader } from './offline.js';
import { sampleTasks } from './online.js';
import { evaluationTemperature, type TrainOptions } from './options.js';
import type { Selection } from './split.js';
import { gradientOptions, toExperiences } from './update.js';

/** Rejects with ABORTED once `signal` has aborted. */
export type Evaluator = (signal: AbortSignal) => Promise<Metrics>;

/** The same at every step and under every seed, so that a difference is the policy's. */
const EVAL_SEED = 0;
const SAMPLES_AT_ONCE = 4096;

export function rewardEvaluator(heldOut: Selection, options: TrainOptions, base: Plan): Evaluator {
  const temperature = evaluationTemperature(options);
  const sampling = { ...base.sampling, temperature, adaptiveTemperature: undefined, seed: EVAL_SEED };
  return async (signal) => {
    const groups: Outcome[][] = [];
    for (const examples of inChunks(heldOut, Math.ceil(SAMPLES_AT_ONCE / options.evalN))) {
      const tasks = examples.map(({ task }) => task);
      const sampled = await sampleTasks(tasks, group({ n: options.evalN }), { ...base, sampling, signal });
      groups.push(...sampled.map((episodes) => episodes.map(toOutcome)));
    }
    refuseAllFailed(groups.flat());
    const rewards = groups
      .map((each) => mean(each.flatMap(({ reward }) => reward ?? [])))
      .filter(Number.isFinite);
    const reward = mean(rewards);
    const variance = sum(rewards.map((value) => (value - reward) ** 2)) / (rewards.length - 1);
    return {
      ...outcomeMetrics(groups.flat()),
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
  const { options, objective } = method;
  const [term] = objective.objective.terms;
  const isByToken =
    (term.over ?? 'tokens') === 'tokens' &&
    ('aggregate' in term ? term.aggregate : 'token-mean') === 'token-mean';
  return async (signal) => {
    const results = [];
    const outcomes: Outcome[] = [];
    for (const examples of inChunks(heldOut, options.batchSize)) {
      const groups = await read(examples, 0, signal);
      for (const { samples } of groups) outcomes.push(...samples.map(toOutcome));
      const batch = toExperiences(groups, method, blocks.tracker());
      if (batch.length === 0) continue;
      try {
        const how = await gradientOptions(learner, batch, method, signal);
        const { gradients: _, ...result } = await learner.gradients(batch.flat(), objective.objective, how);
        results.push(result);
      } catch (error) {
        if (error instanceof CoppiceError && error.code === 'NON_FINITE') return {};
        throw error;
      }
    }
    refuseAllFailed(outcomes);
    const metrics = lossMetrics(results, ({ tokens, episodes }) => (isByToken ? tokens : episodes));
    return { ...metrics, errors: outcomeMetrics(outcomes).errors };
  };
}

function refuseAllFailed(outcomes: readonly Outcome[]): void {
  if (outcomes.some(({ error }) => error === null)) return;
  throw new CoppiceError(
    'TOO_MANY_FAILURES',
    `every held-out episode failed; the first: ${outcomes[0]?.error}`,
  );
}

function* inChunks({ corpus, indices }: Selection, size: number): Generator<Example[]> {
  for (let start = 0; start < indices.length; start += size)
    yield indices.slice(start, start + size).map(corpus.at);
}
