// A file of tasks in, a run folder out. Whatever is cheap to check is checked before the model loads.

import type { Task } from '../data/input/task.js';
import { claimShard } from '../data/run/claim.js';
import type { Format } from '../data/run/codec.js';
import { STANDARD_COLUMNS } from '../data/run/columns.js';
import { addWork, type Manifest, readManifest, type Work } from '../data/run/manifest.js';
import { Engine } from '../engine/engine.js';
import { findEnvironment, openScorer, type Scorer } from '../envs/scorer.js';
import { CoppiceError } from '../errors.js';
import type { DeviceOption } from '../kernels/device.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import { type AdvantageOptions, type Estimator, estimatorOf } from '../rollout/advantage.js';
import { runTasks } from '../rollout/run-tasks.js';
import { group } from '../rollout/strategies.js';
import { cacheWarning } from './cache-warning.js';
import { type InputOptions, type JobInput, surveyInput } from './job-input.js';
import { type JobOutput, type OutputOptions, openOutput } from './job-output.js';
import { checkResumable, joinRun, type Request } from './resume.js';
import { type Summary, Tally } from './summary.js';

/** The flags of `coppice rollout`, parsed. Times are in seconds and sizes in bytes. */
export type RolloutJob = InputOptions &
  OutputOptions & {
    model: string;
    revision?: string;
    device?: DeviceOption;
    threads?: number;
    cacheSize?: number;
    env?: string;
    rewardTimeout?: number;
    rewardRetries?: number;
    rewardWorkers?: number;
    rewardMemory?: number;
    advantage: string;
    advantageOptions: AdvantageOptions;
    format: Format;
    n: number;
    chat: boolean;
    maxTokens: number;
    temperature: number;
    topK: number;
    topP: number;
    minP: number;
    stop: string[];
    seed?: number;
    concurrency: number;
    maxFailures: number;
  };

export interface Progress {
  /** Of the whole shard so far, with the speed of this invocation. */
  summary: Summary;
  storedTasks: number;
  totalTasks: number;
}

export interface Observer {
  onWarning(message: string): void;
  onDownload(progress: DownloadProgress): void;
  /** Generation begins. Aborting the returned signal commits what is finished and ends the job. */
  onStart(progress: () => Progress): AbortSignal;
  /** Generation is over, and `progress` may not be called any more. */
  onEnd(): void;
}

export interface Result extends Summary {
  out: string;
  status: 'finished' | 'already-finished' | 'interrupted';
  seed: number;
  totalTasks: number;
  /** Those that the folder held before this invocation. */
  storedTasks: number;
  skippedRows: number;
}

export async function runRolloutJob(job: RolloutJob, observer: Observer): Promise<Result> {
  const estimator = estimatorOf(job.advantage, job.advantageOptions, job.env !== undefined);
  const env = job.env === undefined ? undefined : { name: job.env, ...(await findEnvironment(job.env)) };
  const input = await surveyInput(job, env?.checkAnswer, observer.onWarning);
  const request = requestOf(job, input, env ? { name: env.name, fingerprint: env.fingerprint } : null);

  const cleanUps: (() => Promise<void>)[] = [await claimShard(job.out, job.shard.index)];
  try {
    const stored = await readManifest(job.out);
    if (stored) checkResumable(job.out, stored, request);

    const scorer = env && (await openScorer(env.name, rewardOptions(job), env.fingerprint));
    if (scorer) cleanUps.push(() => scorer.close());

    const { revision, device, threads, cacheSize: cacheBytes } = job;
    const engine = await Engine.load(job.model, {
      revision,
      device,
      threads,
      cacheBytes,
      onProgress: observer.onDownload,
    });
    cleanUps.push(() => engine.close());
    if (input.hasConversations && !hasChatTemplate(engine)) {
      throw new CoppiceError(
        'INVALID_INPUT',
        `${job.data} holds messages, but ${job.model} has no chat template`,
      );
    }

    const model = {
      name: job.model,
      revision: engine.model.revision,
      fingerprint: await engine.fingerprint(),
    };
    const manifest = await joinRun(
      job.out,
      { ...request, sources: { model, ...request.sources } },
      engine.device,
      observer.onWarning,
    );
    if (engine.hasTokenizer && manifest.startedAt) engine.tokenizer.now = new Date(manifest.startedAt);
    return await complete(job, { input, manifest, engine, scorer, estimator }, observer);
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

function requestOf(job: RolloutJob, input: JobInput, env: Request['sources'][string]): Request {
  const { n, maxTokens, temperature, topK, topP, minP, stop, seed, chat, map, advantage, advantageOptions } =
    job;
  return {
    job: 'rollout',
    format: job.format,
    shards: job.shard.count,
    limit: job.limit ?? null,
    settings: {
      n,
      maxTokens,
      temperature,
      topK,
      topP,
      minP,
      stop,
      seed,
      noChat: !chat,
      map,
      advantage,
      advantageOptions,
    },
    sources: { data: { name: job.data, fingerprint: input.fingerprint }, env },
    columns: [...STANDARD_COLUMNS, ...input.kept],
  };
}

function rewardOptions({ rewardTimeout, rewardRetries, rewardWorkers, rewardMemory }: RolloutJob) {
  const timeoutMs = rewardTimeout === undefined ? undefined : rewardTimeout * 1000;
  return { timeoutMs, retries: rewardRetries, workers: rewardWorkers, heapBytes: rewardMemory };
}

function hasChatTemplate(engine: Engine): boolean {
  return engine.hasTokenizer && engine.tokenizer.hasChatTemplate;
}

interface Ready {
  input: JobInput;
  manifest: Manifest;
  engine: Engine;
  scorer: Scorer | undefined;
  estimator: Estimator;
}

/** Computes whatever the shard lacks. */
async function complete(
  job: RolloutJob,
  { input, manifest, engine, scorer, estimator }: Ready,
  observer: Observer,
): Promise<Result> {
  const tally = new Tally(job.n);
  const output = await openOutput(job, { ...manifest, kept: input.kept }, tally, observer.onWarning);
  const seed = manifest.settings.seed as number;
  const counts = { storedTasks: output.storedIds.size, totalTasks: await totalTasks(input, output) };
  const about = { out: job.out, seed, ...counts, skippedRows: input.skippedRows };
  if (counts.storedTasks >= counts.totalTasks) {
    return { status: 'already-finished', ...about, ...tally.summary(manifest.work) };
  }

  const startedAt = performance.now();
  const work = (): Work => {
    const { generatedTokens, prefilledTokens, cachedTokens } = engine.stats();
    return {
      seconds: (performance.now() - startedAt) / 1000,
      generatedTokens,
      prefilledTokens,
      cachedTokens,
    };
  };
  const { maxTokens, temperature, topK, topP, minP, stop, concurrency, maxFailures } = job;
  const groups = runTasks(missingTasks(input, output), {
    policy: engine,
    scorer,
    strategy: group({ n: job.n }),
    estimator,
    sampling: { maxTokens, temperature, topK, topP, minP, stop, seed },
    step: 0,
    chat: job.chat && hasChatTemplate(engine),
    concurrency,
    maxFailures,
    signal: observer.onStart(() => ({ summary: tally.summary(work()), ...counts })),
  });
  const checkCache = cacheWarning(
    { maxTokens, contextLength: engine.model.contextLength },
    observer.onWarning,
  );
  try {
    for await (const finished of groups) {
      const isWhole = finished.episodes.every(({ finishReason }) => finishReason !== 'abort');
      if (!isWhole) continue;
      checkCache(finished.episodes);
      await output.append(finished);
    }
  } finally {
    observer.onEnd();
    await output.flush();
  }

  const summary = tally.summary(await addWork(job.out, manifest, work()));
  return { status: summary.tasks < counts.totalTasks ? 'interrupted' : 'finished', ...about, ...summary };
}

/** The folder may hold tasks that this invocation skips, as under a smaller --max-row-size. */
async function totalTasks(input: JobInput, output: JobOutput): Promise<number> {
  let total = output.storedIds.size;
  if (total === 0) return input.taskCount;
  for await (const _ of missingTasks(input, output)) total++;
  return total;
}

async function* missingTasks(input: JobInput, output: JobOutput): AsyncGenerator<Task> {
  for await (const task of input.tasks()) if (!output.storedIds.has(task.id)) yield task;
}
