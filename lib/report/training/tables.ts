// A training report's figures as rows of text, which the terminal and the page both show.
import { count, padded, plural } from '../../text/format.js';
import { type Cell, differenceCell, estimateCell, type Line, namesIn, own, time } from '../tables.js';
import { inTopicOrder, type Reading, topicOf } from './series.js';
import type { TrainingReport, TrainingSummary } from './summary.js';

const BLANK = { text: '' };
const stepCell = ({ step }: Reading) => ({ text: count(step) });

export const labelOf = (name: string) => topicOf(name).replaceAll('_', ' ');

export function factsOf({ steps, plannedSteps, finished, seconds }: TrainingSummary): string[] {
  return [
    finished ? plural(steps, 'step') : `${count(steps)} of ${plural(plannedSteps, 'step')}`,
    time(seconds),
  ];
}

type HeldOut = TrainingSummary['heldOut'][string];

const firstCell = ({ first }: HeldOut) => estimateCell(first);
const lastCell = ({ last }: HeldOut) => estimateCell(last);
const changeCell = ({ change }: HeldOut) => differenceCell(change, padded);

/** Of one run, the first evaluation and the last. Of two, the last ones, and how their main metric came to it. */
export function heldOutTable(report: TrainingReport): { headings: string[]; lines: Line[] } {
  const names = inTopicOrder(namesIn(report, (run) => run.heldOut));
  const { runs, comparison } = report;
  if (names.length === 0) return { headings: [], lines: [] };
  const [main] = names;
  if (!comparison) {
    const { heldOut } = runs[0].summary;
    const steps = {
      label: 'at step',
      cells: [stepCell(heldOut[main].first), stepCell(heldOut[main].last), BLANK],
    };
    const lines = names.map((name) => ({
      label: labelOf(name),
      cells: [firstCell, lastCell, changeCell].map((cellOf) => cellOf(heldOut[name])),
    }));
    return { headings: ['first', 'last', 'change'], lines: [steps, ...lines] };
  }
  const row = (
    label: string,
    name: string,
    cellOf: (of: HeldOut) => Cell | null,
    gap: Cell | null = BLANK,
  ) => ({
    label,
    cells: [...runs.map(({ summary: { heldOut } }) => (heldOut[name] ? cellOf(heldOut[name]) : null)), gap],
  });
  const [lead, ...others] = names.map((name) =>
    row(labelOf(name), name, lastCell, differenceCell(comparison.differences[name], padded)),
  );
  const history = [
    row(`${lead.label} at first`, main, firstCell),
    row(`${lead.label} change`, main, changeCell),
  ];
  return {
    headings: ['A', 'B', 'B − A'],
    lines: [row('at step', main, ({ last }) => stepCell(last)), lead, ...history, ...others],
  };
}

/** `lines` go with `names`. */
export function trainingTable(report: TrainingReport): {
  headings: string[];
  names: string[];
  lines: Line[];
} {
  const names = inTopicOrder(namesIn(report, (run) => run.training));
  const isPair = report.runs.length > 1;
  const columns = isPair ? (['start', 'end'] as const) : (['start', 'end', 'min', 'max'] as const);
  const lines = names.map((name) => ({
    label: labelOf(name),
    cells: report.runs.flatMap(({ summary }) => {
      const figures = own(summary.training, name);
      return columns.map((column) => (figures ? { text: padded(figures[column]) } : null));
    }),
  }));
  const headings = report.runs.flatMap((_, i) =>
    columns.map((column) => (isPair ? `${'AB'[i]} ${column}` : column)),
  );
  return { headings, names, lines };
}
