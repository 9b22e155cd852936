/// <reference lib="es2024.sharedmemory" />
// How the main thread and the workers wait for each other: first spinning, then blocking, then through the
// event loop. Each way wakes more slowly than the one before, and leaves more to others.
import { shared } from '../arrays.js';

const SPIN_MS = 0.2;
export const BLOCK_MS = 1;
/** In waits. */
const MAX_BACKOFF = 63;

/** Shared memory's words[index], for as long as it holds `value`. */
export interface Watch {
  words: Int32Array;
  index: number;
  value: number;
}

/** One thread's short waits. It spins less often while that fails, as it does when the cores are busy. */
export class Waiter {
  private waitsUntilSpin: number;
  private backoff = 0;

  /** `maySpin` only if every thread can have a core of its own. */
  constructor(readonly maySpin: boolean) {
    this.waitsUntilSpin = maySpin ? 0 : Infinity;
  }

  /** False if the wait proves to be long. */
  waitBriefly(watch: Watch): boolean {
    if (this.waitsUntilSpin-- === 0) {
      const hasChanged = spin(watch);
      this.backoff = hasChanged ? 0 : Math.min(2 * this.backoff + 1, MAX_BACKOFF);
      this.waitsUntilSpin = this.backoff;
      if (hasChanged) return true;
    }
    return Atomics.wait(watch.words, watch.index, watch.value, BLOCK_MS) !== 'timed-out';
  }
}

function spin({ words, index, value }: Watch): boolean {
  const until = performance.now() + SPIN_MS;
  do {
    if (Atomics.load(words, index) !== value) return true;
  } while (performance.now() < until);
  return false;
}

/** Sleeps until a notification. This alone does not keep a thread alive. */
export async function waitLong({ words, index, value }: Watch): Promise<void> {
  await Atomics.waitAsync(words, index, value).value;
}

const DONE = 0;
const GOAL = 1;

/** Counts the orders that all workers have carried out, and wakes the main thread only at its goal. */
export class DoneCounter {
  constructor(readonly words: Int32Array = shared(Int32Array, 2)) {}

  add(): void {
    const done = (Atomics.add(this.words, DONE, 1) + 1) | 0;
    if (done === Atomics.load(this.words, GOAL)) this.wake();
  }

  wake(): void {
    Atomics.notify(this.words, DONE);
  }

  /** What to wait on for the count to reach `goal`. Null if it has. */
  watch(goal: number): Watch | null {
    Atomics.store(this.words, GOAL, goal);
    const done = Atomics.load(this.words, DONE);
    return ((done - goal) | 0) >= 0 ? null : { words: this.words, index: DONE, value: done };
  }
}
