// A training report as text.
import { framed, lettersOf, section } from '../terminal.js';
import { binsOf, meanOf, rangeOf } from './series.js';
import type { TrainingReport } from './summary.js';
import { factsOf, heldOutTable, trainingTable } from './tables.js';

const BARS = '▁▂▃▄▅▆▇█';
const SPARK_WIDTH = 24;

export function trainingText(report: TrainingReport): string {
  const heldOut = heldOutTable(report);
  const { headings, names, lines } = trainingTable(report);
  const withTrends = lines.map(({ label, cells }, i) => ({
    label,
    cells: [...cells, ...sparklines(report, names[i])],
  }));
  return framed(
    report,
    report.runs.map(({ summary }) => factsOf(summary)),
    [
      section('Held out (95% intervals)', heldOut.headings, heldOut.lines),
      section('Training (first, last tenth)', [...headings, ...lettersOf(report)], withTrends),
    ],
  );
}

/** One for each run, on one scale. */
function sparklines({ runs }: TrainingReport, name: string): { text: string }[] {
  const means = runs.map(({ series }) =>
    binsOf(series.get(name) ?? [], SPARK_WIDTH / runs.length).map((bin) => ({ value: meanOf(bin) })),
  );
  const [min, max] = rangeOf(means.flat());
  const barOf = ({ value }: { value: number }) =>
    BARS[Math.round(((value - min) / (max - min)) * (BARS.length - 1))];
  return means.map((each) => ({ text: min < max ? each.map(barOf).join('') : '' }));
}
