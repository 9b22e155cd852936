import type { Workload } from '../../lib/bench/workloads/workload.js';
import { type Child, startTypeScript } from './child.js';
import type { Memory } from './coppice-child.js';
import type { Outcome, Sample, System } from './system.js';

export type Precision = 'exact' | 'int8';

export const COPPICE = {
  exact: { name: 'Coppice', tolerance: 0 }, // what it samples and what it scores have the same bits
  int8: { name: 'Coppice int8', tolerance: 0.5 },
};
export const ONE_THREAD = 'Coppice, one thread';

export class Coppice implements System {
  readonly name: string;
  readonly tolerance: number;
  /** After the latest run. */
  memory: Memory = { peakBytes: 0, weightBytes: 0, cacheBytesUsed: 0 };
  private readonly child: Child;

  constructor(
    folder: string,
    readonly threads: number,
    readonly precision: Precision = 'exact',
    name = COPPICE[precision].name,
  ) {
    this.name = name;
    this.tolerance = COPPICE[precision].tolerance;
    const args = [folder, String(threads), precision];
    this.child = startTypeScript(new URL('coppice-child.ts', import.meta.url), args);
  }

  async run(workload: Workload): Promise<Outcome> {
    const { memory, ...outcome } = await this.child.ask<Outcome & { memory: Memory }>({ run: workload });
    this.memory = memory;
    return outcome;
  }

  /** Rescores samples of `prompt`, and returns the mean distance of their logprobs from its own. */
  async verify(prompt: number[], samples: Sample[], tolerance: number): Promise<number> {
    const completions = samples.map(({ tokens }) => tokens);
    const expected = await this.child.ask<number[][]>({ score: { prompt, completions } });
    const gaps = samples.flatMap(({ logprobs }, i) =>
      logprobs.flatMap((logprob, t) => (logprob === null ? [] : [Math.abs(logprob - expected[i][t])])),
    );
    const gap = gaps.reduce((sum, each) => sum + each, 0) / gaps.length;
    if (!(gap <= tolerance))
      throw new Error(`logprobs differ from those of ${this.name} by ${gap} on average`);
    return gap;
  }

  close(): Promise<void> {
    return this.child.close();
  }
}
