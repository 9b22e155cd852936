import type { RunRow } from '../../lib/data/run/columns.js';

/** A row as `readRun` gives it. */
export function sampleRow(taskId: string, sample: number, changes: Partial<RunRow> = {}): RunRow {
  return {
    task_id: taskId,
    group: taskId,
    sample,
    parent: null,
    fork_at: null,
    prompt_ids: [1, 2, 3],
    completion_ids: [151_935, sample],
    loss_mask: [1, 1],
    logprobs: [Math.fround(-0.1), Math.fround(-1e-30)],
    sampling_logprobs: [0, -2.5],
    entropy: [Math.fround(1 / 3), 0],
    versions: [0, -1],
    turns: null,
    text: 'a "quoted"\r\n🌳',
    finish_reason: 'stop',
    reward: 0.1,
    reward_parts: { correct: 0.1, style: null },
    advantage: Math.fround(0.7),
    token_advantages: null,
    error: null,
    ...changes,
  };
}
