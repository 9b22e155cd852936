// What an environment takes and gives, as plain data.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';

/** Discrete observations are held in float32, whose whole numbers end here. */
const MAX_CHOICES = 2 ** 24;

/** One whole number from 0 to n - 1; with a list, one for each entry. */
export interface DiscreteSpace {
  type: 'discrete';
  n: number | readonly number[];
}

/** Real numbers. The bounds, one for all or one for each, inform the policy and are not enforced. */
export interface BoxSpace {
  type: 'box';
  shape: readonly number[];
  low?: number | readonly number[];
  high?: number | readonly number[];
}

export type Space = DiscreteSpace | BoxSpace;

/** Spaces and sizes are those of one agent. */
export interface VectorSpec {
  observationSpace: Space;
  actionSpace: Space;
  observationSize: number;
  actionSize: number;
  rewardSize: number;
  agents: number;
  /** The step that is truncated. Null for no limit. */
  maxSteps: number | null;
}

export function sizeOf(space: Space): number {
  if (space.type === 'box') return space.shape.reduce((size, length) => size * length, 1);
  return typeof space.n === 'number' ? 1 : space.n.length;
}

function sizes(name: string, value: unknown, max: number): number[] {
  if (!Array.isArray(value) || value.length === 0) throw invalid(name, 'a list of positive integers', value);
  return Array.from(value, (size, i) => check.integer(`${name}[${i}]`, size, 1, max));
}

function bound(name: string, value: unknown, size: number): number | number[] {
  const isNumber = (entry: unknown): entry is number => typeof entry === 'number' && !Number.isNaN(entry);
  if (isNumber(value)) return value;
  const list = check.isList(value) && value.length === size ? Array.from(value) : [];
  if (list.length === size && list.every(isNumber)) return list;
  throw invalid(name, `a number, or a list of ${size}`, value);
}

/** A checked copy. */
export function checkSpace(name: string, space: Space): Space {
  if (typeof space !== 'object' || space === null) {
    throw invalid(name, "{ type: 'discrete', n } or { type: 'box', shape }", space);
  }
  check.oneOf(`${name}.type`, space.type, ['discrete', 'box']);
  if (space.type === 'discrete') {
    const { n } = check.options(name, space, ['type', 'n']);
    const list = Array.isArray(n) ? sizes(`${name}.n`, n, MAX_CHOICES) : undefined;
    return { type: 'discrete', n: list ?? check.integer(`${name}.n`, n, 1, MAX_CHOICES) };
  }
  const { low = -Infinity, high = Infinity } = check.options(name, space, ['type', 'shape', 'low', 'high']);
  const shape = sizes(`${name}.shape`, space.shape, check.INT32_MAX);
  const size = sizeOf({ type: 'box', shape });
  return {
    type: 'box',
    shape,
    low: bound(`${name}.low`, low, size),
    high: bound(`${name}.high`, high, size),
  };
}
