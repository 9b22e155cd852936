// Which tasks --limit takes. A run folder holds them in the order in which they finished, which timing decides.
import type { DataSource } from '../data/sources/source.js';
import { inNaturalOrder } from '../text/names.js';
import type { Origin } from './resume.js';

/** The setting `limitBy`. Undefined is the order of the input. */
export type LimitBy = 'id' | undefined;

/** A folder goes on as it began, or a resume would mix two choices of tasks. */
export function limitByOf(
  { run }: DataSource,
  limit: number | undefined,
  stored: Origin | undefined,
): LimitBy {
  if (stored) return stored.settings.limitBy as LimitBy;
  return run && limit !== undefined ? 'id' : undefined;
}

/** Whether the task at an index of `ids` is taken. */
export function withinLimit(
  ids: readonly string[],
  limit = Infinity,
  by?: LimitBy,
): (index: number) => boolean {
  if (by === undefined || limit >= ids.length) return (index) => index < limit;
  const taken = lowest(ids, limit);
  return (index) => taken.has(ids[index]);
}

/** The same ids, for a job that streams a run and has no list of them. */
export async function lowestIdsIn(run: DataSource, limit: number): Promise<Set<unknown>> {
  const ids = new Set<string>();
  for await (const record of run.records()) if ('row' in record) ids.add(record.row.task_id as string);
  return lowest([...ids], limit);
}

function lowest(ids: readonly string[], count: number): Set<string> {
  return new Set(inNaturalOrder(ids).slice(0, count));
}
