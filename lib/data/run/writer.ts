// The writing side of one shard: committing groups, and what is left of them after a crash.
import { appendFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt, ifPresent } from '../../core/files.js';
import { estimateBytes, type NewRow, type RunRow } from './columns.js';
import { byTask, type Part, type Parts } from './parts.js';

/** A group is committed at most `intervalMs` after it arrives, and sooner once `bytes` are waiting. */
export interface CommitPolicy {
  intervalMs: number;
  bytes: number;
}

/** Gathers whole groups into parts. After a failed commit nothing more is written, and every call rejects. */
export class PartWriter {
  private rows: NewRow[] = [];
  private bytes = 0;
  private timer: NodeJS.Timeout | undefined;
  private lastCommit: Promise<void> = Promise.resolve();

  constructor(
    private readonly writePart: (rows: readonly NewRow[]) => Promise<void>,
    private readonly policy: CommitPolicy,
  ) {}

  /** Waits while a commit is under way, which is how a slow disk slows the job. */
  append(group: readonly NewRow[]): Promise<void> {
    for (const row of group) {
      this.bytes += estimateBytes(row, this.rows.at(-1));
      this.rows.push(row);
    }
    if (this.bytes >= this.policy.bytes) return this.flush();
    // Nobody waits for a timed commit: the next call reports its failure.
    this.timer ??= setTimeout(() => this.flush().catch(() => {}), this.policy.intervalMs);
    return this.lastCommit;
  }

  flush(): Promise<void> {
    const { rows } = this;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.rows = [];
    this.bytes = 0;
    if (rows.length > 0) this.lastCommit = this.lastCommit.then(() => this.writePart(rows));
    return this.lastCommit;
  }
}

/**
 * The tasks of one shard for which the strategy kept no episode, as one JSON string a line. It only saves work: a
 * task whose line is lost or torn runs again, and is dropped again.
 */
export class DroppedTasks {
  private readonly path: string;

  constructor(folder: string, shard: number) {
    this.path = join(folder, `_dropped-${String(shard).padStart(5, '0')}.txt`);
  }

  async read(): Promise<string[]> {
    const text = (await ifPresent(this.path, (path) => readFile(path, 'utf8'))) ?? '';
    return text.split('\n').flatMap((line) => {
      try {
        return String(JSON.parse(line));
      } catch {
        return [];
      }
    });
  }

  /** The line break comes first, to end whatever a crash left. */
  add(taskId: string): Promise<void> {
    return attempt('write', this.path, () => appendFile(this.path, `\n${JSON.stringify(taskId)}`));
  }
}

/** The columns that recovery reads. */
const OUTCOME_COLUMNS = ['task_id', 'completion_ids', 'finish_reason', 'reward', 'error'] as const;
export type Outcome = Pick<RunRow, (typeof OUTCOME_COLUMNS)[number]>;

export interface RecoverOptions {
  /** Removes every group that holds an error, so that it is computed again. */
  dropErrors: boolean;
  /** Called for each group that stays. */
  onGroup(rows: readonly Outcome[]): void;
  onWarning(message: string): void;
}

/** Leaves a claimed shard with intact parts only. Returns the sequence number for its next part. */
export async function recoverShard(parts: Parts, shard: number, options: RecoverOptions): Promise<number> {
  await parts.removeUnfinished(shard);
  let nextSequence = 0;
  for (const part of await parts.list()) {
    if (part.shard !== shard) continue;
    nextSequence = Math.max(nextSequence, part.sequence + 1);
    if (await parts.isIntact(part)) {
      await recoverPart(parts, part, options);
    } else {
      const name = await parts.setAside(part);
      options.onWarning(`${parts.path(part)} is damaged: set aside as ${name}; its tasks will run again`);
    }
  }
  return nextSequence;
}

async function recoverPart(parts: Parts, part: Part, { dropErrors, onGroup }: RecoverOptions): Promise<void> {
  const dropped = new Set<string>();
  for await (const group of byTask(parts.read(part, OUTCOME_COLUMNS))) {
    if (dropErrors && group.some(({ error }) => error !== null)) dropped.add(group[0].task_id);
    else onGroup(group);
  }
  if (dropped.size === 0) return;

  const kept: RunRow[] = [];
  for await (const row of parts.read(part)) if (!dropped.has(row.task_id)) kept.push(row);
  await parts.replace(part, kept);
}
