// A thread cannot be ended inside native code, such as execFileSync, and Node's exit waits for it.
import type { Worker } from 'node:worker_threads';

/** Far more than a worker that is not blocked needs. */
const EXIT_TIMEOUT_MS = 1000;

const exits = new Map<Worker, Promise<void>>();

/** Call it for each worker that has just been told to end. */
export function noteEnded(worker: Worker): void {
  const exit = new Promise<void>((resolve) => {
    const timer = setTimeout(resolve, EXIT_TIMEOUT_MS);
    worker.once('exit', () => {
      exits.delete(worker);
      clearTimeout(timer);
      resolve();
    });
  });
  exits.set(worker, exit);
}

/** Resolves when each has exited or proved to be blocked. */
export async function waitForEndedWorkers(): Promise<void> {
  await Promise.all(exits.values());
}

export function hasBlockedWorkers(): boolean {
  return exits.size > 0;
}
