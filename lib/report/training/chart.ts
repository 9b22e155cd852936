// The chart of one topic: each run's metric as a line in training, and as points where it is held out.
import { count, decimal } from '../../text/format.js';
import { entryText } from '../../text/table.js';
import { elapsed, intervalCell } from '../cells.js';
import { type ChartSpec, LETTERS, type Mark, seriesColour, seriesSymbol } from '../document.js';
import { meanValue, type Point, smoothedAt, splitEvenly, valueRange } from './series.js';

/** More points than this are smoothed. */
export const MAX_UNSMOOTHED = 30;
/** With these, a chart's size does not grow with the run. */
const MAX_VERTICES = 200;
const MAX_DOTS = 60;
const MAX_TOOLTIPS = 40;
/** Positive values whose largest is this many times their median go on a logarithmic axis. */
const LOG_SPREAD = 20;
const TIME_UNITS = Object.entries({ h: 3600, min: 60 });

export interface Curve {
  runs: { training: Point[]; heldOut: Point[] }[];
  x: 'step' | 'seconds';
  /** The end of the x axis. */
  until: number;
  isLarge?: boolean;
  /** It has no noise to smooth. */
  isSchedule?: boolean;
  isLog?: boolean;
}

export const allPoints = (runs: Curve['runs']): Point[] =>
  runs.flatMap((run) => [...run.training, ...run.heldOut]);

export function hasSpikes(points: Point[]): boolean {
  const values = Float64Array.from(points, ({ value }) => value).sort();
  const isPositive = points.every(({ value, interval }) => (interval?.[0] ?? value) > 0);
  return isPositive && values[values.length - 1] > LOG_SPREAD * values[values.length >> 1];
}

export function plotCurve(curve: Curve): ChartSpec {
  const { runs, x, until, isLarge } = curve;
  const [unit, size] = TIME_UNITS.find(([, size]) => until >= 3 * size) ?? ['s', 1];
  // The scale's transform puts the ticks at round minutes or hours.
  const byTime = { domain: [0, until / size], transform: (seconds: number) => seconds / size, ticks: 4 };
  const axis =
    x === 'step'
      ? { domain: [0, until], ticks: Math.min(until, isLarge ? 5 : 4), tickFormat: count }
      : { ...byTime, tickFormat: (value: number) => `${decimal(value)} ${unit}` };
  return {
    ...(isLarge ? { width: 640, height: 392 } : { height: 150 }),
    marginLeft: 46,
    x: { ...axis, inset: 5 },
    y: valueAxis(curve),
    marks: [
      ...runs.map(({ training }, run) => noiseMark(training, seriesColour(run), curve)),
      ...runs.map(({ training }, run) => trendMark(training, seriesColour(run), curve)),
      tooltipMark(curve),
      ...runs.flatMap(({ heldOut }, run) => heldOutMarks(heldOut, run, curve)),
    ],
  };
}

function valueAxis({ runs, isLog, isLarge, isSchedule }: Curve): ChartSpec['y'] {
  const heldOut = runs.flatMap((run) => run.heldOut.flatMap(({ value, interval }) => interval ?? value));
  const [min, max] = valueRange([
    ...runs.flatMap((run) => run.training),
    ...heldOut.map((value) => ({ value })),
  ]);
  if (max - min <= 1e-9 * Math.abs(max)) {
    const margin = Math.abs(max) || 1;
    return { domain: [max - margin, max + margin], ticks: [max], tickFormat: tickFormat(3) };
  }
  if (!isLog) return { nice: true, zero: isSchedule, ticks: isLarge ? 6 : 4, tickFormat: tickFormat(8) };
  const [first, last] = [Math.ceil(Math.log10(min)), Math.floor(Math.log10(max))];
  const stride = Math.ceil((last - first + 1) / 5);
  const ticks = Array.from({ length: (last - first) / stride + 1 }, (_, i) => 10 ** (first + i * stride));
  return { type: 'log', ticks, tickFormat: tickFormat(1), inset: 4 };
}

const tickFormat = (digits: number) => (value: number) => {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  if (size !== 0 && (size < 1e-3 || size >= 1e5)) return rounded.toExponential();
  return rounded.toLocaleString('en-US', { maximumSignificantDigits: digits });
};

/** What smoothing hides: each point, or in a long run the range of each bin, so that no spike is lost. */
function noiseMark(points: Point[], stroke: string, { x, isSchedule }: Curve): Mark | undefined {
  if (isSchedule || points.length <= MAX_UNSMOOTHED) return undefined;
  const style = { x, stroke, className: 'raw' };
  if (points.length <= MAX_VERTICES)
    return ['line', points, { ...style, y: 'value', strokeWidth: 1, strokeOpacity: 0.3 }];
  const bins = splitEvenly(points, MAX_VERTICES / 2).map((bin) => {
    const [low, high] = valueRange(bin);
    return { ...bin[bin.length >> 1], low, high };
  });
  const band = { fill: stroke, fillOpacity: 0.14, strokeWidth: 0.5, strokeOpacity: 0.25 };
  return ['areaY', bins, { ...style, ...band, y1: 'low', y2: 'high' }];
}

function trendMark(points: Point[], stroke: string, { x, isSchedule, isLog, isLarge }: Curve): Mark {
  if (points.length === 1) return ['dot', points, { x, y: 'value', fill: stroke, r: 2.5 }];
  const isSmoothed = !isSchedule && points.length > MAX_UNSMOOTHED;
  const scaled = isLog ? points.map(({ step, value }) => ({ step, value: Math.log(value) })) : points;
  const reach = Math.max(4, Math.round(points.length / 25));
  const smoothed = (i: number) => (isLog ? Math.exp : Number)(smoothedAt(scaled, i, reach));
  const vertices = thin([...points.keys()], MAX_VERTICES).map((i) => [
    points[i][x],
    isSmoothed ? smoothed(i) : points[i].value,
  ]);
  return ['line', vertices, { stroke, strokeWidth: isLarge ? 2.2 : 1.7, className: 'trend' }];
}

function heldOutMarks(all: Point[], run: number, { x, isLarge }: Curve): Mark[] {
  const points = thin(all, isLarge ? MAX_DOTS : MAX_DOTS / 2);
  const ranges = points.flatMap(({ interval, ...at }) =>
    interval ? { ...at, low: interval[0], high: interval[1] } : [],
  );
  const stroke = seriesColour(run);
  const title = (point: Point) => `held out, step ${count(point.step)}: ${entryText(intervalCell(point))}`;
  const dot = { r: isLarge ? 4.2 : 2.8, symbol: seriesSymbol(run), fill: 'var(--card)', strokeWidth: 1.8 };
  return [
    ['line', points, { x, y: 'value', stroke, strokeWidth: 1, strokeDasharray: '3 3' }],
    ['ruleX', ranges, { x, y1: 'low', y2: 'high', stroke, strokeWidth: 1.3, className: 'interval' }],
    ['dot', points, { x, y: 'value', stroke, title, ...dot, className: 'held-out' }],
  ];
}

/** Strips across the chart, each with the means of the points under it. */
function tooltipMark({ runs, x, until }: Curve): Mark {
  const stride = x === 'step' ? Math.ceil(until / MAX_TOOLTIPS) : until / MAX_TOOLTIPS;
  const edge = (index: number) => Math.min(until, Math.max(0, index * stride + (x === 'step' ? 0.5 : 0)));
  const describe = (points: Point[], run: number) => {
    if (points.length === 0) return [];
    const [first, last] = [points[0], points[points.length - 1]];
    const steps =
      first === last ? `step ${count(last.step)}` : `steps ${count(first.step)} to ${count(last.step)}`;
    return `${runs.length > 1 ? `${LETTERS[run]}, ` : ''}${steps} (${elapsed(last.seconds)}): ${decimal(meanValue(points))}`;
  };
  const strips = Array.from({ length: MAX_TOOLTIPS + 2 }, (_, index) => {
    const under = runs.map(({ training }) =>
      training.filter((point) => Math.ceil(point[x] / stride) === index),
    );
    return { from: edge(index - 1), to: edge(index), title: under.flatMap(describe).join('\n') };
  });
  const options = { x1: 'from', x2: 'to', title: 'title', fill: 'transparent', className: 'strips' };
  return ['rect', strips.filter(({ title }) => title), options];
}

/** At most `count` of them, evenly, with the first and the last. */
function thin<T>(items: T[], count: number): T[] {
  if (items.length <= count) return items;
  return Array.from({ length: count }, (_, i) => items[Math.round((i * (items.length - 1)) / (count - 1))]);
}
