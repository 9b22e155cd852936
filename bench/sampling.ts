// Top-p sampling beside its floor, one max-and-exp pass over the same logits: npx jiti bench/sampling.ts
import { type Matrix, sample, tokenLogprobs } from '../lib/index.js';
import { cpuInfo } from '../lib/kernels/cpu.js';
import { describeMachine, formatSummary, formatTable, interleave, timed } from './measure.js';
import { normals } from './random.js';

const ROWS = 64;
const TOP_P = 0.95;
const ROUNDS = 101;
/** The standard deviation of the logits. */
const SHAPES = { flat: 1, broad: 3, peaked: 6 };

/** Checks the first row against a float64 sort, and returns how many tokens top-p keeps there. */
function verify(logits: Matrix): number {
  const { tokens, samplingLogprobs } = sample(logits, { topP: TOP_P, seed: 0 });
  const weights = Float64Array.from(logits.data.subarray(0, logits.cols), Math.exp);
  const sorted = weights.toSorted().reverse();
  const target = TOP_P * sorted.reduce((sum, weight) => sum + weight);
  let kept = 0;
  let count = 0;
  while (kept < target) kept += sorted[count++];
  const error = Math.abs(samplingLogprobs[0] - Math.log(weights[tokens[0]] / kept));
  if (!(error < 1e-5 && weights[tokens[0]] >= sorted[count - 1])) throw new Error(`off by ${error}`);
  return count;
}

const rows: string[][] = [];
for (const cols of [49_152, 151_936]) {
  for (const [shape, deviation] of Object.entries(SHAPES)) {
    const logits = { data: normals(ROWS * cols, deviation), rows: ROWS, cols };
    const kept = verify(logits);
    const tokens = new Int32Array(ROWS);
    const [floor, topP] = await interleave(
      {
        floor: async () => (await timed(() => tokenLogprobs(logits, tokens))).seconds,
        topP: async () => (await timed(() => sample(logits, { topP: TOP_P }))).seconds,
      },
      ROUNDS,
    );
    const perRow = [floor, topP].map(({ seconds }) => formatSummary(seconds, 1e6 / ROWS, 1));
    rows.push([`${cols}, ${shape}`, `${kept}`, ...perRow, formatSummary(topP.ratio)]);
  }
}
const { instructionSet, threads } = cpuInfo();
console.log(
  `${describeMachine()}\n${instructionSet}, ${threads} threads; median (range) of ${ROUNDS} rounds\n`,
);
console.log(
  formatTable(['logits', 'tokens kept', 'max and exp, µs a row', 'top-p, µs a row', 'ratio'], rows),
);
