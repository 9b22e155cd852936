// Readers of what callers give. Each copies first and checks the copy: shared memory can change under us.

import { isList } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { checkOffsets, isArrayOf, typedArray } from '../kernels/arrays.js';
import { FLOAT32_MAX } from '../kernels/sampling-options.js';
import { NONE, type Parts } from './blocks/shape.js';
import { Tracker } from './blocks/tracker.js';
import { ROOT } from './blocks/tree-value.js';
import { Groups } from './math/groups.js';
import { Sequences } from './math/sequences.js';
import type { Vector } from './math/vector.js';

export type Floats = Float32Array | Float64Array;
/** Any typed array. Node's own name for that would need its types in every project that uses ours. */
export type Numbers = ArrayBufferView & (ArrayLike<number> | ArrayLike<bigint>);
/** Any values, in any order: entries with equal labels belong together. */
export type Labels = Int32Array | readonly string[];

export interface Packed {
  /** One more entry than there are sequences. */
  offsets: Int32Array;
  /** Nonzero at the tokens that count. Default: all. */
  mask?: Uint8Array;
}

export interface Layout {
  /** Undefined if no input is a list. */
  rows?: number;
}

export interface TokenLayout extends Layout {
  sequences: Sequences;
}

export type Reader<In, Out, L = Layout> = ((name: string, value: In, layout: L) => Out) & {
  /** Of an input that samples can supply: see inputs.ts. */
  source?: object;
};

export function optional<In, Out, L>(read: Reader<In, Out, L>): Reader<In | undefined, Out | undefined, L> {
  return (name, value, layout) => (value === undefined ? undefined : read(name, value, layout));
}

const sized = (type: string, length: number | undefined) =>
  length === undefined ? type : `${type}(${length})`;

export function copyFloats(name: string, value: Floats, length: number | undefined): Vector {
  const isFloats = isArrayOf(value, Float32Array) || isArrayOf(value, Float64Array);
  if (isFloats && value.length === length) return new Float64Array(value);
  throw invalid(name, `a ${sized('Float32Array', length)} or a ${sized('Float64Array', length)}`, value);
}

interface Range {
  min?: number;
  max?: number;
  /** Whether NaN may stand for a missing value. */
  absent?: boolean;
}

/** Finite means finite in float32, which is what trainers compute in. */
function checked(name: string, values: Vector, range: Range, mask?: Uint8Array): Vector {
  const { min = -Infinity, max = Infinity, absent = false } = range;
  const [low, high] = [Math.max(min, -FLOAT32_MAX), Math.min(max, FLOAT32_MAX)];
  for (let i = 0, { length } = values; i < length; i++) {
    const value = values[i];
    if (mask !== undefined && mask[i] === 0) values[i] = NaN;
    else if (value >= low && value <= high) continue;
    else if (!Number.isFinite(Math.fround(value))) {
      if (absent && Number.isNaN(value)) continue;
      throw invalid(`${name}[${i}]`, `a finite float32 value${absent ? ' or NaN' : ''}`, value, 'NON_FINITE');
    } else if (value < min || value > max) s.parse(`${name}[${i}]`, s.number(min, max), value);
  }
  return values;
}

function floats(range: Range): Reader<Floats, Vector> {
  return (name, value, { rows }) => checked(name, copyFloats(name, value, rows), range);
}

export function numbers(range: Range): Reader<Numbers, Vector> {
  return (name, value, { rows }) => {
    if (!ArrayBuffer.isView(value) || !isList(value) || value.length !== rows)
      throw invalid(name, rows === undefined ? 'a typed array' : `a typed array of length ${rows}`, value);
    const list = value as Floats;
    const copy = typeof value[0] === 'bigint' ? Float64Array.from(list, Number) : new Float64Array(list);
    return checked(name, copy, range);
  };
}

/** NaN marks a row that could not be scored. */
export const scores = floats({ absent: true });
export const unitScores = floats({ absent: true, min: 0, max: 1 });
export const finite = floats({});
export const counts = numbers({ min: 0 });

export const flags: Reader<Uint8Array, Uint8Array> = (name, value, { rows = 0 }) =>
  new Uint8Array(typedArray(name, value, Uint8Array, rows));

export const integers: Reader<Int32Array, Int32Array> = (name, value, { rows = 0 }) =>
  new Int32Array(typedArray(name, value, Int32Array, rows));

/** Groups that can be known again in a later step, by the label of each. */
export function labelled(name: string, value: Labels, { rows }: Layout) {
  if (isArrayOf(value, Int32Array) && value.length === rows) {
    const labels = new Int32Array(value);
    const groups = Groups.of(labels);
    return { groups, keys: Array.from(groups.gather(labels)) };
  }
  if (Array.isArray(value) && value.length === rows) {
    const numbered = new Map<string, number>();
    const ids = new Int32Array(value.length).map((_, row) => {
      const label = value[row];
      if (!numbered.has(label)) numbered.set(s.parse(`${name}[${row}]`, s.string, label), numbered.size);
      return numbered.get(label) as number;
    });
    return { groups: new Groups(ids, numbered.size), keys: [...numbered.keys()] };
  }
  throw invalid(name, `an ${sized('Int32Array', rows)} or as many strings`, value);
}

export const labels: Reader<Labels, Groups> = (name, value, layout) =>
  isArrayOf(value, Int32Array) && value.length === layout.rows
    ? Groups.of(new Int32Array(value))
    : labelled(name, value, layout).groups;

/** A negative label or an empty string marks a row without an answer. */
export const answerLabels: Reader<Labels, Int32Array> = (name, value, layout) => {
  const { groups, keys } = labelled(name, value, layout);
  const isMissing = keys.map((key) => (typeof key === 'number' ? key < 0 : key === ''));
  return groups.ids.map((id) => (isMissing[id] ? NONE : id));
};

export const namedScores: Reader<Readonly<Record<string, Floats>>, Parts> = (name, value, layout) => {
  const entries = s.isObject(value) ? Object.entries(value) : [];
  if (entries.length === 0) throw invalid(name, 'an object with at least one array of scores', value);
  const wrong = entries.find(([, values]) => values?.length !== layout.rows);
  if (wrong) scores(`${name}.${wrong[0]}`, wrong[1], layout); // Throws, before the others are copied.
  return new Map(entries.map(([part, values]) => [part, scores(`${name}.${part}`, values, layout)]));
};

export const nodeParents: Reader<Int32Array, Int32Array> = (name, value, layout) => {
  const copy = integers(name, value, layout);
  const at = copy.findIndex((parent, node) => parent < ROOT || parent >= node);
  if (at >= 0) throw invalid(`${name}[${at}]`, 'the index of an earlier node, or -1', copy[at]);
  return copy;
};

/** The one input that is not copied: the call updates it. */
export const givenTracker: Reader<Tracker, Tracker> = (name, value) => {
  if (value instanceof Tracker) return value;
  throw invalid(name, 'a tracker, from advantages.blocks.tracker()', value);
};

export function readPacked({ offsets, mask }: Packed): TokenLayout {
  const copy = checkOffsets(offsets);
  const rows = copy.length - 1;
  if (mask !== undefined) typedArray('mask', mask, Uint8Array, copy[rows]);
  return { rows, sequences: new Sequences(copy, mask) };
}

/** Any reader of rows, applied to tokens. */
export function perToken<In, Out>(read: Reader<In, Out>): Reader<In, Out, TokenLayout> {
  return (name, value, { sequences }) => read(name, value, { rows: sequences.size });
}

/** Masked tokens may hold anything, and come out absent. */
export const tokenValues: Reader<Floats, Vector, TokenLayout> = (name, value, { sequences }) =>
  checked(name, copyFloats(name, value, sequences.size), {}, sequences.mask);

/** One NaN among a sequence's unmasked rewards leaves the whole sequence unscored. */
export const tokenRewards: Reader<Floats, Vector, TokenLayout> = (name, value, layout) => {
  const rewards = copyFloats(name, value, layout.sequences.size);
  const { offsets, count, mask } = layout.sequences;
  const hasGaps = rewards.includes(NaN);
  checked(name, rewards, { absent: true }, mask);
  for (let row = 0; hasGaps && row < count; row++) {
    let t = offsets[row];
    while (t < offsets[row + 1] && !(mask[t] && Number.isNaN(rewards[t]))) t++;
    if (t < offsets[row + 1]) rewards.fill(NaN, offsets[row], offsets[row + 1]);
  }
  return rewards;
};
