import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished, vi } from 'vitest';
import { addTrainCommand, readTrainOptions } from '../../lib/cli/train.js';
import { readMetrics } from '../../lib/data/metrics/log.js';
import * as find from '../../lib/envs/runtime/find.js';
import { Learner } from '../../lib/learner/learner.js';
import { parseTrainOptions } from '../../lib/train/options.js';
import { runTrain } from '../../lib/train/train.js';
import { type Flags, model, newFolder, parseFlags, ROOT, runAs, taskFile } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';

export { expectRefusal } from '../score/support.js';

export const FIXTURES = join(ROOT, 'tests/fixtures/training');
/** The share of a completion's ids that are below 100. */
export const LOW_IDS = join(FIXTURES, 'reward.mjs');
export const MODEL = model('qwen3');

export type TrainFlags = Flags & { out: string };

export const fileOf = (rows: readonly unknown[]) => scratchFile('rows.jsonl', jsonl(rows));
export const envOf = (members: string) =>
  scratchFile('env.mjs', `export default { mainThread: true, ${members} };`);

export function offline(data: string | readonly unknown[], flags: Flags = {}): TrainFlags {
  const sizes = { rank: 2, 'batch-size': 3, 'learning-rate': 0.01, seed: 0, threads: 1 };
  return {
    model: MODEL,
    ...sizes,
    data: typeof data === 'string' ? data : fileOf(data),
    out: newFolder(),
    ...flags,
  };
}

const { findEnvironments } = find;

export function online(flags: Flags = {}): TrainFlags {
  // A module is first loaded in a worker, to learn where it wants to run. That takes longer than these jobs do.
  vi.spyOn(find, 'findEnvironments').mockImplementation(async (env) => {
    const [found] = await findEnvironments(env);
    return [{ ...found, environment: (await import(found.label)).default }];
  });
  return offline(taskFile(7), { env: LOW_IDS, n: 4, 'max-tokens': 4, steps: 2, 'no-chat': true, ...flags });
}

export async function jobOf(flags: Flags) {
  return parseTrainOptions(await readTrainOptions(parseFlags(addTrainCommand, flags)));
}

/** In this process, which saves the start of one. */
export async function train(flags: TrainFlags, signal?: AbortSignal) {
  const messages: string[] = [];
  const command = parseFlags(addTrainCommand, flags);
  const options = await readTrainOptions(command);
  const result = await runAs(command, (observer) => runTrain(options, observer), messages, signal);
  return { ...result, said: messages.join('\n'), metrics: await readMetrics(flags.out) };
}

/** All that must not depend on how a run was broken up. */
export async function outcomeIn(out: string) {
  return {
    adapter: readFileSync(join(out, 'adapter/adapter_model.safetensors')).toString('base64'),
    metrics: (await readMetrics(out)).map(({ seconds: _, ...line }) => line),
  };
}

export async function unbroken(flags: Flags) {
  return outcomeIn((await train({ ...flags, out: newFolder() })).out);
}

/** The updates that follow. They still take place. */
export function watchUpdates() {
  const spy = vi.spyOn(Learner.prototype, 'step');
  onTestFinished(() => spy.mockRestore());
  return { spy, batches: () => spy.mock.calls.map(([episodes]) => episodes) };
}

/** Groups of logged ids, in which the ids below 100 are the better. Their rows are not adjacent. */
export function idLog(tasks: number, n = 3) {
  return Array.from({ length: tasks * n }, (_, i) => {
    const [task, sample] = [i % tasks, Math.floor(i / tasks)];
    const ids = [0, 1, 2].map((t) => (t < sample ? 20 : 150) + ((task * 7 + t) % 3));
    return { id: `t${task}`, prompt_ids: [5, 10 + task], completion_ids: ids, reward: sample / 2 };
  });
}
