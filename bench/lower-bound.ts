// The least time for a workload, at the ceilings measured just before and just after it.
import type { Target } from '../lib/bench/case.js';
import {
  CEILINGS,
  type CeilingOpeners,
  leastTime,
  PEAKS,
  prepareCeilings,
  type Rates,
} from '../lib/bench/ceilings.js';
import { summarize, timed } from '../lib/bench/harness.js';
import { defaultRotationBytes } from '../lib/bench/machine.js';
import type { ModelShape } from '../lib/bench/shapes.js';
import { rolloutPhases } from '../lib/bench/workloads/cost.js';
import type { Sizes } from '../lib/bench/workloads/workload.js';
import type { Numerics } from '../lib/engine/numerics.js';
import { cpuInfo } from '../lib/kernels/device.js';
import type { Sample } from './systems/coppice.js';

const SAMPLE_MS = 100;

const VARIANT_OF = { exact: 'bf16', bf16: 'bf16-products', int8: 'int8' } as const;

let ceilings: CeilingOpeners | undefined;

export async function withCeilings<T>(
  threads: number,
  work: () => Promise<T>,
): Promise<{ result: T; rates: Rates }> {
  const target: Target = { device: 'cpu', instructionSet: cpuInfo().instructionSet, threads };
  const trials = CEILINGS.map((name) => {
    ceilings ??= prepareCeilings(defaultRotationBytes());
    return { name, ...ceilings[name](target), rates: [] as number[] };
  });
  const sample = async () => {
    for (const { amount, run, rates } of trials) {
      for (const end = performance.now() + SAMPLE_MS; performance.now() < end; )
        rates.push(amount / (await timed(() => run(1))).seconds);
    }
  };
  await sample();
  const result = await work();
  await sample();
  return {
    result,
    rates: Object.fromEntries(trials.map(({ name, rates }) => [name, summarize(rates).median])),
  };
}

/**
 * `seconds` are with a row for every sample in every step, and `computedSeconds` with one row for the samples that
 * have not diverged, which is what Coppice computes. `samples` are prompt by prompt.
 */
export function lowerBound(
  shape: ModelShape,
  sizes: Sizes,
  { precision, kvDtype }: Numerics,
  samples: Sample[],
  rates: Rates,
) {
  const phases = rolloutPhases(shape, sizes, VARIANT_OF[precision], kvDtype);
  // Each sample's row is named by the first sample that has the same prompt and tokens so far.
  let rows = samples.map((_, i) => i - (i % sizes.n));
  const computed = phases.map((phase, step) => {
    if (step === 0) return phase;
    const keys = rows.map((row, i) => `${row}:${samples[i].tokens[step - 1]}`);
    rows = keys.map((key) => keys.indexOf(key));
    const share = new Set(rows).size / samples.length;
    return { ...phase, ...Object.fromEntries(PEAKS.map((peak) => [peak, (phase[peak] ?? 0) * share])) };
  });
  return {
    rates,
    seconds: leastTime(phases, rates).seconds,
    computedSeconds: leastTime(computed, rates).seconds,
  };
}
