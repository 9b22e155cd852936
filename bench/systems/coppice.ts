import type { Workload } from '../../lib/jobs/bench/workloads/workload.js';
import { type Child, startTypeScript } from './child.js';
import type { Memory } from './coppice-child.js';
import type { Outcome, System } from './system.js';

export class Coppice implements System {
  readonly name = 'Coppice';
  readonly tolerance = 0; // what it samples and what it scores have the same bits
  /** After the latest run. */
  memory: Memory = { peakBytes: 0, weightBytes: 0, cacheBytesUsed: 0 };
  private readonly child: Child;

  constructor(folder: string, threads: number) {
    this.child = startTypeScript(new URL('coppice-child.ts', import.meta.url), [folder, String(threads)]);
  }

  async run(workload: Workload): Promise<Outcome> {
    const { memory, ...outcome } = await this.child.ask<Outcome & { memory: Memory }>({ run: workload });
    this.memory = memory;
    return outcome;
  }

  score(prompt: number[], tokens: number[]): Promise<number[]> {
    return this.child.ask({ score: { prompt, tokens } });
  }

  close(): Promise<void> {
    return this.child.close();
  }
}
