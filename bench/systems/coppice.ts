// What a system that samples looks like, and Coppice as one, which also checks the others' logprobs.
import type { Named, Timing } from '../../lib/bench/harness.js';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import { packagePath } from '../../lib/core/package.js';
import * as s from '../../lib/core/schema.js';
import { type Child, startTypeScript } from './child.js';
import type { CoppiceOutcome, Precision } from './coppice-child.js';

/** A logprob is over the whole vocabulary, and null where the system reports none. */
export type Sample = { tokens: number[]; logprobs: (number | null)[] };

/** The time includes the prefill, and not the loading of the model. */
export interface Outcome extends Timing {
  /** Prompt by prompt. Null from a system that only runs the forward passes. */
  samples: Sample[] | null;
}

export interface System extends Named {
  /** How far its logprobs may lie from the exact ones on average, given its precision. */
  tolerance: number;
  /** Starts from an empty KV cache. */
  run(workload: Workload): Promise<Outcome>;
  close?(): Promise<void>;
}

export const COPPICE = {
  exact: { name: 'Coppice', tolerance: 0 }, // what it samples and what it scores have the same bits
  int8: { name: 'Coppice int8', tolerance: 0.5 },
};
export const ONE_THREAD = 'Coppice, one thread';
export const THIS_CHECKOUT = packagePath('.');

export const against = s.option(s.string, 'another built checkout, which must give the same bits', {
  argument: 'folder',
});

interface Settings {
  model: string;
  threads: number;
  precision?: Precision;
  name?: string;
  checkout?: string;
}

export class Coppice implements System {
  readonly name: string;
  readonly tolerance: number;
  readonly threads: number;
  readonly precision: Precision;
  private readonly child: Child;

  constructor({ model, threads, precision = 'exact', name, checkout = THIS_CHECKOUT }: Settings) {
    this.name = name ?? COPPICE[precision].name;
    this.tolerance = COPPICE[precision].tolerance;
    this.threads = threads;
    this.precision = precision;
    this.child = startTypeScript('coppice-child.ts', [checkout, model, `${threads}`, precision]);
  }

  run(workload: Workload): Promise<CoppiceOutcome> {
    return this.child.ask(workload);
  }

  /** Rescores samples of `prompt`, and returns the mean distance of their logprobs from its own. */
  async verify(prompt: number[], samples: Sample[], tolerance: number): Promise<number> {
    const expected = await this.child.ask<number[][]>({
      prompt,
      completions: samples.map(({ tokens }) => tokens),
    });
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
