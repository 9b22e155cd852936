import { once } from 'node:events';
import { createContext, Script } from 'node:vm';
import { Deadline } from './deadline.js';
import type { Environment, RewardInput } from './define.js';
import { type Runner, timedOut } from './runner.js';
import { judge, type Verdict } from './verdict.js';

/**
 * Runs calls on this thread, any number at once. At the deadline a call that has not yet reached its first
 * `await` is interrupted; any other is told through its signal and abandoned.
 */
export class MainThreadRunner implements Runner {
  /** The timeout of node:vm is the only way to interrupt a loop on one's own thread. */
  private readonly script = new Script('start()');
  private readonly context = createContext({});

  constructor(private readonly environment: Environment<unknown>) {}

  async run(input: RewardInput<unknown>, timeoutMs: number, signal?: AbortSignal): Promise<Verdict> {
    const deadline = new Deadline(timeoutMs, signal);
    const expiry = once(deadline.signal, 'abort').then(() => timedOut(timeoutMs));
    try {
      // The ids are copied, as they would be for a worker, so that a reward cannot alter the episode.
      this.context.start = () =>
        judge(this.environment, { ...input, tokens: input.tokens.slice() }, deadline.signal);
      const verdict: Promise<Verdict> = this.script.runInContext(this.context, {
        timeout: Math.ceil(timeoutMs),
      });
      return await Promise.race([expiry, verdict]);
    } catch {
      deadline.abort();
      return timedOut(timeoutMs); // `judge` never throws, so this is the interruption
    } finally {
      deadline.clear();
    }
  }

  async close(): Promise<void> {}
}
