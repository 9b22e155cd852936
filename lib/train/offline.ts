// Batches from a log: its completions as episodes, with the logprobs of the policy that wrote them.
import { setMaxListeners } from 'node:events';
import { DEFAULT_ADVANTAGE } from '../advantages/estimator.js';
import type { Policy } from '../core/policy.js';
import { taskSeed } from '../core/random.js';
import type { LoggedSample } from '../data/logs/sample.js';
import type { Manifest } from '../data/run/manifest.js';
import type { Engine } from '../engine/engine.js';
import type { OpenEnvironments } from '../envs/runtime/open.js';
import { failedReward } from '../envs/runtime/reward-result.js';
import type { Scored } from '../jobs/score/estimator.js';
import { isPair } from '../jobs/score/logged-row.js';
import type { Models } from '../jobs/score/models.js';
import { openScorer } from '../jobs/score/scorer.js';
import { isTempered } from '../learner/packing.js';
import { tokenizerOf } from '../rollout/dialogue.js';
import type { Unit } from './corpus.js';
import type { Group } from './estimator.js';
import type { Method } from './method.js';

/** Rejects with ABORTED once `signal` has aborted. */
export type LogReader = (units: readonly Unit[], step: number, signal: AbortSignal) => Promise<Group[]>;

interface Parts {
  policy: Policy;
  reference: Policy;
  engine: Engine;
  environments: OpenEnvironments | undefined;
  run: Manifest | undefined;
  seed: number;
}

export async function openLogReader(method: Method, parts: Parts): Promise<LogReader> {
  const { job, objective, estimator, storedAdvantage, isJudged } = method;
  const { policy, reference, engine, environments, run, seed } = parts;
  const needs = (...inputs: string[]) => estimator?.needs.some((need) => inputs.includes(need));
  const readers: Models['readers'] = new Map();
  if (needs('logprobs', 'entropy')) readers.set(policy, ['logprobs']);
  if (needs('ref_logprobs', 'behavior')) readers.set(reference, ['ref_logprobs']);
  const scorer = await openScorer(
    { ...job, advantage: DEFAULT_ADVANTAGE, advantageOptions: {}, seed: Number(run?.settings.seed ?? 0) },
    { readers, tokenizer: tokenizerOf(engine), eosTokens: engine.model.eosTokens },
    isJudged ? environments : undefined,
  );
  const behaviorOf = behaviorReader(job, run);
  const hasReference = readers.has(reference) || isSame(job.temperature, run?.settings.temperature);
  const keepsTemperatures = isTempered(objective) && hasLoggedTemperature(job, run);

  function completed(scored: Scored): Scored {
    const { logged, extra, promptIds, completionIds } = scored;
    extra.behavior_logprobs = behaviorOf(logged) ?? (hasReference ? extra.ref_logprobs : undefined);
    if (storedAdvantage && logged.stored) {
      const { advantage, token_advantages: perToken } = logged.stored;
      Object.assign(scored, { advantage, tokenAdvantages: perToken && Float32Array.from(perToken) });
    }
    const problem = scored.error === null && misfit(promptIds, completionIds, engine);
    return problem ? { ...scored, ...failedReward(problem) } : scored;
  }

  /** Preference rows that share a prompt stay pairs, in which the label decides and not the scores. */
  function compared(samples: Scored[]): Scored[][] {
    if (!samples.every(({ logged }) => isPair(logged.task, job.map))) return [samples];
    if (!objective.ranks) return [samples.filter(({ logged }) => logged.item === 0)];
    if (!objective.hasPairs) return [samples];
    const pairs = samples.flatMap((sample, i) => (i % 2 === 0 ? [[sample, samples[i + 1]]] : []));
    if (objective.reads('rewards') || job.minReward !== undefined) return pairs;
    return pairs.map((pair) => pair.map((sample, side) => ({ ...sample, reward: 1 - side })));
  }

  return async (units, step, signal) => {
    setMaxListeners(0, signal); // one for each sample in flight
    const read = async ({ task: { id, group }, samples }: Unit) => {
      for (const { stored } of samples) if (stored && !keepsTemperatures) stored.token_temperatures = null;
      const episodes = (await scorer.episodes({ id, group, samples }, signal)).map(completed);
      return compared(episodes).map((each) => ({
        label: group,
        seed: taskSeed(seed, id, step),
        samples: each,
      }));
    };
    return (await Promise.all(units.map(read))).flat();
  };
}

/** The logprobs of greedy samples are at 1. A file does not say, and is taken to agree. */
function isSame(temperature: number, logged: unknown = temperature): boolean {
  return logged !== null && (Number(logged) || 1) === (temperature || 1);
}

export function hasLoggedTemperature({ temperature }: Method['job'], run: Manifest | undefined): boolean {
  return isSame(
    temperature,
    run?.loggedTemperature === undefined ? run?.settings.temperature : run.loggedTemperature,
  );
}

/** Logged logprobs count only at the job's temperature, and beside logged ids: text may have been cut into other tokens. */
export function behaviorReader(job: Method['job'], run: Manifest | undefined) {
  const [takesScored, takesLogged] = [
    isSame(job.temperature, run?.settings.temperature),
    hasLoggedTemperature(job, run),
  ];
  return ({ stored, logprobs, completionIds }: LoggedSample): Float32Array | undefined => {
    const candidates = [takesScored && stored?.behavior_logprobs, takesLogged && logprobs] as (
      | number[]
      | false
      | undefined
    )[];
    const found = candidates.find((values) => values && values.length === completionIds?.length);
    return found ? Float32Array.from(found) : undefined;
  };
}

function misfit(prompt: Int32Array | null, completion: Int32Array, { model }: Engine): string | undefined {
  if (!prompt?.length) return 'INVALID_PROMPT: the prompt has no tokens';
  const length = prompt.length + completion.length;
  if (length > model.contextLength)
    return `CONTEXT_LENGTH: a row has ${length} tokens, more than the model's context length (${model.contextLength})`;
  const stray = [...prompt, ...completion].find((id) => id >= model.vocabSize);
  return stray === undefined ? undefined : `INVALID_PROMPT: the id ${stray} is not in the model's vocabulary`;
}
