import { constants } from 'node:os';
import { hasBlockedWorkers } from '../envs/runtime/threads.js';

const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** Aborts with the signal's number. A repeat must not cut the commit short: under npm, one Ctrl-C comes twice. */
export function catchInterruption(): AbortSignal {
  const controller = new AbortController();
  for (const name of SIGNALS) process.on(name, () => controller.abort(constants.signals[name]));

  // Next, Node waits for every thread and runs no listener. Only a signal's default action can end that wait.
  process.once('exit', () => {
    if (!hasBlockedWorkers()) return;
    for (const name of SIGNALS) process.removeAllListeners(name);
    if (controller.signal.aborted) process.kill(process.pid, controller.signal.reason);
    else
      console.error('warning: waiting for a reward that is blocked in native code; it is safe to interrupt');
  });
  return controller.signal;
}
