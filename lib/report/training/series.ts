// A training run's metrics, each as its own series of points.
import { studentQuantile } from '../../advantages/math/statistics.js';
import type { MetricsLine } from '../../data/metrics/log.js';
import type { Interval } from '../cells.js';

/** It has an interval where its line has NAME_stderr: Student's, where that has NAME_tasks too. */
export interface Point extends Interval {
  step: number;
  seconds: number;
}

const NORMAL_QUANTILE = 1.959964;
const ROUNDING_OF_ZERO = 1e-6;
const DETAIL = /_(stderr|tasks)$/;

/** Charts and tables follow this order, and then that of the file. */
export const TOPICS = new Map<string, [title: string, unit?: string]>([
  ['reward', ['Reward']],
  ['loss', ['Loss']],
  ['entropy', ['Entropy', 'nats a token']],
  ['length', ['Length', 'tokens a sample']],
  ['kl', ['KL', 'from the reference, nats a token']],
  ['clip_fraction', ['Clip fraction', 'share of tokens']],
  ['gradient_norm', ['Gradient norm', 'before clipping']],
  ['learning_rate', ['Learning rate']],
  ['tokens_per_second', ['Tokens per second', 'trained on']],
  ['seconds_per_step', ['Seconds per step', 'with evaluations']],
]);

export const isHeldOut = (name: string): boolean => name.startsWith('eval/');

/** A metric's topic, which training and held-out evaluation share. */
export const stripPrefix = (name: string): string => name.replace(/^(train|eval)\//, '');

export function topicRank(name: string): number {
  const rank = [...TOPICS.keys()].indexOf(stripPrefix(name));
  return rank < 0 ? TOPICS.size : rank;
}

export function inTopicOrder(names: Iterable<string>): string[] {
  return [...new Set(names)].sort((a, b) => topicRank(a) - topicRank(b));
}

export function toSeries(lines: readonly MetricsLine[]): Map<string, Point[]> {
  const series = new Map<string, Point[]>();
  let previous = { step: 0, seconds: 0 };
  for (const { step, seconds, ...logged } of lines) {
    const values = {
      ...deriveSpeeds(step - previous.step, seconds - previous.seconds, logged['train/tokens']),
      ...logged,
    };
    for (const [name, value] of Object.entries(values)) {
      if (DETAIL.test(name) && Object.hasOwn(values, name.replace(DETAIL, ''))) continue;
      const tasks = values[`${name}_tasks`];
      const reach = (tasks > 1 ? studentQuantile(tasks - 1) : NORMAL_QUANTILE) * values[`${name}_stderr`];
      const points = series.get(name) ?? [];
      points.push({ step, seconds, value, interval: reach > 0 ? [value - reach, value + reach] : null });
      series.set(name, points);
    }
    previous = { step, seconds };
  }
  // With one update on fresh samples and centred advantages, the loss is 0, and its rounding would look like a curve.
  const losses = series.get('train/loss') ?? [];
  if (losses.every(({ value }) => Math.abs(value) < ROUNDING_OF_ZERO))
    for (const loss of losses) loss.value = 0;
  return series;
}

function deriveSpeeds(steps: number, seconds: number, tokens: number | undefined): Record<string, number> {
  if (steps === 0 || seconds <= 0) return {};
  return {
    'train/seconds_per_step': seconds / steps,
    ...(steps === 1 && tokens !== undefined && { 'train/tokens_per_second': tokens / seconds }),
  };
}

export function meanValue(points: readonly { value: number }[]): number {
  // About the first, so that a constant has exactly its own value for a mean.
  const [{ value: origin }] = points;
  return origin + points.reduce((sum, { value }) => sum + (value - origin), 0) / points.length;
}

export function valueRange(points: readonly { value: number }[]): [min: number, max: number] {
  let [min, max] = [Infinity, -Infinity];
  for (const { value } of points) [min, max] = [Math.min(min, value), Math.max(max, value)];
  return [min, max];
}

/** At most `count` runs of neighbours, as equal in length as they can be. */
export function splitEvenly<T>(items: readonly T[], count: number): T[][] {
  const length = Math.min(count, items.length);
  const edge = (i: number) => Math.floor((i * items.length) / length);
  return Array.from({ length }, (_, i) => items.slice(edge(i), edge(i + 1)));
}

/**
 * The value at `points[index]` of a line fitted to the `reach` points on either side, the nearer ones weighing
 * more. Unlike a moving average it does not lag, nor flatten a rise at either end.
 */
export function smoothedAt(points: Pick<Point, 'step' | 'value'>[], index: number, reach: number): number {
  const first = Math.max(0, index - reach);
  const near = points.slice(first, index + reach + 1);
  let [w, wx, wy, wxx, wxy] = [0, 0, 0, 0, 0];
  for (const [i, { step, value }] of near.entries()) {
    const weight = 1 - Math.abs(first + i - index) / (reach + 1);
    const x = step - points[index].step;
    w += weight;
    wx += weight * x;
    wy += weight * value;
    wxx += weight * x * x;
    wxy += weight * x * value;
  }
  const fitted = near.length > 1 ? (wy * wxx - wx * wxy) / (w * wxx - wx * wx) : wy;
  const [min, max] = valueRange(near);
  return Math.min(max, Math.max(min, fitted));
}
