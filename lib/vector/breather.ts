import { setImmediate } from 'node:timers/promises';

const BREATH_MS = 20;

/** A loop that awaits only settled promises starves timers, signals and output. This tells it when to yield. */
export class Breather {
  private due = performance.now() + BREATH_MS;

  get isDue(): boolean {
    return performance.now() >= this.due;
  }

  async breathe(): Promise<void> {
    await setImmediate();
    this.due = performance.now() + BREATH_MS;
  }
}
