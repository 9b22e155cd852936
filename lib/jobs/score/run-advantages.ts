// The second phase, for estimators that take statistics over the whole run. It keeps no state of its own: the
// advantages follow from the stored rows, and a part is rewritten only if it holds others.
import type { NewRow, RunRow } from '../../data/run/columns.js';
import type { Parts } from '../../data/run/parts.js';
import type { AdvantageOptions } from '../../rollout/advantage.js';
import { Batch, type Evidence } from './batch.js';
import { columnsFor, evidenceOf } from './estimator.js';
import type { Method } from './methods.js';

/** For a claimed run that holds all its groups. */
export async function fillAdvantages(
  parts: Parts,
  method: Method,
  options: AdvantageOptions,
  signal: AbortSignal,
): Promise<'unchanged' | 'written' | 'interrupted'> {
  const list = await parts.list();
  const rows: Evidence[] = [];
  for (const part of list) {
    if (signal.aborted) return 'interrupted';
    for await (const row of parts.read(part, columnsFor(method))) rows.push(evidenceOf(row, method));
  }

  // Sums must not depend on the order in which groups happened to finish.
  const order = [...rows.keys()].sort((a, b) =>
    rows[a].taskId === rows[b].taskId ? a - b : rows[a].taskId < rows[b].taskId ? -1 : 1,
  );
  const result = method.run(new Batch(order.map((i) => rows[i])), options);
  const placeOf = new Int32Array(rows.length);
  for (const [place, i] of order.entries()) placeOf[i] = place;
  const column = Array.isArray(result) ? 'token_advantages' : 'advantage';

  let outcome: 'unchanged' | 'written' = 'unchanged';
  let next = 0;
  for (const part of list) {
    if (signal.aborted) return 'interrupted';
    const first = next;
    let isCurrent = true;
    for await (const row of parts.read(part, [column]))
      if (!areEqual(row[column], result[placeOf[next++]])) isCurrent = false;
    if (isCurrent) continue;
    const filled: NewRow[] = [];
    for await (const row of parts.read(part))
      filled.push({ ...row, [column]: result[placeOf[first + filled.length]] });
    await parts.replace(part, filled);
    outcome = 'written';
  }
  return outcome;
}

function areEqual(stored: RunRow['advantage' | 'token_advantages'], value: number | Float32Array): boolean {
  if (typeof value === 'number') return stored === value;
  return Array.isArray(stored) && value.every((each, t) => each === stored[t]);
}
