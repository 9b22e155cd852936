// Ending a call when its time is up.
import { createContext, Script } from 'node:vm';

/** An abort signal that fires when the time is up, or as soon as `outer` does. */
export class Deadline {
  private readonly controller = new AbortController();
  readonly abort = () => this.controller.abort();
  private timer: NodeJS.Timeout | undefined;
  readonly signal = this.controller.signal;

  constructor(
    ms: number,
    private readonly outer?: AbortSignal,
  ) {
    if (outer?.aborted) this.abort();
    outer?.addEventListener('abort', this.abort);
    this.restart(ms);
  }

  /** `extraMs` is asked when the time is up, and may grant more. */
  restart(ms: number, extraMs = () => 0): void {
    clearTimeout(this.timer);
    const expire = () => {
      if (this.timer !== timer) return;
      const extra = extraMs();
      if (extra > 0) this.restart(extra, extraMs);
      else this.abort();
    };
    // If this thread was busy, a result that came in time is still in its queue: let that be read first.
    const timer = setTimeout(() => setImmediate(expire), ms);
    this.timer = timer;
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.outer?.removeEventListener('abort', this.abort);
  }
}

const script = new Script('start()');
let context: { start?: () => unknown } | undefined;

/**
 * Calls `start`, which must not throw, and interrupts it if it has not returned in time: then the result is
 * undefined. The timeout of node:vm is the only way to interrupt a loop on one's own thread.
 */
export function interruptible<T>(start: () => T, timeoutMs: number): T | undefined {
  context ??= createContext({});
  context.start = start;
  try {
    return script.runInContext(context, { timeout: Math.ceil(timeoutMs) });
  } catch {
    return undefined;
  } finally {
    context.start = undefined;
  }
}
