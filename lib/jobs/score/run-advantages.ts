// The second phase, for estimators that take statistics over the whole run. It keeps no state of its own: the
// advantages follow from the stored rows, and a part is rewritten only if it holds others.
import type { Estimator, Need, Sample } from '../../advantages/estimator.js';
import { groupBy } from '../../core/lists.js';
import type { NewRow, RunRow } from '../../data/run/columns.js';
import type { Parts } from '../../data/run/parts.js';
import { toSample } from './estimator.js';

/** The stored columns that meet a need. */
const COLUMNS: Partial<Record<Need, string[]>> = {
  parts: ['reward_parts'],
  answers: ['text'],
  tokens: ['loss_mask'],
  ids: ['completion_ids'],
  tree: ['parent', 'fork_at'],
  behavior: ['sampling_logprobs', 'behavior_logprobs', 'logged_logprobs'],
  rewards: [],
};

/** For a claimed run that holds all its groups. */
export async function fillAdvantages(
  parts: Parts,
  estimator: Estimator,
  signal: AbortSignal,
): Promise<'unchanged' | 'written' | 'interrupted'> {
  const list = await parts.list();
  const columns = estimator.needs.flatMap((need) => COLUMNS[need] ?? need);
  const rows: Sample[] = [];
  for (const part of list) {
    if (signal.aborted) return 'interrupted';
    for await (const row of parts.read(part, ['task_id', 'sample', 'reward', 'finish_reason', ...columns]))
      rows.push(readSample(row, estimator));
  }

  // Sums must not depend on the order in which groups happened to finish.
  const tasks = [...groupBy(rows, ({ taskId = '' }) => taskId)].sort(([a], [b]) => (a < b ? -1 : 1));
  const estimates = estimator.estimate(tasks.map(([, samples]) => ({ samples, seed: 0 }))).flat();
  const column = estimates.some(({ tokenAdvantages }) => tokenAdvantages) ? 'token_advantages' : 'advantage';
  const results = new Map<Sample, number | Float32Array | null>();
  for (const [i, sample] of tasks.flatMap(([, samples]) => samples).entries())
    results.set(sample, estimates[i].tokenAdvantages ?? estimates[i].advantage);
  const resultAt = (row: number) => results.get(rows[row]) as number | Float32Array;

  let outcome: 'unchanged' | 'written' = 'unchanged';
  let next = 0;
  for (const part of list) {
    if (signal.aborted) return 'interrupted';
    const first = next;
    let isCurrent = true;
    for await (const row of parts.read(part, [column]))
      if (!areEqual(row[column], resultAt(next++))) isCurrent = false;
    if (isCurrent) continue;
    const filled: NewRow[] = [];
    for await (const row of parts.read(part))
      filled.push({ ...row, [column]: resultAt(first + filled.length) });
    await parts.replace(part, filled);
    outcome = 'written';
  }
  return outcome;
}

const [NO_MASK, NO_IDS] = [new Uint8Array(), new Int32Array()];

/** From a row of which only some columns were read. */
function readSample(row: RunRow, estimator: Estimator): Sample {
  const floats = (list: number[] | null | undefined) => (list ? Float32Array.from(list) : null);
  const source = {
    taskId: row.task_id,
    sample: row.sample,
    parent: row.parent ?? null,
    forkAt: row.fork_at ?? null,
    reward: row.reward,
    rewardParts: row.reward_parts,
    text: row.text,
    turns: row.turns as Sample['turns'],
    logprobs: floats(row.logprobs),
    entropy: floats(row.entropy),
    samplingLogprobs: row.sampling_logprobs,
    lossMask: row.loss_mask ? Uint8Array.from(row.loss_mask) : NO_MASK,
    completionIds: row.completion_ids ? Int32Array.from(row.completion_ids) : NO_IDS,
    finishReason: row.finish_reason,
    extra: row,
  };
  return toSample(source, estimator);
}

function areEqual(stored: RunRow['advantage' | 'token_advantages'], value: number | Float32Array): boolean {
  if (typeof value === 'number') return stored === value;
  return Array.isArray(stored) && value.every((each, t) => each === stored[t]);
}
