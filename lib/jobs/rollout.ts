// A file of tasks in, a run folder out. Whatever is cheap to check is checked before the model loads.

import { episodeEstimator } from '../advantages/episodes.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { hasColumn, STANDARD_COLUMNS, TEMPERATURES } from '../data/run/columns.js';
import { addWork, claimShard, type Manifest, readManifest, type Work } from '../data/run/manifest.js';
import { inPrefixOrder } from '../data/tasks/prefix-order.js';
import { MODULE_PATH } from '../envs/runtime/modules.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import { checkQueueFlags, workersInstructionSet } from '../queue/options.js';
import { type Batch, batchesOf, type Plan, runBatches } from '../rollout/run-tasks.js';
import type { Row } from '../text/record.js';
import { hasRewards, openJobEnvironments } from './environments.js';
import { type JobInput, surveyInput } from './input.js';
import { checkPolicyFlags, identifyPolicy, type JobPolicy, openPolicy } from './models.js';
import { checkResumable, joinRun, type Request } from './resume.js';
import { type JobOutput, openOutput } from './run-folder.js';
import { planOf, type RolloutJob, type Sampler, samplingOf } from './sampling.js';
import { checkStoredPrompts } from './stored-prompts.js';
import { findStrategy, type JobStrategy } from './strategy.js';
import { type Summary, Tally } from './summary.js';

export interface Progress {
  /** Of the whole shard so far, with the speed of this invocation. */
  summary: Summary;
  storedTasks: number;
  totalTasks: number;
}

export interface Observer {
  onWarning(message: string): void;
  /** Of a queue, such as that the job is waiting for workers. */
  onNotice(message: string): void;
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
  checkPolicyFlags(job);
  checkQueueFlags(job);
  const estimator = episodeEstimator(job.advantage, job.advantageOptions, hasRewards(job));
  const strategy = await findStrategy(job);
  const { environments, source: env, rowChecks } = await openJobEnvironments(job);

  const cleanUps: (() => Promise<void> | undefined)[] = [() => environments?.close()];
  try {
    const checkRow = (row: Row, answer: unknown) =>
      rowChecks.checkRow?.(row, answer) ?? strategy.run.checkRow?.(row, answer);
    const input = await surveyInput(job, { ...rowChecks, checkRow }, observer.onWarning, observer.onDownload);
    cleanUps.push(input.close);
    const request = requestOf({ ...job, n: strategy.n }, input, { env, strategy: strategy.source });
    cleanUps.push(await claimShard(job.out, job.shard.index));
    const stored = await readManifest(job.out);
    // Only a module sets temperatures of its own. A run goes on with the columns that it has.
    if (stored ? hasColumn(stored, TEMPERATURES.name) : MODULE_PATH.test(job.strategy))
      request.columns = [...STANDARD_COLUMNS, TEMPERATURES, ...input.kept];
    if (stored) checkResumable(job.out, stored, request);

    const local = job.queue ? undefined : await openPolicy(job, samplingOf(job), observer);
    cleanUps.push(() => local?.close());
    const model = local ?? (await identifyPolicy(job, samplingOf(job), observer));
    if (input.hasConversations && !environments?.interactive && !(await model.hasChatTemplate())) {
      throw new CoppiceError(
        'INVALID_INPUT',
        `${input.name} holds messages, but ${model.sources.model.name} has no chat template` +
          (job.chat && (job.system ?? job.fewShot)
            ? '; with --no-chat, --system and --few-shot make plain text'
            : ''),
      );
    }

    const chat = job.chat && (await model.hasChatTemplate());
    const whole = { ...request, chat, sources: { ...model.sources, ...request.sources } };
    if (local && stored && !stored.settings.rowRules && chat) {
      checkResumable(job.out, stored, whole);
      const begun = { seed: stored.settings.seed as number, startedAt: stored.startedAt };
      const plan = await planOf(job, { model: local, environments, estimator, ...begun }, observer);
      await checkStoredPrompts(job.out, stored, input, plan);
    }
    const manifest = await joinRun(
      job.out,
      whole,
      local?.instructionSet ?? workersInstructionSet(stored),
      observer.onWarning,
    );
    const run = { seed: manifest.settings.seed as number, startedAt: manifest.startedAt };
    const sampler = local
      ? localSampler(local, await planOf(job, { model: local, environments, estimator, ...run }, observer))
      : (await import('../queue/rollout-units.js')).queueSampler(job, manifest, observer);
    return await complete(job, { input, manifest, strategy, sampler }, observer);
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

function requestOf(job: RolloutJob, input: JobInput, sources: Request['sources']): Request {
  const { n, seed, chat, map, advantage, advantageOptions, strategyOptions } = job;
  const { adaptiveTemperature = null, templateArgs = null, maxTurns = null, maxEpisodeTokens = null } = job;
  return {
    job: 'rollout',
    format: job.format,
    shards: job.shard.count,
    limit: job.limit ?? null,
    settings: {
      ...{ n, ...samplingOf(job), adaptiveTemperature, seed, maxTurns, maxEpisodeTokens, strategyOptions },
      ...{ noChat: !chat, templateArgs, map, advantage, advantageOptions },
      precision: job.precision ?? 'exact',
      ...input.settings,
    },
    sources: { ...input.sources, ...sources },
    columns: [...STANDARD_COLUMNS, ...input.kept],
  };
}

function localSampler({ tokenCounts }: JobPolicy, plan: Omit<Plan, 'signal'>): Sampler {
  return { tokenCounts, run: (batches, signal) => runBatches(batches, { ...plan, signal }) };
}

interface Ready {
  input: JobInput;
  manifest: Manifest;
  strategy: JobStrategy;
  sampler: Sampler;
}

/** Computes whatever the shard lacks. */
async function complete(
  job: RolloutJob,
  { input, manifest, strategy, sampler }: Ready,
  observer: Observer,
): Promise<Result> {
  const tally = new Tally(strategy.n);
  const output = await openOutput(job, { ...manifest, kept: input.kept }, tally, observer.onWarning);
  const seed = manifest.settings.seed as number;
  const counts = { storedTasks: output.storedIds.size, totalTasks: await totalTasks(input, output) };
  const about = { out: job.out, seed, ...counts, skippedRows: input.skippedRows };
  if (counts.storedTasks >= counts.totalTasks) {
    return { status: 'already-finished', ...about, ...tally.summary(manifest.work) };
  }

  const startedAt = performance.now();
  const work = (): Work => ({ seconds: (performance.now() - startedAt) / 1000, ...sampler.tokenCounts() });
  const signal = observer.onStart(() => ({ summary: tally.summary(work()), ...counts }));
  const groups = sampler.run(
    inPrefixOrder(unfinishedBatches(input, output, strategy), job.orderWindow),
    signal,
  );
  try {
    for await (const { task, episodes, wasAborted } of groups) {
      if (wasAborted || output.storedIds.has(task.id)) continue;
      const paused = episodes.find(({ finishReason }) => finishReason === null);
      if (paused)
        throw invalid('--strategy', 'to return finished episodes', `sample ${paused.sample}, paused`);
      await output.append(task, episodes);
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
  for await (const { id } of input.tasks()) if (!output.storedIds.has(id)) total++;
  return total;
}

/** A batch that is partly stored runs whole, since its tasks depend on each other. */
async function* unfinishedBatches(
  input: JobInput,
  output: JobOutput,
  { run }: JobStrategy,
): AsyncGenerator<Batch<Row>> {
  for await (const batch of batchesOf<Row>(input.tasks(), run)) {
    if (batch.tasks.some(({ id }) => !output.storedIds.has(id))) yield batch;
  }
}
