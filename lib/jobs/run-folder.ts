import type { KeptColumn, NewRow, RunRow } from '../data/run/columns.js';
import type { Manifest } from '../data/run/manifest.js';
import { Parts } from '../data/run/parts.js';
import {
  DroppedTasks,
  type Outcome,
  PartWriter,
  type RecoverOptions,
  recoverShard,
} from '../data/run/writer.js';
import type { Task } from '../data/tasks/task.js';
import type { Episode } from '../rollout/episode.js';
import type { Row } from '../text/record.js';
import { toRow } from './episode-row.js';
import type { Sample, Tally } from './summary.js';

/** Rows that wait cost several times this, with the collector's slack and the encoding. */
const COMMIT_BYTES = 16 * 2 ** 20;

export interface OutputOptions {
  out: string;
  shard: { index: number };
  retryErrors: boolean;
  /** In seconds. */
  commitInterval: number;
}

/** One claimed shard of a run folder. Its groups, stored and new alike, are counted in the tally. */
export interface JobOutput {
  /** The tasks that were there when it was opened. */
  storedIds: ReadonlySet<string>;
  append(task: Task<Row>, episodes: readonly Episode[]): Promise<void>;
  /** One whole group, with its kept columns. */
  appendRows(rows: readonly NewRow[]): Promise<void>;
  flush(): Promise<void>;
}

export async function openOutput(
  { out, shard, retryErrors, commitInterval }: OutputOptions,
  layout: { format: Manifest['format']; columns: Manifest['columns']; kept: readonly KeptColumn[] },
  tally: Tally,
  onWarning: RecoverOptions['onWarning'],
): Promise<JobOutput> {
  const parts = new Parts(out, layout);
  const storedIds = new Set<string>();
  let sequence = await recoverShard(parts, shard.index, {
    dropErrors: retryErrors,
    onWarning,
    onGroup(rows) {
      storedIds.add(rows[0].task_id);
      tally.add(rows.map(toSample));
    },
  });
  const dropped = new DroppedTasks(out, shard.index);
  for (const id of await dropped.read()) {
    if (!storedIds.has(id)) tally.add([]);
    storedIds.add(id);
  }
  const writer = new PartWriter((rows) => parts.write(shard.index, sequence++, rows), {
    intervalMs: commitInterval * 1000,
    bytes: COMMIT_BYTES,
  });

  return {
    storedIds,
    append({ id, row }, episodes) {
      tally.add(episodes.map((episode) => ({ ...episode, tokens: episode.completionIds.length })));
      if (episodes.length === 0) return dropped.add(id);
      const cells = layout.kept.map(({ name, source }) => [
        name,
        Object.hasOwn(row, source) ? row[source] : null,
      ]);
      return writer.append(episodes.map((episode) => ({ ...toRow(episode), ...Object.fromEntries(cells) })));
    },
    appendRows(rows) {
      tally.add((rows as readonly RunRow[]).map(toSample));
      return writer.append(rows);
    },
    flush: () => writer.flush(),
  };
}

function toSample({ completion_ids, finish_reason, reward, error }: Outcome): Sample {
  return { tokens: completion_ids.length, finishReason: finish_reason, reward, error };
}
