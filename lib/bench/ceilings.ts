// What the machine can do at most, and the least time that leaves for a case.

import { nativeFunction } from '../core/addon.js';
import { sumBy } from '../core/lists.js';
import type { Precision } from '../engine/numerics.js';
import type { CpuChoice } from '../kernels/device.js';
import { type Phase, repeat, type Target, type Trial } from './case.js';
import { verifyNumber } from './verify.js';

const MIB = 2 ** 20;
const CACHE_LINE_BYTES = 64;

/** The ceilings of arithmetic. */
export const PEAKS = ['flops', 'bf16Ops', 'int8Ops'] as const;
export const CEILINGS = [...PEAKS, 'bytes'] as const;
export type Ceiling = (typeof CEILINGS)[number];
/** Each per second. One that no phase needs may be missing. */
export type Rates = Partial<Record<Ceiling, number>>;

/** `amount` is what one call does. */
export type CeilingOpeners = Record<Ceiling, (target: Target) => Trial & { amount: number }>;

const runPeak = nativeFunction<CpuChoice & { precision: Precision }, number>('runPeak');
const fillMemory = nativeFunction<{ data: Float32Array }>('fillMemory');
const readMemory = nativeFunction<CpuChoice & { data: Float32Array }, number>('readMemory');

export function prepareCeilings(rotationBytes: number): CeilingOpeners {
  const bytes = Math.ceil(rotationBytes / MIB) * MIB;
  const data = new Float32Array((bytes + CACHE_LINE_BYTES) / 4);
  fillMemory({ data });
  const peak = (precision: Precision) => (target: Target) => {
    const call = () => runPeak({ ...target, precision });
    return { amount: call(), run: repeat(call), verify() {} };
  };
  const memory = (target: Target) => {
    const call = () => readMemory({ ...target, data });
    const verify = () => verifyNumber('the sum of the ones in memory', call(), bytes / 4);
    return { amount: bytes, run: repeat(call), verify };
  };
  return { flops: peak('exact'), bf16Ops: peak('bf16'), int8Ops: peak('int8'), bytes: memory };
}

export function totalWork(phases: readonly Phase[], ceiling: Ceiling): number {
  return sumBy(phases, (phase) => phase[ceiling] ?? 0);
}

/** The roofline's time, and the ceiling that accounts for most of it. */
export function leastTime(phases: readonly Phase[], rates: Rates): { seconds: number; bound: Ceiling } {
  const spent = { flops: 0, bf16Ops: 0, int8Ops: 0, bytes: 0 };
  for (const phase of phases) {
    const seconds = (key: Ceiling) => (phase[key] ? phase[key] / (rates[key] ?? NaN) : 0);
    const limits = seconds('bytes') > sumBy(PEAKS, seconds) ? (['bytes'] as const) : PEAKS;
    for (const key of limits) spent[key] += seconds(key);
  }
  const bound = CEILINGS.reduce((most, key) => (spent[key] > spent[most] ? key : most));
  return { seconds: sumBy(CEILINGS, (key) => spent[key]), bound };
}
