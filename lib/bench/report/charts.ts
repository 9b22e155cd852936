// The roofline and the scaling charts.
import { groupBy } from '../../core/lists.js';
import type { Block, ChartSpec, Mark, Optional } from '../../report/document.js';
import { chart, legend, seriesColour, seriesSymbol } from '../../report/document.js';
import { count, decimal, plural, preciseDuration } from '../../text/format.js';
import { html } from '../../text/html.js';
import { familyName, targetName } from '../case.js';
import { PEAKS } from '../ceilings.js';
import { type BenchReport, type Ceilings, OURS, type Result, resultId } from '../results.js';
import { CEILING_NAMES, CEILING_UNITS, rateText, resultRate, shareText } from './format.js';

const SIZE = { width: 520, height: 320, marginLeft: 46, marginBottom: 36, marginTop: 22, marginRight: 16 };
const DASHED = { strokeDasharray: '5 4' };
const RATE_LABEL = 'billion operations a second';

type Point = { x: number; y: number; result: Result };

const operations = ({ work }: Result) => work.flops + work.bf16Ops + work.int8Ops;
const billionsPerSecond = (result: Result) => operations(result) / result.seconds.median / 1e9;
const ratePoint = (x: number, result: Result) => ({ x, y: billionsPerSecond(result), result });
const speedPoint = (base: Result, result: Result) => {
  return { x: result.threads, y: base.seconds.median / result.seconds.median, result };
};
const seriesName = ({ contender }: Result, name: string) =>
  contender === OURS ? name : `${contender}: ${name}`;

/** The arithmetic peaks that were measured, in billions a second. */
function listPeaks(ceilings?: Ceilings) {
  return PEAKS.flatMap((name) => {
    const rate = ceilings?.[name]?.median;
    return rate ? { name, y: rate / 1e9, style: name === 'flops' ? {} : DASHED } : [];
  });
}

function tooltip({ result }: Point): string {
  const { seconds, share } = result;
  const ofCeiling = share ? `, ${shareText(share.median)} of ${CEILING_NAMES[share.of]}` : '';
  return `${resultId(result)}\n${preciseDuration(seconds.median)}, ${resultRate(result)}${ofCeiling}`;
}

function logAxis(label: string, low: number, high: number) {
  const ticks = Array.from({ length: 36 }, (_, i) => 10 ** ((i >> 1) - 9) * (i % 2 ? 3 : 1));
  const shown = ticks.filter((tick) => tick >= low && tick <= high);
  const few = shown.length > 8 ? shown.filter((tick) => Number.isInteger(Math.log10(tick))) : shown;
  return { type: 'log', label, domain: [low, high], ticks: few, tickFormat: decimal, grid: true } as const;
}

type SeriesChart = ChartSpec & {
  title: string;
  remark: string;
  series: Map<string, Point[]>;
  isScatter?: true;
};

/** Each series has a colour and an entry in the legend. Its points are joined, unless `isScatter`. */
function seriesChart({ title, remark, series, isScatter, ...spec }: SeriesChart): Block {
  const marks = [...series.values()].flatMap((points, i): Optional<Mark>[] => {
    const [colour, symbol] = [seriesColour(i), seriesSymbol(i)];
    return [
      !isScatter && ['line', points, { x: 'x', y: 'y', stroke: colour, strokeWidth: 2, sort: 'x' }],
      ['dot', points, { x: 'x', y: 'y', r: 3.6, fill: colour, symbol, title: tooltip }],
    ];
  });
  const swatch = (i: number) =>
    html`<rect x="12" y="2" width="9" height="9" rx="${i % 2 ? 0 : 5}" fill="${seriesColour(i)}" stroke="none"></rect>`;
  const card = { title, remark, legend: legend([...series.keys()].map((name, i) => [swatch(i), name])) };
  return chart(card, () => ({ ...SIZE, ...spec, marks: [...spec.marks, ...marks] }));
}

export function rooflineChart(ceilings: Ceilings, results: readonly Result[]): Optional<Block> {
  const points = results
    .filter((result) => targetName(result) === targetName(ceilings) && operations(result) > 0)
    .map((result) => ratePoint(operations(result) / result.work.bytes, result));
  if (points.length === 0 || !ceilings.bytes) return undefined;
  const bandwidth = ceilings.bytes.median / 1e9;
  const peaks = listPeaks(ceilings);
  const xs = [...points.map(({ x }) => x), ...peaks.map(({ y }) => y / bandwidth)];
  const [left, right] = [Math.min(...xs) / 2, Math.max(...xs) * 4];
  const ys = [...points, ...peaks, { y: left * bandwidth }].map(({ y }) => y);
  const onSlope = (x: number) => [x, x * bandwidth];
  const marks = peaks.flatMap(({ name, y, style }): Mark[] => [
    ['line', [onSlope(left), onSlope(y / bandwidth), [right, y]], { strokeWidth: 1.5, ...style }],
    ['text', [[right, y]], { text: [rateText(y * 1e9, CEILING_UNITS[name])], textAnchor: 'end', dy: -9 }],
  ]);
  const slopeLabel = [rateText(bandwidth * 1e9, 'B')];
  marks.push(['text', [onSlope(left * 2.5)], { text: slopeLabel, textAnchor: 'end', dx: -6, dy: -8 }]);
  const series = groupBy(points, ({ result }) => {
    const name = /^(matmul|attention|headLoss)\//.exec(result.case)?.[1] ?? 'workloads';
    const lower = PEAKS.find((peak) => peak !== 'flops' && result.work[peak] > 0);
    return seriesName(result, lower ? `${name}, ${CEILING_NAMES[lower]}` : name);
  });
  const remark =
    ceilings.int8Ops || ceilings.bf16Ops
      ? 'a dashed roof is that of bf16 or int8'
      : 'the line is the most that it can do';
  const x = logAxis('operations for each byte from memory', left, right);
  const y = logAxis(RATE_LABEL, Math.min(...ys) / 1.3, Math.max(...ys) * 1.5);
  return seriesChart({ title: targetName(ceilings), remark, series, x, y, marks, isScatter: true });
}

/** One chart for each weight, on the targets with the most threads. */
export function rowScalingCharts({ results, ceilings }: BenchReport): Optional<Block>[] {
  const sizes = (result: Result) => result.case.split('/')[1].split('x');
  const products = results.filter((result) => familyName(result.case) === 'matmul');
  const most = Math.max(...products.map(({ threads }) => threads));
  const shown = products.filter(({ threads, device }) => threads === most || device === 'cuda');
  const describe = (each: Result) => `weights of ${sizes(each).slice(1).join(' × ')}, on ${targetName(each)}`;
  return [...groupBy(shown, describe)].map(([remark, members]) => {
    const points = members.map((result) => ratePoint(Math.log2(Number(sizes(result)[0])), result));
    const ticks = [...new Set(points.map(({ x }) => x))];
    if (ticks.length < 2) return undefined;
    const peaks = listPeaks(ceilings.find((target) => targetName(target) === targetName(members[0])));
    return seriesChart({
      title: 'The matrix product by rows',
      remark,
      series: groupBy(points, ({ result }) => seriesName(result, result.case.split('/')[2])),
      x: { label: 'rows', ticks, tickFormat: (x: number) => count(2 ** x) },
      y: { label: RATE_LABEL, zero: true, nice: true },
      marks: peaks.flatMap(({ name, y, style }): Mark[] => [
        ['ruleY', [y], style],
        ['text', [`${CEILING_NAMES[name]} peak`], { y, frameAnchor: 'left', dx: 4, dy: -9 }],
      ]),
    });
  });
}

/** One chart for each instruction set. A family's line is that of its median case. */
export function threadScalingCharts(results: readonly Result[]): Optional<Block>[] {
  const ours = results.filter(({ contender, device }) => contender === OURS && device === 'cpu');
  return [...groupBy(ours, ({ instructionSet }) => instructionSet)].map(([set, members]) => {
    const counts = [...new Set(members.map(({ threads }) => threads))].sort((a, b) => a - b);
    const curves = [...groupBy(members, (result) => result.case).values()]
      .filter((curve) => curve.length === counts.length)
      .map((curve) => curve.map((result) => speedPoint(curve[0], result)));
    if (counts.length < 2 || curves.length === 0) return undefined;
    const speedup = (curve: Point[]) => curve[curve.length - 1].y;
    const fastestFirst = (a: Point[], b: Point[]) => speedup(b) - speedup(a);
    const families = groupBy(curves.sort(fastestFirst), ([{ result }]) => familyName(result.case));
    const medians = [...families.values()].map((all) => all[all.length >> 1]).sort(fastestFirst);
    const name = (curve: Point[]) => `${familyName(curve[0].result.case)} ${speedup(curve).toFixed(2)}×`;
    return seriesChart({
      title: 'Speed by threads',
      remark: `each kernel's median case, on ${set}; the dashed line is ideal`,
      series: new Map(medians.map((curve) => [name(curve), curve])),
      x: { label: 'threads', ticks: counts, tickFormat: decimal },
      y: { label: `speed over ${plural(counts[0], 'thread')}`, nice: true },
      marks: [['line', counts.map((threads) => [threads, threads / counts[0]]), DASHED]],
    });
  });
}
