// The entry of a reward worker. Piscina calls its exports by name.
import { Console } from 'node:console';
import { type MessagePort, parentPort } from 'node:worker_threads';
import type { Environment, RewardInput } from './define.js';
import { type EnvironmentId, loadEnvironment } from './load.js';
import { judge, type Verdict } from './verdict.js';

export interface Call {
  id: number;
  environment: EnvironmentId;
  input: RewardInput<unknown>;
  /** A message here aborts the call's signal. The worker is ended soon after. */
  aborts: MessagePort;
}

export type Settings = Pick<Environment, 'timeoutMs' | 'retries' | 'mainThread'>;

// Standard output belongs to the job's results.
globalThis.console = new Console(process.stderr);
process.stdout.write = process.stderr.write.bind(process.stderr);

let loaded: Environment<unknown> | null = null;

/** Null if the module has changed. */
export async function settings(environment: EnvironmentId): Promise<Settings | null> {
  loaded ??= await loadEnvironment(environment);
  if (!loaded) return null;
  const { timeoutMs, retries, mainThread } = loaded;
  return { timeoutMs, retries, mainThread };
}

/** Null if the module has changed. */
export async function reward({ id, environment, input, aborts }: Call): Promise<Verdict | null> {
  const controller = new AbortController();
  const { signal } = controller;
  aborts.once('message', () => controller.abort());
  loaded ??= await loadEnvironment(environment);
  if (!loaded) return null;
  if (signal.aborted) return untilEnded();
  parentPort?.postMessage({ started: id }); // the deadline runs from here
  const verdict = await judge(loaded, input, signal);
  return signal.aborted ? untilEnded() : verdict;
}

/** An aborted call may have left work running, so its worker must not become free for another. */
function untilEnded(): Promise<never> {
  return new Promise(() => {});
}
