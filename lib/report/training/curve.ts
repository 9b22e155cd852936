// The chart of one topic: each run's training metric as a line, and its held-out twin as points.
import * as Plot from '@observablehq/plot';
import { count, decimal } from '../../text/format.js';
import type { Markup } from '../../text/html.js';
import { chart, colourOf } from '../page/charts.js';
import { estimateCell, time } from '../tables.js';
import { binsOf, meanOf, type Reading, rangeOf, smoothedAt } from './series.js';

/** More readings than this are smoothed. */
export const MAX_UNSMOOTHED = 30;
/** With these, a chart's size does not grow with the run. */
const MAX_VERTICES = 200;
const MAX_DOTS = 60;
const MAX_TOOLTIPS = 40;
/** Positive values whose largest is this many times their median go on a logarithmic axis. */
const LOG_SPREAD = 20;

export interface Curve {
  /** For each run. */
  runs: { training: Reading[]; heldOut: Reading[] }[];
  x: 'step' | 'seconds';
  /** The end of the x axis. */
  until: number;
  isLarge?: boolean;
  /** A schedule, which has no noise to smooth and no spikes. */
  isExact?: boolean;
  isLog?: boolean;
}

export function hasSpikes(runs: Curve['runs']): boolean {
  const readings = runs.flatMap(({ training, heldOut }) => [...training, ...heldOut]);
  const values = Float64Array.from(readings, ({ value }) => value).sort();
  const isPositive = readings.every(({ value, interval }) => (interval?.[0] ?? value) > 0);
  return isPositive && values[values.length - 1] > LOG_SPREAD * values[values.length >> 1];
}

export function curveChart(description: string, curve: Curve): Markup {
  const { runs, x, until, isLarge, isLog } = curve;
  const [min, max] = rangeOf(
    runs.flatMap(({ training, heldOut }) => [
      ...training,
      ...heldOut.flatMap(({ value, interval }) => (interval ?? [value]).map((value) => ({ value }))),
    ]),
  );
  const isFlat = max - min <= 1e-9 * Math.abs(max);
  const margin = Math.abs(max) || 1;
  const timeUnit = [3600, 60].find((unit) => until >= 3 * unit) ?? 1;
  const xOf = (reading: Reading) => (x === 'step' ? reading.step : reading.seconds / timeUnit);
  const unitName = timeUnit === 1 ? 's' : timeUnit === 60 ? 'min' : 'h';
  return chart(description, {
    ...(isLarge ? { width: 640, height: 392 } : { height: 150 }),
    marginLeft: 46,
    x: {
      domain: [0, x === 'step' ? until : until / timeUnit],
      ticks: x === 'step' ? Math.min(until, isLarge ? 5 : 4) : 4,
      tickFormat: (value: number) => (x === 'step' ? count(value) : `${decimal(value)} ${unitName}`),
      inset: 5,
    },
    y: isFlat
      ? {
          domain: [max - margin, max + margin],
          ticks: [max],
          tickFormat: (value: number) => tickText(value, 3),
        }
      : isLog
        ? {
            type: 'log',
            ticks: powersOfTen(min, max),
            tickFormat: (value: number) => tickText(value, 1),
            inset: 4,
          }
        : {
            nice: true,
            zero: curve.isExact,
            ticks: isLarge ? 6 : 4,
            tickFormat: (value: number) => tickText(value, 8),
          },
    marks: [
      runs.map(({ training }, run) => noiseMark(training, colourOf(run), xOf, curve)),
      runs.map(({ training }, run) => trendMark(training, colourOf(run), xOf, curve)),
      tooltips(curve, xOf),
      runs.map(({ heldOut }, run) => heldOutMarks(heldOut, run, xOf, curve)),
    ],
  });
}

type Place = (reading: Reading) => number;

/** What smoothing hides: each reading, or in a long run the range of each bin, so that no spike is lost. */
function noiseMark(readings: Reading[], colour: string, x: Place, { isExact }: Curve): Plot.Markish {
  if (isExact || readings.length <= MAX_UNSMOOTHED) return null;
  const style = { stroke: colour, className: 'raw' };
  if (readings.length <= MAX_VERTICES)
    return Plot.line(readings, { x, y: 'value', strokeWidth: 1, strokeOpacity: 0.3, ...style });
  const bins = binsOf(readings, MAX_VERTICES / 2).map((bin) => {
    const [y1, y2] = rangeOf(bin);
    return { x: x(bin[bin.length >> 1]), y1, y2 };
  });
  return Plot.areaY(bins, {
    x: 'x',
    y1: 'y1',
    y2: 'y2',
    fill: colour,
    fillOpacity: 0.14,
    strokeWidth: 0.5,
    strokeOpacity: 0.25,
    ...style,
  });
}

function trendMark(
  readings: Reading[],
  colour: string,
  x: Place,
  { isExact, isLog, isLarge }: Curve,
): Plot.Markish {
  const stroke = { stroke: colour, strokeWidth: isLarge ? 2.2 : 1.7, className: 'trend' };
  if (readings.length === 1) return Plot.dot(readings, { x, y: 'value', fill: colour, r: 2.5 });
  if (readings.length <= MAX_UNSMOOTHED) return Plot.line(readings, { x, y: 'value', ...stroke });

  const vertices = spaced([...readings.keys()], MAX_VERTICES);
  if (isExact)
    return Plot.line(
      vertices.map((i) => readings[i]),
      { x, y: 'value', ...stroke },
    );
  const scaled = isLog ? readings.map(({ step, value }) => ({ step, value: Math.log(value) })) : readings;
  const reach = Math.max(4, Math.round(readings.length / 25));
  const trend = vertices.map((i) => [
    x(readings[i]),
    (isLog ? Math.exp : Number)(smoothedAt(scaled, i, reach)),
  ]);
  return Plot.line(trend, stroke);
}

function heldOutMarks(all: Reading[], run: number, x: Place, { isLarge }: Curve): Plot.Markish {
  const readings = spaced(all, isLarge ? MAX_DOTS : MAX_DOTS / 2);
  const stroke = colourOf(run);
  const title = (reading: Reading) => {
    const { text, detail } = estimateCell(reading) ?? {};
    return `held out, step ${count(reading.step)}: ${text}${detail ? ` (${detail})` : ''}`;
  };
  const bound = (side: number) => (reading: Reading) => reading.interval?.[side];
  return [
    Plot.line(readings, { x, y: 'value', stroke, strokeWidth: 1, strokeDasharray: '3 3' }),
    Plot.ruleX(
      readings.filter(({ interval }) => interval),
      { x, y1: bound(0), y2: bound(1), stroke, strokeWidth: 1.3, className: 'interval' },
    ),
    Plot.dot(readings, {
      ...{ x, y: 'value', title, stroke, strokeWidth: 1.8, fill: 'var(--card)', className: 'held-out' },
      r: isLarge ? 4.2 : 2.8,
      symbol: run ? 'square' : 'circle',
    }),
  ];
}

/** Strips across the chart, each with the means of the readings under it. */
function tooltips({ runs, x, until }: Curve, place: Place): Plot.Markish {
  const stride = x === 'step' ? Math.ceil(until / MAX_TOOLTIPS) : until / MAX_TOOLTIPS;
  const strips = new Map<number, Reading[][]>();
  for (const [run, { training }] of runs.entries()) {
    for (const reading of training) {
      const index = Math.ceil(reading[x] / stride);
      if (!strips.has(index))
        strips.set(
          index,
          runs.map(() => []),
        );
      strips.get(index)?.[run].push(reading);
    }
  }
  const title = ([, sides]: [number, Reading[][]]) =>
    sides
      .flatMap((readings, run) => {
        if (readings.length === 0) return [];
        const [first, last] = [readings[0], readings[readings.length - 1]];
        const steps =
          first === last ? `step ${count(last.step)}` : `steps ${count(first.step)} to ${count(last.step)}`;
        return `${runs.length > 1 ? `${'AB'[run]}, ` : ''}${steps} (${time(last.seconds)}): ${decimal(meanOf(readings))}`;
      })
      .join('\n');
  const shift = x === 'step' ? 0.5 : 0;
  const edge =
    (side: number) =>
    ([index]: [number, unknown]) => {
      const at = Math.min(until, Math.max(0, (index + side) * stride + shift));
      return place({ step: at, seconds: at, value: 0, interval: null });
    };
  return Plot.rect([...strips], {
    x1: edge(-1),
    x2: edge(0),
    title,
    fill: 'transparent',
    className: 'strips',
  });
}

/** At most `count` of them, evenly, with the first and the last. */
function spaced<T>(items: T[], count: number): T[] {
  if (items.length <= count) return items;
  return Array.from({ length: count }, (_, i) => items[Math.round((i * (items.length - 1)) / (count - 1))]);
}

function powersOfTen(min: number, max: number): number[] {
  const [first, last] = [Math.ceil(Math.log10(min)), Math.floor(Math.log10(max))];
  const stride = Math.ceil((last - first + 1) / 5);
  return Array.from(
    { length: Math.floor((last - first) / stride) + 1 },
    (_, i) => 10 ** (first + i * stride),
  );
}

function tickText(value: number, digits: number): string {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size !== 0 && (size < 1e-3 || size >= 1e5)
    ? rounded.toExponential()
    : rounded.toLocaleString('en-US', { maximumSignificantDigits: digits });
}
