import * as check from '../../core/check.js';
import { CoppiceError } from '../../core/errors.js';
import type { RunRow } from './columns.js';
import { requireManifest } from './manifest.js';
import { Parts } from './parts.js';

/**
 * Streams the rows of a run folder, finished or not, in either format. The rows of a task come together;
 * tasks come in the order in which they finished.
 */
export async function* readRun(path: string): AsyncGenerator<RunRow> {
  const parts = new Parts(path, await requireManifest(check.string('path', path)));
  for (const part of await parts.list()) {
    if (!(await parts.isIntact(part))) {
      const remedy = 'run the job again to replace it';
      throw new CoppiceError('INVALID_INPUT', `${parts.pathOf(part)} does not match its checksum; ${remedy}`);
    }
    yield* parts.read(part);
  }
}

/** The rows of one task at a time, by sample. */
export async function* readTasks(path: string): AsyncGenerator<RunRow[]> {
  for await (const rows of byTask(readRun(path))) yield rows.sort((a, b) => a.sample - b.sample);
}

export async function* byTask<Row extends Pick<RunRow, 'task_id'>>(
  rows: AsyncIterable<Row>,
): AsyncGenerator<Row[]> {
  const group: Row[] = [];
  for await (const row of rows) {
    if (group.length > 0 && row.task_id !== group[0].task_id) yield group.splice(0);
    group.push(row);
  }
  if (group.length > 0) yield group;
}
