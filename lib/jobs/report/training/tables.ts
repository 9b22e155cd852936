// A training report's figures as rows of text, which the terminal and the page both show.
import { count, plural } from '../../../cli/format.js';
import { differenceCell, estimateCell, type Line, line, namesIn, own, present, time } from '../tables.js';
import { padded } from '../wording.js';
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

/** Of each run, the first, the last and the change. Of two, also the difference between the last ones. */
export function heldOutTable(report: TrainingReport): { headings: string[]; lines: Line[] } {
  const names = inTopicOrder(namesIn(report, (run) => run.heldOut));
  const stages = (name: string) => {
    const row = (label: string, cellOf: (of: TrainingSummary['heldOut'][string]) => Line['cells'][0]) =>
      line(report, `${labelOf(name)}, ${label}`, ({ heldOut }) =>
        heldOut[name] ? cellOf(heldOut[name]) : null,
      );
    return [
      row('first', ({ first }) => estimateCell(first)),
      row('last', ({ last }) => estimateCell(last)),
      row('change', ({ change }) => differenceCell(change, padded)),
    ];
  };
  const { comparison } = report;
  if (!comparison) {
    const lines = names.map((name) => ({
      label: labelOf(name),
      cells: stages(name).map(({ cells }) => cells[0]),
    }));
    const [figures] = Object.values(report.runs[0].summary.heldOut);
    const steps = figures && {
      label: 'at step',
      cells: [figures.first, figures.last].map(stepCell).concat(BLANK),
    };
    return { headings: ['first', 'last', 'change'], lines: [steps ?? [], lines].flat() };
  }
  const lines = names.flatMap((name) =>
    stages(name).map(({ label, cells }, stage) => ({
      label,
      cells: [...cells, stage === 1 ? differenceCell(comparison.differences[name], padded) : BLANK],
    })),
  );
  const steps = line(
    report,
    'last at step',
    ({ heldOut }) => Object.values(heldOut).map(({ last }) => stepCell(last))[0] ?? null,
  );
  return {
    headings: ['A', 'B', 'B − A'],
    lines: [...present([steps]).map(({ label, cells }) => ({ label, cells: [...cells, BLANK] })), ...lines],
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
