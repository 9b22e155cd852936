import { createContext, Script } from 'node:vm';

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
