// The report of `coppice bench`.
import { groupBy } from '../../core/lists.js';
import type { Block, Optional, ReportDocument } from '../../report/document.js';
import { lines, metrics, table } from '../../report/document.js';
import { bytes, decimal, plural, preciseDuration, signed } from '../../text/format.js';
import type { Entry, Row } from '../../text/table.js';
import { familyName, targetName } from '../case.js';
import { CEILINGS } from '../ceilings.js';
import { rangeText, type Summary } from '../harness.js';
import { type BenchReport, type Change, type Comparison, type Omission, OURS, resultId } from '../results.js';
import { rooflineChart, rowScalingCharts, threadScalingCharts } from './charts.js';
import { CEILING_NAMES, CEILING_UNITS, rateText, resultRate, shareText } from './format.js';

const VERDICTS = ['regressed', 'unclear', 'improved', 'unchanged'];
const NAMED_OMISSIONS = 3;
const MAX_PLAUSIBLE_SHARE = 1.2;

const shiftText = (ratio: number) => `${signed(Math.round((ratio - 1) * 100))}%`;

/** The least and the most, from the median. */
const spreadText = ({ median, min, max }: Summary) =>
  `-${Math.round(100 - (100 * min) / median)}% +${Math.round((100 * max) / median - 100)}%`;

export function benchDocument(report: BenchReport): ReportDocument {
  const { machine, build, settings, results, ceilings, comparison } = report;
  const facts = [
    plural(machine.cores, 'core'),
    machine.cacheBytes ? `${bytes(machine.cacheBytes)} of last-level cache` : null,
    machine.gpu,
    `inputs rotate over ${bytes(settings.rotationBytes)}`,
    `coppice ${build.coppice}`,
    `Node ${build.node}`,
    report.createdAt.slice(0, 10),
  ].filter(Boolean);
  const resultsRemark =
    'Each was verified before and after its rounds. A share is of the ceiling in the same rounds.';
  const rooflineRemark =
    'Point at a dot for its case. The roofs are medians of the whole run, so drift can lift a dot above them.';
  const skipped = lines(omissionLines('Skipped', report.skipped), { style: 'note' });
  const rooflines = ceilings.map((each) => rooflineChart(each, results));
  const scaling = [...rowScalingCharts(report), ...threadScalingCharts(results)];
  return {
    title: 'Coppice bench',
    subjects: [{ name: machine.cpu, facts, warnings: listWarnings(report) }],
    sections: [
      { blocks: ceilingBlocks(report) },
      { title: 'Roofline', remark: rooflineRemark, layout: 'plots', blocks: rooflines },
      { title: 'Scaling', layout: 'plots', blocks: scaling },
      { title: 'Results', remark: resultsRemark, blocks: [resultTable(report), skipped] },
      { title: 'Baseline', blocks: [comparison && comparisonLines(comparison)] },
    ],
  };
}

function listWarnings({ machine, settings, results }: BenchReport): string[] {
  const threads = Math.max(...results.map((result) => result.threads));
  const above = results.filter(({ share }) => share && share.median > MAX_PLAUSIBLE_SHARE).length;
  const isCached = settings.rotationBytes <= (machine.cacheBytes ?? 0);
  return [
    threads > machine.cores && `${threads} threads had only ${plural(machine.cores, 'core')} to run on.`,
    isCached && 'The inputs fit in the last-level cache, so the memory ceiling is that of a cache.',
    above > 0 &&
      `Well above the ceiling: ${plural(above, 'result')}. On a busy machine, use more rounds and a longer sample time.`,
  ].filter((line) => line !== false);
}

function ceilingBlocks({ ceilings }: BenchReport): Optional<Block>[] {
  const peaks = ceilings.flatMap((each) =>
    CEILINGS.flatMap((name) => {
      const rate = each[name];
      const label = `${CEILING_NAMES[name]} peak, ${targetName(each)}`;
      return rate ? [[label, rateText(rate.median, CEILING_UNITS[name]), spreadText(rate)]] : [];
    }),
  );
  const tiles = peaks.map(([label, rate, spread]) => {
    const [text, unit] = rate.split(' ');
    return [label, { text, detail: `${unit}, ${spread}` }];
  });
  return [metrics(tiles), table({ only: 'text', title: 'Ceilings', rows: peaks })];
}

function resultTable({ results, comparison }: BenchReport): Optional<Block> {
  const changes = new Map(comparison?.changes.map((change) => [change.name, change]));
  const hasUserKernel = results.some(({ speedup }) => speedup);
  const rows = results.flatMap((result, i): Row[] => {
    const { contender, seconds, share, speedup } = result;
    const row: Entry[] = [
      contender === OURS ? result.case : { text: `  ${contender}`, style: 'user-kernel' },
      targetName(result),
      preciseDuration(seconds.median).replace(/ s$/, ' s ').padStart(7),
      { text: spreadText(seconds), style: 'remark' },
      resultRate(result),
      share
        ? { text: shareText(share.median).padStart(4), detail: CEILING_NAMES[share.of], share: share.median }
        : '',
    ];
    if (hasUserKernel) row.push(speedup ? rangeText(speedup) : '');
    if (comparison) row.push(changeCell(changes.get(resultId(result))));
    return i > 0 && familyName(result.case) !== familyName(results[i - 1].case) ? [[], row] : [row];
  });
  const header = ['', 'On', 'Median', 'Spread', 'Rate', 'Of ceiling'];
  if (hasUserKernel) header.push('Speed over ours');
  if (comparison) header.push('Time, from baseline');
  return table({ style: 'results', header, rows });
}

function changeCell(change?: Change): Entry {
  if (!change) return '';
  const { ratio, verdict } = change;
  return { text: `${shiftText(ratio)}${verdict === 'unchanged' ? '' : ` ${verdict}`}`, style: verdict };
}

export function omissionLines(title: string, omissions: readonly Omission[]): string[] {
  return [...groupBy(omissions, ({ reason }) => reason)].map(([reason, alike]) => {
    const names = alike.map((each) => each.case);
    const rest = names.length > NAMED_OMISSIONS ? ` and ${names.length - NAMED_OMISSIONS} more` : '';
    return `${title} (${reason}): ${names.slice(0, NAMED_OMISSIONS).join(', ')}${rest}`;
  });
}

function comparisonLines({ baseline, maxRegression, changes, notCompared, cautions }: Comparison): Block {
  const having = (verdict: string) => changes.filter((change) => change.verdict === verdict);
  const counts = VERDICTS.map((each) => `${having(each).length} ${each}`);
  const describe = ({ name, ratio, adjustedRatio }: Change) =>
    `${name} takes ${shiftText(ratio)}${adjustedRatio ? `, and ${shiftText(adjustedRatio)} relative to the ceiling` : ''}`;
  const details = [
    ...having('regressed').map((change) => ({ text: `Regressed: ${describe(change)}`, style: 'regressed' })),
    ...having('unclear').map((change) => `Unclear, given the noise and the drift: ${describe(change)}`),
    ...omissionLines('Not compared', notCompared),
    ...cautions,
  ];
  const title = `Against ${baseline}, with a limit of ${decimal(maxRegression * 100)}%: ${counts.join(', ')}`;
  return { kind: 'lines', title, lines: details };
}
