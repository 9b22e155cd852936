import { once } from 'node:events';
import type { InteractiveEnvironment } from '../define.js';
import { type Call, type Executor, type Inputs, type Outcome, perform, timedOut } from './call.js';
import { Deadline, interruptible } from './deadline.js';

/**
 * Runs calls on this thread, any number at once. At the deadline a call that has not yet reached its first
 * `await` is interrupted; any other is told through its signal and abandoned.
 */
export function onMainThread(environment: InteractiveEnvironment<unknown>): Executor {
  async function run({ method, input }: Call, timeoutMs: number, signal?: AbortSignal): Promise<Outcome> {
    if (signal?.aborted) return { error: `${method} was aborted` };
    const deadline = new Deadline(timeoutMs, signal);
    const expiry = once(deadline.signal, 'abort');
    // Copied both ways, as for a worker, so that no call can alter an episode or a fork of it.
    const { task, answer, ...rest } = input as Inputs['reward'];
    const call = { method, input: { task, answer, ...copyData(rest, new Map([[task, task]])) } };
    try {
      const pending = interruptible(() => perform(environment, call, deadline.signal), timeoutMs);
      if (!pending) deadline.abort();
      await Promise.race([expiry, pending]);
      // What a call makes of its own abort, such as a killed process's status, is no result.
      return pending && !deadline.signal.aborted ? copyData(await pending) : timedOut(method, timeoutMs);
    } finally {
      deadline.clear();
    }
  }
  return { run, close: async () => environment.tearDown?.() };
}

/** Copies plain data all the way down. Anything else, such as a connection or a function, stays itself. */
function copyData<T>(value: T, copies = new Map<unknown, unknown>()): T {
  if (typeof value !== 'object' || value === null) return value;
  if (copies.has(value)) return copies.get(value) as T;
  const noted = <Copy>(copy: Copy): Copy => {
    copies.set(value, copy);
    return copy;
  };
  const inner = (item: unknown) => copyData(item, copies);

  if (Buffer.isBuffer(value)) return noted(Buffer.from(value)) as T;
  if (ArrayBuffer.isView(value) || value instanceof Date) return noted(structuredClone(value));
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Map.prototype) {
    const copy = noted(new Map());
    for (const [key, item] of value as unknown as Map<unknown, unknown>) copy.set(inner(key), inner(item));
    return copy as T;
  }
  if (prototype === Set.prototype) {
    const copy = noted(new Set());
    for (const item of value as unknown as Set<unknown>) copy.add(inner(item));
    return copy as T;
  }
  if (!Array.isArray(value) && prototype !== Object.prototype && prototype !== null) return value;
  const copy = noted(Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>;
  for (const key of Object.keys(copy)) copy[key] = inner(copy[key]);
  return copy as T;
}
