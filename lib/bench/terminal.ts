// A report and a plan as text.

import { printable } from '../text/printable.js';
import { tableText } from '../text/table.js';
import { idOf } from './baseline.js';
import { familyOf, nameOf, targetName } from './case.js';
import { CEILINGS } from './ceilings.js';
import type { Plan } from './plan.js';
import { type BenchReport, OURS } from './results.js';
import * as words from './wording.js';

const textOf = (blocks: string[][]) =>
  blocks
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map((line) => printable(line)).join('\n'))
    .join('\n\n');

export function planText({ races, skipped }: Plan): string {
  const rows = races.flat().map((each) => [nameOf(each.case), each.targets.map(targetName).join(' ')]);
  return textOf([aligned(rows), words.omissionLines('Skipped', skipped)]);
}

function ceilingLines({ ceilings }: BenchReport): string[] {
  const measured = CEILINGS.filter((ceiling) => ceilings.some((each) => each[ceiling]));
  const rows = ceilings.map((each) => [
    targetName(each),
    ...measured.map((ceiling) => {
      const rate = each[ceiling];
      return rate
        ? `${words.rateText(rate.median, words.CEILING_UNITS[ceiling])} (${words.spreadText(rate)})`
        : '';
    }),
  ]);
  return rows.length > 0
    ? aligned([['Ceilings', ...measured.map((key) => words.CEILING_NAMES[key])], ...rows])
    : [];
}

function resultLines({ results, comparison }: BenchReport): string[] {
  const changes = new Map(comparison?.changes.map((change) => [change.name, words.changeText(change)]));
  const hasRival = results.some(({ speedup }) => speedup);
  const header = ['Case', 'On', 'Median', 'Spread', 'Rate', 'Of ceiling'];
  const rows = results.flatMap((result, i) => {
    const { time, spread, rate, share, bound, speedup } = words.cellsOf(result);
    const row = [
      result.contender === OURS ? result.case : `  ${result.contender}`,
      ...[
        targetName(result),
        time.replace(/ s$/, ' s ').padStart(7),
        spread,
        rate,
        `${share.padStart(4)} ${bound}`,
      ],
      ...(hasRival ? [speedup] : []),
      changes.get(idOf(result)) ?? '',
    ];
    return i > 0 && familyOf(result.case) !== familyOf(results[i - 1].case) ? [[], row] : [row];
  });
  return aligned([
    [...header, ...(hasRival ? ['Speed over ours'] : []), comparison ? 'Time, from baseline' : ''],
    ...rows,
  ]);
}

export function reportText(report: BenchReport): string {
  return textOf([
    [[report.machine.cpu, ...words.factsOf(report)].join(', ')],
    ceilingLines(report),
    resultLines(report),
    words.cautionsOf(report),
    words.omissionLines('Skipped', report.skipped),
    report.comparison ? words.comparisonLines(report.comparison) : [],
  ]);
}

export function planJson({ races, skipped }: Plan): string {
  const cases = races.flat().map((each) => ({ case: nameOf(each.case), targets: each.targets }));
  return JSON.stringify({ cases, skipped });
}

const aligned = (rows: string[][]) => tableText({ rows }).split('\n');
