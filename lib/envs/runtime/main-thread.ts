import { once } from 'node:events';
import type { InteractiveEnvironment } from '../define.js';
import { type Call, type Inputs, type Outcome, perform, type Runner, timedOut } from './call.js';
import { copyData } from './copy-data.js';
import { Deadline } from './deadline.js';
import { interruptible } from './interruptible.js';

/**
 * Runs calls on this thread, any number at once. At the deadline a call that has not yet reached its first
 * `await` is interrupted; any other is told through its signal and abandoned.
 */
export class MainThreadRunner implements Runner {
  constructor(private readonly environment: InteractiveEnvironment<unknown>) {}

  async run({ method, input }: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome> {
    if (signal?.aborted) return { error: `${method} was aborted` };
    const deadline = new Deadline(timeoutMs, signal);
    const expiry = once(deadline.signal, 'abort');
    // Copied both ways, as for a worker, so that no call can alter an episode or a fork of it.
    const { task, answer, ...rest } = input as Inputs['reward'];
    const call = { method, input: { task, answer, ...copyData(rest, new Map([[task, task]])) } };
    try {
      const pending = interruptible(() => perform(this.environment, call, deadline.signal), timeoutMs);
      if (!pending) deadline.abort();
      await Promise.race([expiry, pending]);
      // What a call makes of its own abort, such as a killed process's status, is no result.
      return pending && !deadline.signal.aborted ? copyData(await pending) : timedOut(method, timeoutMs);
    } finally {
      deadline.clear();
    }
  }

  async close(): Promise<void> {
    await this.environment.tearDown?.();
  }
}
