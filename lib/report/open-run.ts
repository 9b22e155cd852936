// A run folder, checked against the flags before any of its rows is read.
import { stat } from 'node:fs/promises';
import { attempt } from '../core/files.js';
import { type Manifest, requireManifest } from '../data/run/manifest.js';
import { Parts } from '../data/run/parts.js';
import { DroppedTasks } from '../data/run/writer.js';
import { type AnswerReader, answerReader, type VoteOptions } from './figures/answers.js';
import { KeptCells } from './kept-cells.js';

export interface OpenRun {
  folder: string;
  manifest: Manifest;
  bytes: number;
  /** Those that have committed rows or dropped a task. */
  startedShards: number;
  droppedTasks: number;
  cells: KeptCells;
  readAnswers: AnswerReader | undefined;
  byColumn: string | undefined;
}

export async function openRun(folder: string, options: VoteOptions & { by?: string }): Promise<OpenRun> {
  const manifest = await requireManifest(folder);
  const parts = new Parts(folder, manifest);
  const shards = new Set<number>();
  let [bytes, droppedTasks] = [0, 0];
  for (const part of await parts.list()) {
    shards.add(part.shard);
    bytes += (await attempt('read', parts.pathOf(part), () => stat(parts.pathOf(part)))).size;
  }
  for (let shard = 0; shard < manifest.shards; shard++) {
    const dropped = new Set(await new DroppedTasks(folder, shard).read());
    if (dropped.size > 0) shards.add(shard);
    droppedTasks += dropped.size;
  }
  const cells = new KeptCells(manifest);
  return {
    ...{ folder, manifest, bytes, startedShards: shards.size, droppedTasks, cells },
    readAnswers: answerReader(manifest, cells, options),
    byColumn: options.by === undefined ? undefined : cells.columnNamed(options.by, folder),
  };
}
