// The entry of an environment's worker. Piscina calls its exports by name.

import { Console } from 'node:console';
import { invalid } from '../../core/errors.js';
import type { InteractiveEnvironment } from '../define.js';
import { type Call, type Outcome, perform } from './call.js';
import { interruptible } from './deadline.js';
import { type EnvironmentId, type EnvironmentInfo, inspectEnvironment, loadEnvironment } from './load.js';
import { changedDependencies } from './modules.js';
import { sendNotice } from './threads.js';

interface Request {
  call: Call;
  id: number;
  environment: EnvironmentId;
  /** Shared, and holds `id`. Whoever clears it first decides: this thread starts the call, or the pool withdraws it. */
  claim: Int32Array;
  /** Where other calls may be waiting on this thread, a loop is interrupted rather than the thread ended. */
  interruptAfterMs: number | undefined;
}

export type WorkerReply = Outcome | 'changed' | 'interrupted' | 'withdrawn';

/** The deadline runs from `started`. After `waiting`, the thread is free for another call. */
export type Notice = { started: number } | { waiting: number };

// Standard output belongs to the job's results.
globalThis.console = new Console(process.stderr);
process.stdout.write = process.stderr.write.bind(process.stderr);

const running = new Map<number, AbortController>();
let loading: Promise<InteractiveEnvironment<unknown> | null> | undefined;

async function load(id: EnvironmentId): Promise<InteractiveEnvironment<unknown> | null> {
  const environment = await loadEnvironment(id);
  if (!environment || environment.mainThread) return environment;
  if (environment.release)
    throw invalid('mainThread', 'true, since release is defined', environment.mainThread);
  await environment.setUp?.();
  if (!id.dependencies) return environment;
  const { dependencies } = await inspectEnvironment(environment, id);
  return changedDependencies(id.dependencies, dependencies).length > 0 ? null : environment;
}

/** Null if the module has changed. */
export async function inspect(id: EnvironmentId): Promise<EnvironmentInfo | null> {
  loading ??= load(id);
  const environment = await loading;
  // One for the main thread has not been set up here, and has nothing to describe yet.
  return environment && inspectEnvironment(environment.mainThread ? { mainThread: true } : environment, id);
}

export async function run({ call, id, claim, interruptAfterMs, ...request }: Request): Promise<WorkerReply> {
  loading ??= load(request.environment);
  const environment = await loading;
  if (!environment) return 'changed';
  if (Atomics.compareExchange(claim, 0, id, 0) !== id) return 'withdrawn';

  const controller = new AbortController();
  running.set(id, controller);
  sendNotice<Notice>({ started: id });
  const start = () => perform(environment, call, controller.signal);
  const outcome = interruptAfterMs === undefined ? start() : interruptible(start, interruptAfterMs);
  if (!outcome) return 'interrupted';
  if (interruptAfterMs !== undefined)
    setImmediate(() => running.has(id) && sendNotice<Notice>({ waiting: id }));
  return outcome.finally(() => running.delete(id));
}

export function abort(id: number): void {
  running.get(id)?.abort();
}
