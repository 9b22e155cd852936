// How the flags of `coppice rollout` become samples, in the job's own process and in a worker alike.

import type { EpisodeEstimator } from '../advantages/episodes.js';
import type { AdvantageOptions } from '../advantages/estimator.js';
import type { AdaptiveTemperature } from '../core/policy.js';
import type { Format } from '../data/run/columns.js';
import type { OpenEnvironments } from '../envs/runtime/open.js';
import type { QueueOptions } from '../queue/options.js';
import { Dialogue } from '../rollout/dialogue.js';
import type { Batch, Finished, Plan } from '../rollout/run-tasks.js';
import type { Row } from '../text/record.js';
import { cacheWarning } from './cache-warning.js';
import type { EnvironmentOptions } from './environments.js';
import type { InputOptions } from './input.js';
import type { JobPolicy, PolicyOptions } from './models.js';
import type { OutputOptions } from './run-folder.js';
import type { StrategyOptions } from './strategy.js';

/** The flags of `coppice rollout`, parsed. Times are in seconds and sizes in bytes. */
export type RolloutJob = InputOptions &
  OutputOptions &
  EnvironmentOptions &
  PolicyOptions &
  QueueOptions &
  StrategyOptions & {
    advantage: string;
    advantageOptions: AdvantageOptions;
    format: Format;
    chat: boolean;
    templateArgs?: Record<string, unknown>;
    maxTurns?: number;
    maxEpisodeTokens?: number;
    adaptiveTemperature?: AdaptiveTemperature;
    maxTokens: number;
    temperature: number;
    topK: number;
    topP: number;
    minP: number;
    repetitionPenalty: number;
    presencePenalty: number;
    frequencyPenalty: number;
    stop: string[];
    seed?: number;
    maxFailures: number;
  };

/** Computes groups, here or on workers. */
export interface Sampler {
  run(batches: AsyncIterable<Batch<Row>>, signal: AbortSignal): AsyncIterable<Finished<Row>>;
  tokenCounts: JobPolicy['tokenCounts'];
}

export function samplingOf(job: RolloutJob) {
  const { maxTokens, temperature, adaptiveTemperature, topK, topP, minP, stop } = job;
  const { repetitionPenalty, presencePenalty, frequencyPenalty } = job;
  return {
    ...{ maxTokens, temperature, adaptiveTemperature, topK, topP, minP, stop },
    ...{ repetitionPenalty, presencePenalty, frequencyPenalty },
  };
}

interface Parts {
  model: JobPolicy;
  environments: OpenEnvironments | undefined;
  estimator: EpisodeEstimator;
  /** These two are the run's, from its manifest. */
  seed: number;
  startedAt: string | undefined;
}

export async function planOf(
  job: RolloutJob,
  { model, environments, estimator, seed, startedAt }: Parts,
  observer: { onWarning(message: string): void },
): Promise<Omit<Plan, 'signal'>> {
  const { policy, tokenizer } = model;
  const { templateArgs, maxTurns, maxEpisodeTokens, concurrency, maxFailures } = job;
  const chat = job.chat && (await model.hasChatTemplate());
  if (tokenizer && startedAt) tokenizer.now = new Date(startedAt);
  return {
    ...{ policy, environments, estimator, maxTurns, maxEpisodeTokens, concurrency, maxFailures },
    dialogue: new Dialogue({ tokenizer, chat, templateArgs }),
    sampling: { ...samplingOf(job), seed },
    step: 0,
    onOutOfRoom: cacheWarning(model, observer.onWarning),
  };
}
