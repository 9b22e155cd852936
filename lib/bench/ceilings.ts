// What the machine can do at most, and the least time that leaves for a case.

import { nativeFunction } from '../core/addon.js';
import { sumBy } from '../core/lists.js';
import type { CpuChoice } from '../kernels/device.js';
import { type Phase, repeat, type Target, type Trial } from './case.js';
import { verifyNumber } from './verify.js';

const MIB = 2 ** 20;
const CACHE_LINE_BYTES = 64;

export const CEILINGS = ['flops', 'int8Ops', 'bytes'] as const;
export type Ceiling = (typeof CEILINGS)[number];
/** Each per second. One that no phase needs may be missing. */
export type Rates = Partial<Record<Ceiling, number>>;

/** `amount` is what one call does. */
export type CeilingOpeners = Record<Ceiling, (target: Target) => Trial & { amount: number }>;

const runPeak = nativeFunction<CpuChoice & { int8: boolean }, number>('runPeak');
const fillMemory = nativeFunction<{ data: Float32Array }>('fillMemory');
const readMemory = nativeFunction<CpuChoice & { data: Float32Array }, number>('readMemory');

export function prepareCeilings(rotationBytes: number): CeilingOpeners {
  const bytes = Math.ceil(rotationBytes / MIB) * MIB;
  const data = new Float32Array((bytes + CACHE_LINE_BYTES) / 4);
  fillMemory({ data });
  const peak = (int8: boolean) => (target: Target) => {
    const call = () => runPeak({ ...target, int8 });
    return { amount: call(), run: repeat(call), verify() {} };
  };
  const memory = (target: Target) => {
    const call = () => readMemory({ ...target, data });
    const verify = () => verifyNumber('the sum of the ones in memory', call(), bytes / 4);
    return { amount: bytes, run: repeat(call), verify };
  };
  return { flops: peak(false), int8Ops: peak(true), bytes: memory };
}

export function totalWork(phases: readonly Phase[], ceiling: Ceiling): number {
  return sumBy(phases, (phase) => phase[ceiling] ?? 0);
}

/** The roofline's time, and the ceiling that accounts for most of it. */
export function leastTime(phases: readonly Phase[], rates: Rates): { seconds: number; bound: Ceiling } {
  const spent = { flops: 0, int8Ops: 0, bytes: 0 };
  for (const phase of phases) {
    const [flops, int8Ops, bytes] = CEILINGS.map((key) =>
      phase[key] ? phase[key] / (rates[key] ?? NaN) : 0,
    );
    if (bytes > flops + int8Ops) spent.bytes += bytes;
    else {
      spent.flops += flops;
      spent.int8Ops += int8Ops;
    }
  }
  const bound = CEILINGS.reduce((most, key) => (spent[key] > spent[most] ? key : most));
  return { seconds: spent.flops + spent.int8Ops + spent.bytes, bound };
}
