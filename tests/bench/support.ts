import type { BenchOptions } from '../../lib/bench/options.js';
import { runBench } from '../../lib/bench/run.js';

export const SHAPE = '135M,hidden=70,mlp=37,layers=2,heads=4,kvHeads=2,headDim=10,vocab=307';

/** Odd sizes, and each case in a moment. */
export const TINY: BenchOptions = {
  ...{ shape: SHAPE, rows: [1, 7], batch: 5, context: [53], kvDtypes: ['f32'], shrink: 15, filter: [] },
  ...{ device: ['cpu'], threads: [2], rounds: 1, sampleTime: 0.001, rotate: 2 ** 15, maxRegression: 0.1 },
};

/** On a clock by which everything takes a second. */
export function bench(options: Partial<BenchOptions> = {}) {
  let time = 0;
  return runBench({ ...TINY, ...options }, { now: () => ++time * 1000 });
}
