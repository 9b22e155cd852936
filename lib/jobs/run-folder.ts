// Filling one shard of a run folder, for `rollout` and `score` alike, here or on a queue's workers.
import type { SamplingOptions } from '../core/policy.js';
import * as s from '../core/schema.js';
import { FORMATS, type KeptColumn, type NewRow, STANDARD_COLUMNS } from '../data/run/columns.js';
import {
  addWork,
  claimShard,
  FORMAT_VERSION,
  type Manifest,
  readManifest,
  updateManifest,
  type Work,
} from '../data/run/manifest.js';
import { Parts } from '../data/run/parts.js';
import { DroppedTasks, type Outcome, PartWriter, recoverShard } from '../data/run/writer.js';
import { checkQueueOptions, type QueueOptions } from '../queue/options.js';
import { type Executor, sumTokenCounts } from '../queue/protocol.js';
import { FailureStreak } from '../rollout/failure-streak.js';
import type { Row } from '../text/record.js';
import type { Observer } from './context.js';
import {
  type JobContext,
  type JobOptions,
  type JobRules,
  type JobStatus,
  openCheckedModels,
  runJob,
} from './job.js';
import { type Models, setClock } from './models.js';
import { type Beginning, checkResumable, type Request, settleBeginning } from './resume.js';
import type { Tools } from './sampling.js';
import { type Summary, Tally } from './summary.js';

/** Rows that wait cost several times this, with the collector's slack and the encoding. */
const COMMIT_BYTES = 16 * 2 ** 20;

export const keepSchema = s.annotated(
  s.union([s.oneOf(['all', 'none']), s.names], "'all', 'none' or column names separated by commas"),
  {
    argument: 'columns',
    fromText: (text, earlier) => (text === 'all' || text === 'none' ? text : s.addNames(text, earlier)),
  },
);

export const outputFields = {
  out: s.described(s.string, 'the run folder; the same command resumes it', { argument: 'folder' }),
  format: s.option(s.oneOf(FORMATS), 'of its parts', { default: 'parquet' as const }),
  keep: s.option(keepSchema, "more input columns, 'all' or 'none'", {
    default: [],
    shown: 'prompt and answer',
  }),
  retryErrors: s.option(s.boolean, 'run the groups that hold an error again', { default: false }),
  commitInterval: s.option(s.seconds, 'the longest that a finished group waits', { default: 30 }),
};

type Options = s.OutputOf<typeof outputFields> &
  JobOptions &
  QueueOptions & { shard: { index: number; count: number }; maxFailures: number };

export interface RunProgress {
  /** Of the whole shard so far, with the speed of this invocation. */
  summary: Summary;
  /** Those that the folder held before this invocation. */
  storedTasks: number;
  totalTasks: number;
}

export interface RunResult extends Summary, Omit<RunProgress, 'summary'> {
  status: JobStatus;
  out: string;
  seed: number;
  skippedRows: number;
}

export type RunContext = JobContext<Manifest, RunProgress>;

/** How units become rows, in the job's own process and in a worker alike. */
export interface Computation<Unit> {
  /** Those beside the models and the environment, which a worker's copies must equal. */
  sources?: Manifest['sources'];
  sampling?: SamplingOptions;
  /** For messages, such as "task '7'". */
  nameUnit(unit: Unit): string;
  /** A unit's result has the rows of each of its groups, without the kept columns. */
  start(models: Models, tools: Tools): Promise<Executor<Unit, NewRow[][]>>;
}

/** What stays in the job's process of each group of a unit. */
interface PendingGroup {
  id: string;
  inputRow(sample: number): Row;
}

type WorkItem<Unit> = { unit: Unit; groups: PendingGroup[] };

/** What is particular to a job that writes a run folder. */
export interface RunPlan<Unit> extends Computation<Unit> {
  /** With what the input decides filled in. A queue's workers, which never see the input, compute from these. */
  options: Options;
  /** The run's standard columns and its layout are added to it. */
  request: Request & Pick<Manifest, 'loggedTemperature'>;
  /** Refuses models that cannot read the input. Gives whether text goes through a chat template. */
  checkModels(models: Models): Promise<boolean | undefined>;
  groupSize: number;
  skippedRows: number;
  /** These two are of the shard's tasks that the folder lacks. */
  countPending(storedIds: ReadonlySet<string>): number | Promise<number>;
  readPending(storedIds: ReadonlySet<string>, signal: AbortSignal): AsyncIterable<WorkItem<Unit>>;
  /** Runs once the folder holds every group. */
  finish?(parts: Parts, signal: AbortSignal): Promise<'unchanged' | 'written' | 'interrupted'>;
  amendSummary?(summary: Summary, work: Work): Summary;
}

export function runInFolder<Unit>(
  options: Options,
  observer: Partial<Observer<RunProgress>>,
  rules: Pick<JobRules<Manifest>, 'batchesRewards' | 'keepsRunPrompts'>,
  makePlan: (context: RunContext) => Promise<RunPlan<Unit>>,
): Promise<RunResult> {
  const { out, format, shard, limit = null } = options;
  checkQueueOptions(options);
  const claim = () => claimShard(out, shard.index);
  return runJob(options, observer, { ...rules, claim, readRecord: readManifest }, async (context) => {
    const plan = await makePlan(context);
    const columns = [...STANDARD_COLUMNS, ...(plan.request.columns ?? [])];
    const request = { format, shards: shard.count, limit, ...plan.request, columns };
    const models = await openCheckedModels(request, plan.options, plan.sampling, context);
    const chat = await plan.checkModels(models);
    // Another shard may have started the run since the manifest was first read.
    const manifest = await updateManifest(out, (stored) => {
      if (stored) checkResumable(out, stored, request);
      const beginning = settleBeginning(out, stored, { ...request, ...models }, context.onWarning);
      if (stored) return { ...stored, ...beginning, limit };
      const work = { seconds: 0, ...sumTokenCounts([]) };
      return { formatVersion: FORMAT_VERSION, ...request, chat, ...beginning, work };
    });
    return fillShard(plan, manifest as Manifest & Beginning, models, context);
  });
}

async function fillShard<Unit>(
  plan: RunPlan<Unit>,
  manifest: Manifest & Beginning,
  models: Models,
  context: RunContext,
): Promise<RunResult> {
  const { options } = plan;
  const { out } = options;
  const seed = manifest.settings.seed as number;
  const parts = new Parts(out, manifest);
  const tally = new Tally(plan.groupSize);
  const shard = await openShard(parts, manifest, options, tally, context);
  const { storedIds } = shard;
  // The folder may hold tasks that this invocation skips, as under a smaller `maxRowSize`.
  const counts = {
    storedTasks: storedIds.size,
    totalTasks: storedIds.size + (await plan.countPending(storedIds)),
  };
  const summarize = (work: Work) => plan.amendSummary?.(tally.summary(work), work) ?? tally.summary(work);
  const about = { out, seed, ...counts, skippedRows: plan.skippedRows };
  let status: JobStatus = counts.storedTasks < counts.totalTasks ? 'finished' : 'already-finished';
  if (status === 'already-finished' && !plan.finish) return { status, ...about, ...summarize(manifest.work) };

  setClock(models, manifest.startedAt);
  // Only here is any Redis code loaded.
  const queue = options.queue && (await import('../queue/dispatcher.js'));
  const executor = queue
    ? queue.createDispatcher<Unit, NewRow[][]>(options, manifest, plan.nameUnit, context)
    : await plan.start(models, { ...context, seed });
  const startedAt = performance.now();
  const work = (): Work => ({ seconds: (performance.now() - startedAt) / 1000, ...executor.tokenCounts() });
  const leaving = new AbortController();
  const interruption = context.onStart(() => ({ summary: summarize(work()), ...counts }));
  const signal = AbortSignal.any([interruption, leaving.signal]);
  try {
    const streak = new FailureStreak(options.maxFailures);
    const results = status === 'finished' ? executor.run(plan.readPending(storedIds, signal), signal) : [];
    for await (const { item, index, result = [] } of results) {
      for (const [i, rows] of result.entries()) await shard.append(item.groups[i], rows);
      streak.record(index, result as Outcome[][]);
    }
    await shard.flush();
    const isWhole = tally.summary(work()).tasks >= counts.totalTasks;
    const outcome = isWhole ? await plan.finish?.(parts, signal) : 'interrupted';
    if (outcome && outcome !== 'unchanged') status = outcome === 'written' ? 'finished' : outcome;
  } finally {
    leaving.abort();
    context.onEnd();
    await shard.flush();
  }
  const total = status === 'already-finished' ? manifest.work : await addWork(out, manifest, work());
  return { status, ...about, ...summarize(total) };
}

/** Its groups, stored and new alike, are counted in the tally. */
async function openShard(
  parts: Parts,
  { columns }: Manifest,
  { out, shard: { index }, retryErrors, commitInterval }: Options,
  tally: Tally,
  { onWarning, reword }: RunContext,
) {
  const storedIds = new Set<string>();
  let sequence = await recoverShard(parts, index, {
    dropErrors: retryErrors,
    onWarning,
    onGroup(rows) {
      storedIds.add(rows[0].task_id);
      tally.add(rows);
    },
  });
  const dropped = new DroppedTasks(out, index);
  for (const id of await dropped.read()) {
    if (!storedIds.has(id)) tally.add([]);
    storedIds.add(id);
  }
  const kept = columns.filter((column): column is KeptColumn => 'source' in column);
  const writer = new PartWriter((rows) => parts.write(index, sequence++, rows), {
    intervalMs: commitInterval * 1000,
    bytes: COMMIT_BYTES,
  });

  async function append({ id, inputRow }: PendingGroup, rows: NewRow[]): Promise<void> {
    if (storedIds.has(id)) return;
    for (const [i, row] of rows.entries()) {
      if (typeof row.error === 'string') row.error = reword(row.error);
      const input = inputRow(i);
      for (const { name, source } of kept) row[name] = Object.hasOwn(input, source) ? input[source] : null;
    }
    tally.add(rows as Outcome[]);
    await (rows.length > 0 ? writer.append(rows) : dropped.add(id));
  }
  return { storedIds, append, flush: () => writer.flush() };
}
