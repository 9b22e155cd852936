// Top-p sampling beside its lower bound, one max-and-exp pass over the same logits: npx jiti bench/sampling.ts --help
import { column, interleave, measurementTable, ratioColumn, timed } from '../lib/bench/harness.js';
import { normals, toMatrix } from '../lib/bench/inputs.js';
import { logprobsProblem, sampleProblem } from '../lib/bench/kernels/sampling.js';
import { verifyOutput } from '../lib/bench/verify.js';
import { count, parseFlags, print, rounds, threads } from './script.js';

const options = parseFlags({ rounds: rounds(101), rows: count('of logits', 64), threads });
/** Of the logits. */
const DEVIATIONS = { flat: 1, broad: 3, peaked: 6 };

const tables: string[] = [];
for (const cols of [49_152, 151_936]) {
  for (const [kind, deviation] of Object.entries(DEVIATIONS)) {
    const logits = toMatrix(normals(options.rows * cols, deviation), cols);
    const problems = { 'max and exp': logprobsProblem(logits), 'top-p': sampleProblem(logits) };
    const candidates = Object.entries(problems).map(([name, { input, ours, expect }]) => {
      const call = () => ours(input as never, options.threads);
      return { name, warmUp: () => verifyOutput(call(), expect), run: () => timed(call) };
    });
    const measurements = await interleave(candidates, options.rounds);
    const columns = {
      'µs a row': column((run) => (1e6 * run.seconds) / options.rows),
      ratio: ratioColumn(measurements[0]),
    };
    tables.push(measurementTable(`${cols} logits, ${kind}`, measurements, columns));
  }
}
print(...tables);
