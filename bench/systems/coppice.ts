// What a system that samples looks like, Coppice as one, and the judge of everybody's logprobs.
import type { Named, Timing } from '../../lib/bench/harness.js';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import { packagePath } from '../../lib/core/package.js';
import * as s from '../../lib/core/schema.js';
import type { EngineOptions } from '../../lib/index.js';
import { type Child, peakBytes, startTypeScript } from './child.js';
import type { CoppiceOutcome } from './coppice-child.js';

/** A logprob is over the whole vocabulary, and null where the system reports none. */
export type Sample = { tokens: number[]; logprobs: (number | null)[] };

/** The time includes the prefill, and not the loading of the model. */
export interface Outcome extends Timing {
  /** Prompt by prompt. Null from a system that only runs the forward passes. */
  samples: Sample[] | null;
  /** Of its process, since that started. */
  peakBytes?: number;
}

export interface System extends Named {
  /** How far its logprobs may lie from the exact ones on average. With 0, it must draw the default's very samples. */
  tolerance: number;
  /** Starts from an empty KV cache. */
  run(workload: Workload): Promise<Outcome>;
  close?(): Promise<void>;
}

type Variant = Pick<System, 'name' | 'tolerance'> & { options: EngineOptions };

export const VARIANTS = {
  exact: { name: 'Coppice', tolerance: 0, options: {} },
  'f16-kv': { name: 'Coppice, f16 KV', tolerance: 0.005, options: { kvDtype: 'f16' } },
  bf16: { name: 'Coppice bf16', tolerance: 0.1, options: { precision: 'bf16' } },
  int8: { name: 'Coppice int8', tolerance: 0.5, options: { precision: 'int8' } },
  'int8-kv': {
    name: 'Coppice int8, int8 KV',
    tolerance: 0.5,
    options: { precision: 'int8', kvDtype: 'int8' },
  },
  'no-speculation': { name: 'Coppice, no speculation', tolerance: 0, options: { speculation: false } },
  'one-thread': { name: 'Coppice, one thread', tolerance: 0, options: { threads: 1 } },
} satisfies Record<string, Variant>;

export const THIS_CHECKOUT = packagePath('.');

export const against = s.option(s.string, 'another built checkout, which must give the same bits', {
  argument: 'folder',
});

interface Setup {
  model: string;
  threads: number;
  checkout?: string;
}

function startEngine({ model, threads, checkout = THIS_CHECKOUT }: Setup, options: EngineOptions): Child {
  return startTypeScript('coppice-child.ts', [checkout, model, JSON.stringify({ threads, ...options })]);
}

/** The `run` and `close` of a system that is a child. */
export function runIn<Reply extends Outcome = Outcome>(child: Child) {
  return {
    run: async (request: object) => ({
      ...(await child.ask<Reply>(request)),
      peakBytes: peakBytes(child.pid),
    }),
    close: child.close,
  };
}

export type Coppice = ReturnType<typeof coppice>;

export function coppice(setup: Setup, { name, tolerance, options }: Variant) {
  const threads = options.threads ?? setup.threads;
  return { name, tolerance, options, threads, ...runIn<CoppiceOutcome>(startEngine(setup, options)) };
}

/** An engine that only scores, and so adds to nobody's peak memory. */
export class Judge {
  private readonly child: Child;

  constructor(setup: Setup, options: EngineOptions = {}) {
    this.child = startEngine(setup, options);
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
    if (!(gap <= tolerance)) throw new Error(`logprobs differ from their rescoring by ${gap} on average`);
    return gap;
  }

  close(): Promise<void> {
    return this.child.close();
  }
}
