// The roofline and the scaling plots.
import * as Plot from '@observablehq/plot';
import { chart, colourOf } from '../../report/page/charts.js';
import { card } from '../../report/page/shell.js';
import { count, decimal, plural } from '../../text/format.js';
import { type Content, html } from '../../text/html.js';
import { idOf } from '../baseline.js';
import { familyOf, type Target, targetName } from '../case.js';
import { type Ceilings, OURS, type Result } from '../results.js';
import { cellsOf, rateText } from '../wording.js';

const SIZE = { width: 520, height: 320, marginLeft: 46, marginBottom: 36, marginTop: 22, marginRight: 16 };
const COLOURS = 9;
const DASHED = { strokeDasharray: '5 4' };

interface Point {
  x: number;
  y: number;
  result: Result;
}

export function groupBy<T>(items: readonly T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return groups;
}

const operationsOf = ({ work }: Result) => work.flops + work.int8Ops;
const gigaRate = (result: Result) => operationsOf(result) / result.seconds.median / 1e9;
const isOn = (target: Target) => (result: Result) => targetName(result) === targetName(target);
const variantOf = (result: Result) => result.case.slice(result.case.lastIndexOf('/') + 1);
const whose = ({ contender }: Result, name: string) => (contender === OURS ? name : `${contender}: ${name}`);
const titleOf = ({ result }: Point) => {
  const { time, rate, share, bound } = cellsOf(result);
  return `${idOf(result)}\n${time}, ${rate}${share && `, ${share} of ${bound}`}`;
};

function logAxis(label: string, low: number, high: number) {
  const ticks = Array.from({ length: 36 }, (_, i) => 10 ** ((i >> 1) - 9) * (i % 2 ? 3 : 1));
  const shown = ticks.filter((tick) => tick >= low && tick <= high);
  const few = shown.length > 8 ? shown.filter((tick) => Number.isInteger(Math.log10(tick))) : shown;
  return { type: 'log', label, domain: [low, high], ticks: few, tickFormat: decimal, grid: true } as const;
}

/** A card with a legend. Each series is a colour, and its points are joined if `isLine`. */
function plot(
  [title, remark]: [string, string],
  series: Map<string, Point[]>,
  isLine: boolean,
  { marks = [], ...axes }: Plot.PlotOptions,
): Content {
  const drawn = [...series.values()].flatMap((points, i) => {
    const [colour, symbol] = [colourOf(i % COLOURS), i % 2 ? 'square' : 'circle'];
    return [
      isLine ? Plot.line(points, { x: 'x', y: 'y', stroke: colour, strokeWidth: 2, sort: 'x' }) : null,
      Plot.dot(points, { x: 'x', y: 'y', r: 3.6, fill: colour, fillOpacity: 0.85, symbol, title: titleOf }),
    ];
  });
  const keys = [...series.keys()].map((name, i) => html`<li class="swatch-${i % COLOURS}">${name}</li>`);
  const svg = chart(`${title}: ${remark}`, { ...SIZE, ...axes, marks: [...marks, ...drawn] });
  return card(title, remark, html`${svg}<ul class="swatches">${keys}</ul>`);
}

export function roofline(ceilings: Ceilings, results: readonly Result[]): Content {
  const points = results
    .filter((result) => isOn(ceilings)(result) && operationsOf(result) > 0)
    .map((result) => ({ x: operationsOf(result) / result.work.bytes, y: gigaRate(result), result }));
  if (points.length === 0 || !ceilings.bytes) return null;
  const bandwidth = ceilings.bytes.median / 1e9;
  const peaks = [
    { rate: ceilings.flops, unit: 'FLOP', style: {} },
    { rate: ceilings.int8Ops, unit: 'OP', style: DASHED },
  ].flatMap(({ rate, unit, style }) =>
    rate ? { y: rate.median / 1e9, text: rateText(rate.median, unit), style } : [],
  );
  const xs = [...points.map(({ x }) => x), ...peaks.map(({ y }) => y / bandwidth)];
  const [left, right] = [Math.min(...xs) / 2, Math.max(...xs) * 4];
  const ys = [...points, ...peaks, { y: left * bandwidth }].map(({ y }) => y);
  const marks = peaks.flatMap(({ y, text, style }) => [
    Plot.line(
      [
        [left, left * bandwidth],
        [y / bandwidth, y],
        [right, y],
      ],
      { strokeWidth: 1.5, ...style },
    ),
    Plot.text([[right, y]], { text: [text], textAnchor: 'end', dy: -9 }),
  ]);
  const slope = [left * 2.5, left * 2.5 * bandwidth];
  marks.push(
    Plot.text([slope], { text: [rateText(bandwidth * 1e9, 'B')], textAnchor: 'end', dx: -6, dy: -8 }),
  );
  const seriesOf = ({ result }: Point) => {
    const family = familyOf(result.case);
    const name = ['matmul', 'attention', 'headLoss'].includes(family) ? family : 'workloads';
    return whose(result, result.work.int8Ops > 0 ? `${name}, int8` : name);
  };
  const remark = ceilings.int8Ops ? 'the dashed roof is that of int8' : 'the line is the most that it can do';
  return plot([targetName(ceilings), remark], groupBy(points, seriesOf), false, {
    x: logAxis('operations for each byte from memory', left, right),
    y: logAxis('billion operations a second', Math.min(...ys) / 1.3, Math.max(...ys) * 1.5),
    marks,
  });
}

/** One plot for each weight, on the targets with the most threads. */
export function rowScaling(results: readonly Result[], ceilings: readonly Ceilings[]): Content[] {
  const sizesOf = (result: Result) => result.case.split('/')[1].split('x');
  const products = results.filter((result) => familyOf(result.case) === 'matmul');
  const most = Math.max(...products.map(({ threads }) => threads));
  const shown = products.filter(({ threads, device }) => threads === most || device === 'cuda');
  const plots = groupBy(
    shown,
    (result) => `weights of ${sizesOf(result).slice(1).join(' × ')}, on ${targetName(result)}`,
  );
  return [...plots].map(([remark, members]) => {
    const points = members.map((result) => ({
      x: Math.log2(Number(sizesOf(result)[0])),
      y: gigaRate(result),
      result,
    }));
    const rows = [...new Set(points.map(({ x }) => x))];
    const its = ceilings.find((target) => isOn(target)(members[0]));
    const peak = (rate: Ceilings['flops'] | undefined, name: string, style = {}) =>
      rate && [
        Plot.ruleY([rate.median / 1e9], style),
        Plot.text([name], { y: rate.median / 1e9, frameAnchor: 'left', dx: 4, dy: -9 }),
      ];
    const series = groupBy(points, ({ result }) => whose(result, variantOf(result)));
    return (
      rows.length > 1 &&
      plot(['The matrix product by rows', remark], series, true, {
        x: { label: 'rows', ticks: rows, tickFormat: (x: number) => count(2 ** x) },
        y: { label: 'billion operations a second', zero: true, nice: true },
        marks: [peak(its?.flops, 'FMA peak'), peak(its?.int8Ops, 'int8 peak', DASHED)],
      })
    );
  });
}

/** One plot for each instruction set. A family's line is that of its median case. */
export function threadScaling(results: readonly Result[]): Content[] {
  const ours = results.filter(({ contender, device }) => contender === OURS && device === 'cpu');
  return [...groupBy(ours, ({ instructionSet }) => instructionSet)].map(([set, members]) => {
    const counts = [...new Set(members.map(({ threads }) => threads))].sort((a, b) => a - b);
    const curves = [...groupBy(members, (result) => result.case).values()]
      .filter((curve) => curve.length === counts.length)
      .map((curve) =>
        curve.map((result) => ({
          x: result.threads,
          y: curve[0].seconds.median / result.seconds.median,
          result,
        })),
      );
    if (counts.length < 2 || curves.length === 0) return null;
    const families = groupBy(curves, ([{ result }]) => familyOf(result.case));
    const lastOf = (curve: Point[]) => curve[curve.length - 1].y;
    const medians = [...families].map(([family, all]) => {
      const curve = all.toSorted((a, b) => lastOf(a) - lastOf(b))[(all.length - 1) >> 1];
      return [`${family} ${lastOf(curve).toFixed(2)}×`, curve] as const;
    });
    const series = new Map(medians.sort(([, a], [, b]) => lastOf(b) - lastOf(a)));
    return plot(
      ['Speed by threads', `each kernel's median case, on ${set}; the dashed line is ideal`],
      series,
      true,
      {
        x: { label: 'threads', ticks: counts, tickFormat: decimal },
        y: { label: `speed over ${plural(counts[0], 'thread')}`, nice: true },
        marks: [
          Plot.line(
            counts.map((threads) => [threads, threads / counts[0]]),
            DASHED,
          ),
        ],
      },
    );
  });
}
