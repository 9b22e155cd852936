// The entry of a reward worker. Piscina calls its exports by name.
import { Console } from 'node:console';
import { parentPort } from 'node:worker_threads';
import type { Environment, RewardInput } from './define.js';
import { loadEnvironment } from './load.js';
import { judge, type Verdict } from './verdict.js';

export interface Call {
  id: number;
  nameOrPath: string;
  input?: RewardInput<unknown>;
}

export type Settings = Pick<Environment, 'timeoutMs' | 'retries' | 'mainThread'>;

// Standard output belongs to the job's results.
globalThis.console = new Console(process.stderr);
process.stdout.write = process.stderr.write.bind(process.stderr);

let loaded: Environment<unknown> | undefined;

export async function settings({ nameOrPath }: Call): Promise<Settings> {
  loaded ??= await loadEnvironment(nameOrPath);
  const { timeoutMs, retries, mainThread } = loaded;
  return { timeoutMs, retries, mainThread };
}

export async function reward({ id, nameOrPath, input }: Required<Call>): Promise<Verdict> {
  loaded ??= await loadEnvironment(nameOrPath);
  parentPort?.postMessage({ started: id }); // the deadline runs from here
  return judge(loaded, input, new AbortController().signal);
}
