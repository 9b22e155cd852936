// A run without `rowRules` had its chat template rendered by other rules, which no fingerprint covers. They differ
// for some templates only, so a resume makes some of the run's prompts again and compares their ids.
import { isDeepStrictEqual } from 'node:util';
import type { Manifest } from '../data/run/manifest.js';
import { Parts } from '../data/run/parts.js';
import { batchesOf, type Plan, runBatches } from '../rollout/run-tasks.js';
import type { Strategy } from '../rollout/strategy.js';
import type { Row } from '../text/record.js';
import type { JobInput } from './input.js';
import { refuseChanges } from './resume.js';

const TASKS_COMPARED = 32;

/** Throws RUN_MISMATCH. Nothing is sampled or rewarded. */
export async function checkStoredPrompts(
  out: string,
  stored: Manifest,
  input: JobInput,
  plan: Omit<Plan, 'signal'>,
): Promise<void> {
  // A strategy may have added to the prompts.
  if (stored.sources.strategy) return;
  const known = await storedPrompts(new Parts(out, stored));
  async function* tasks() {
    let left = known.size;
    for await (const task of input.tasks()) {
      if (left === 0) return;
      if (!known.has(task.id)) continue;
      left--;
      yield task;
    }
  }
  const open: Strategy<Row> = async ({ start, append }) => [await append(start(), [])];
  const unrated = { ...plan, estimator: <T>(episodes: readonly T[]) => [...episodes], signal: undefined };
  for await (const { task, episodes } of runBatches(batchesOf<Row>(tasks(), open), unrated)) {
    const [{ promptIds }] = episodes;
    if (!promptIds || isDeepStrictEqual(Array.from(promptIds), known.get(task.id))) continue;
    const version = stored.createdWith.coppice;
    refuseChanges(out, [
      `the chat template gives task '${task.id}' another prompt than in coppice ${version}`,
    ]);
  }
}

/** By task. Damaged parts are left to the job. */
async function storedPrompts(parts: Parts): Promise<Map<string, number[]>> {
  const known = new Map<string, number[]>();
  for (const part of await parts.list()) {
    if (!(await parts.isIntact(part))) continue;
    for await (const { task_id, prompt_ids } of parts.read(part, ['task_id', 'prompt_ids'])) {
      if (prompt_ids) known.set(task_id, prompt_ids);
      if (known.size === TASKS_COMPARED) return known;
    }
  }
  return known;
}
