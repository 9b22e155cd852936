// Top-p sampling beside its floor, one max-and-exp pass over the same logits: npx jiti bench/sampling.ts

import { topPReferences, verifyDraws } from '../lib/bench/kernels/softmax-reference.js';
import { normals } from '../lib/bench/random.js';
import { sample, tokenLogprobs } from '../lib/index.js';
import { cpuInfo } from '../lib/kernels/cpu.js';
import { describeMachine, formatSummary, formatTable, interleave, timed } from './measure.js';

const ROWS = 64;
const TOP_P = 0.95;
const ROUNDS = 101;
/** The standard deviation of the logits. */
const SHAPES = { flat: 1, broad: 3, peaked: 6 };

const rows: string[][] = [];
for (const cols of [49_152, 151_936]) {
  for (const [shape, deviation] of Object.entries(SHAPES)) {
    const logits = { data: normals(ROWS * cols, deviation), rows: ROWS, cols };
    const references = topPReferences(logits, TOP_P);
    verifyDraws(references, sample(logits, { topP: TOP_P, seed: 0 }));
    const { kept } = references[0];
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
