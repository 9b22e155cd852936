// TRL's tokenized rows, which `coppice export --tokenized` writes: one list of ids, and which of them to train on.
import { badCell, listIn } from '../data/cells.js';
import { column, idsIn, maskIn } from '../data/logs/cells.js';
import type { Row } from '../text/record.js';

const [IDS, MASK, LABELS] = ['input_ids', 'completion_mask', 'labels'].map((name) => column(name));

export const isTokenized = (row: Row): boolean => Boolean(IDS(row) && (MASK(row) ?? LABELS(row)));

/** With the columns of a log: the prompt is what comes before the first token to train on. Other rows pass. */
export function splitTokenized(row: Row): Row {
  const [idsCell, maskCell] = [IDS(row), MASK(row)];
  const marks = maskCell ?? LABELS(row);
  if (!idsCell || !marks) return row;
  const ids = idsIn(idsCell);
  const bits = maskCell ?? { ...marks, value: listIn(marks).map((label) => Number(Number(label) >= 0)) };
  const mask = maskIn(bits, ids.length);
  const cut = mask.indexOf(1, 1); // nothing predicts the first token
  if (cut < 0) throw badCell(marks, 'a token to train on');
  const { [idsCell.path[0]]: _ids, [marks.path[0]]: _marks, ...rest } = row;
  return {
    ...rest,
    prompt_ids: ids.slice(0, cut),
    completion_ids: ids.slice(cut),
    loss_mask: mask.slice(cut),
  };
}
