// What kind of input this is, judged by its first rows.

import { CoppiceError } from '../../core/errors.js';
import { isConversation } from '../../text/messages.js';
import type { Row } from '../../text/record.js';
import { booleanIn } from '../cells.js';
import { type ColumnMap, cellNamed, findCell } from '../columns.js';
import type { DataSource } from '../sources/source.js';
import type { PromptShape } from '../tasks/prompt-shape.js';
import { findPrompt } from '../tasks/task.js';
import { IdSet } from '../tasks/task-file.js';
import { hasCompletionCell, isPair, isTokenized, readLoggedRow, splitTokenized } from './logged-row.js';

const ROWS_SEEN = 256;

/** What some of those rows have. */
export type Layout = Record<
  'completions' | 'pairs' | 'rewards' | 'answers' | 'labels' | 'labelsAlone',
  boolean
>;

export async function inferLayout(source: DataSource, map: ColumnMap): Promise<Layout> {
  const rows: Row[] = [];
  await findInRows(source, (row) => rows.push(row) === ROWS_SEEN);
  const some = (test: (row: Row) => unknown) => rows.some((row) => unlessBad(() => test(row)));

  if (source.run) {
    const { sources, columns } = source.run;
    const rewards =
      Boolean(sources.env ?? map.reward) || columns.some(({ name }) => name === 'logged_reward');
    return { completions: true, pairs: false, rewards, answers: true, labels: false, labelsAlone: false };
  }
  const pairs = some((row) => isPair(row, map));
  const completions =
    pairs || some((row) => hasCompletionCell(row, map) || isTokenized(row) || isAnswered(row, map));
  const hasReward = (row: Row) => findCell(row, 'reward', map);
  return {
    pairs,
    completions,
    // A log whose rewards begin late would otherwise be imitated, its bad completions too.
    rewards: pairs || some(hasReward) || (completions && Boolean(await findInRows(source, hasReward))),
    answers: some((row) => findCell(row, 'answer', map)),
    labelsAlone: some((row) => /^(label|kto_tag)$/i.test(findCell(row, 'reward', map)?.path[0] ?? '')),
    labels: some((row) => {
      const cell = cellNamed(row, 'label');
      return cell && booleanIn(cell) !== undefined;
    }),
  };
}

/** Whether some prompt has two completions. */
export async function hasGroups(source: DataSource, map: ColumnMap, shape: PromptShape): Promise<boolean> {
  const seen = new IdSet();
  const joinsGroup = (row: Row) => {
    const { samples, group } = readLoggedRow(splitTokenized(row), { map, shape, needsPrompt: true });
    return samples.length > 1 || !seen.add(group);
  };
  return Boolean(await findInRows(source, joinsGroup));
}

/** The first truthy result. Bad rows are passed over. */
export async function findInRows<T>(source: DataSource, read: (row: Row, where: string) => T) {
  for await (const records of source.batches()) {
    for (const record of records) {
      const found = 'row' in record && unlessBad(() => read(record.row, record.where));
      if (found) return found;
    }
  }
  return undefined;
}

/** The full reading names a bad row. */
export function unlessBad<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof CoppiceError) return undefined;
    throw error;
  }
}

function isAnswered(row: Row, map: ColumnMap): boolean {
  const { prompt } = findPrompt(row, { map, needsPrompt: false });
  return isConversation(prompt) && prompt.at(-1)?.role === 'assistant';
}
