// The options of `coppice bench`.
import * as s from '../core/schema.js';
import { KV_DTYPES } from '../engine/numerics.js';
import { threadsSchema } from '../kernels/device.js';
import { NAMED_SHAPES } from './shapes.js';

/** A dtype of weights that are multiplied exactly, or a lower precision of the products. */
export const VARIANTS = ['f32', 'bf16', 'f16', 'bf16-products', 'int8'] as const;

type Reader = (text: string) => unknown;

/** As text, separated by commas, each once. */
export function commaList<T>(item: s.Schema<T>, read: Reader = String): s.Schema<readonly T[], T[]> {
  const fromText = (text: string) => {
    const values = text.split(',').map((part) => read(part.trim()));
    return values.filter((value, i) => values.findIndex((other) => `${other}` === `${value}`) === i);
  };
  return s.annotated(s.list(item), { argument: 'list', fromText });
}

const SHAPES = Object.keys(NAMED_SHAPES).join(', ');
const listed = <T>(values: T[]) => ({ default: values, shown: values.join() });
const size = s.integer(1, 2 ** 20);
const sizes = commaList(size, Number);
const weightShape = s.pipe(
  s.list(size),
  s.check((sides) => sides.length === 2, 'INPUTSxOUTPUTS, such as 576x3072'),
);
const weightShapes = commaList<readonly number[]>(weightShape, (text) => text.split('x').map(Number));
const threadCounts = commaList(threadsSchema, Number);

/** A bare number from 1 up could be meant either way. */
function parseLimit(text: string): number {
  const value = Number(text.replace(/%$/, '').trim() || NaN);
  if (text.endsWith('%')) return value / 100;
  return value < 1 ? value : NaN;
}

const limit = s.numberWhere('a percentage such as 10%, or a fraction below 1 such as 0.1', (n) => n >= 0);

export const CASE_FIELDS = {
  filter: s.option(s.list(s.string), 'only the cases that match; may be repeated', {
    default: [],
    shown: 'all',
    argument: 'regex',
  }),
  shape: s.option(s.string, `of random weights: ${SHAPES}, or as in 135M,layers=4`, { default: '135M' }),
  model: s.option(s.string, 'a hub id or a folder, in place of random weights', { argument: 'id' }),
  revision: s.option(s.string, 'a branch, tag or commit on the hub'),
  dtypes: s.option(commaList(s.oneOf(VARIANTS)), `of ${VARIANTS.join(', ')}`, {
    shown: "each case's usual ones",
  }),
  kvDtypes: s.option(commaList(s.oneOf(KV_DTYPES)), "of attention's cache", listed(['f32'] as const)),
  rows: s.option(sizes, 'of the matrix product', listed([1, 4, 16, 64, 256])),
  matmul: s.option(weightShapes, 'its weights, as INPUTSxOUTPUTS', { shown: "the MLP's first" }),
  batch: s.option(s.integer(1, 4096), 'sequences in attention, and rows in sampling', { default: 64 }),
  context: s.option(sizes, 'positions in attention', listed([288, 2080])),
  shrink: s.option(size, 'divides the losses and the workloads; 1 is their full size', { default: 4 }),
};

export const TARGET_FIELDS = {
  device: s.option(commaList(s.oneOf(['cpu', 'cuda'])), 'of cpu, cuda', listed(['cpu' as const])),
  isa: s.option(commaList(s.string), "instruction sets, or 'all'", { shown: 'the fastest' }),
  threads: s.option(threadCounts, 'default: 1 and all cores; for workloads, all cores'),
};

export const TIMING_FIELDS = {
  rounds: s.option(s.integer(1, 10_000), 'default: 9, and 3 for headLoss and workloads'),
  sampleTime: s.option(s.seconds, 'the least that a kernel runs for in a round', { default: 0.01 }),
  rotate: s.option(s.size, 'of copies of the inputs', { shown: 'twice the last-level cache, at least 128M' }),
};

export const COMPARISON_FIELDS = {
  kernel: s.option(s.string, 'check your kernels, and time them beside ours', { argument: 'module' }),
  baseline: s.option(s.string, 'exit 1 if a case has regressed since these saved results', {
    argument: 'file',
  }),
  maxRegression: s.option(limit, 'as 10% or 0.1', { default: 0.1, shown: '10%', fromText: parseLimit }),
};

export type BenchOptions = s.OutputOf<
  typeof CASE_FIELDS & typeof TARGET_FIELDS & typeof TIMING_FIELDS & typeof COMPARISON_FIELDS
>;
