// The least time for a workload, at the ceilings measured just before and just after it.
import { CEILINGS, leastTime, openCeilings, type Rates } from '../lib/bench/ceilings.js';
import { defaultRotationBytes } from '../lib/bench/machine.js';
import type { ModelShape } from '../lib/bench/shapes.js';
import { rolloutPhases } from '../lib/bench/workloads/cost.js';
import type { Sizes } from '../lib/bench/workloads/workload.js';
import { chooseCpu } from '../lib/kernels/cpu.js';
import { summarize, timed } from './measure.js';
import type { Precision } from './systems/coppice.js';
import type { Sample } from './systems/system.js';

const SAMPLE_SECONDS = 0.1;

export interface Floor {
  rates: Rates;
  /** With a row for every sample in every step. */
  seconds: number;
  /** With one row for the samples that have not diverged, which is what Coppice computes. */
  computedSeconds: number;
}

let ceilings: ReturnType<typeof openCeilings> | undefined;

async function sampleCeilings(threads: number): Promise<number[][]> {
  ceilings ??= openCeilings(defaultRotationBytes());
  const target = { device: 'cpu', ...chooseCpu(threads), threads } as const;
  const samples: number[][] = [];
  for (const name of CEILINGS) {
    const trial = ceilings[name];
    const amount = trial.amount(target);
    const rates: number[] = [];
    for (const end = performance.now() + 1000 * SAMPLE_SECONDS; performance.now() < end; )
      rates.push(amount / (await timed(() => trial.run(target, 1))).seconds);
    samples.push(rates);
  }
  return samples;
}

export async function withCeilings<T>(threads: number, work: () => Promise<T>) {
  const before = await sampleCeilings(threads);
  const result = await work();
  const after = await sampleCeilings(threads);
  const rates = CEILINGS.map((name, i) => [name, summarize([...before[i], ...after[i]]).median]);
  return { result, rates: Object.fromEntries(rates) as Rates };
}

/** `samples` are prompt by prompt. */
export function floorOf(
  shape: ModelShape,
  sizes: Sizes,
  precision: Precision,
  samples: Sample[],
  rates: Rates,
): Floor {
  const phases = rolloutPhases(shape, sizes, precision === 'int8' ? 'int8' : 'bf16');
  const computed = phases.map((phase, step) => {
    if (step === 0) return phase;
    const rows = new Set(
      samples.map(({ tokens }, i) => `${Math.floor(i / sizes.n)}:${tokens.slice(0, step)}`),
    );
    const share = rows.size / samples.length;
    return { ...phase, flops: (phase.flops ?? 0) * share, int8Ops: (phase.int8Ops ?? 0) * share };
  });
  return {
    rates,
    seconds: leastTime(phases, rates).seconds,
    computedSeconds: leastTime(computed, rates).seconds,
  };
}
