import { toStoredTurn } from '../data/logs/conversation.js';
import type { NewRow } from '../data/run/columns.js';
import type { Episode } from '../rollout/episode.js';

/** An episode as a row of a run folder. */
export function toRow(episode: Episode): NewRow {
  return {
    task_id: episode.taskId,
    group: episode.group,
    sample: episode.sample,
    parent: episode.parent,
    fork_at: episode.forkAt,
    prompt_ids: episode.promptIds,
    completion_ids: episode.completionIds,
    loss_mask: episode.lossMask,
    logprobs: episode.logprobs,
    sampling_logprobs: episode.samplingLogprobs,
    entropy: episode.entropy,
    versions: episode.versions,
    token_temperatures: episode.temperatures ?? null,
    turns: episode.turns?.map(toStoredTurn) ?? null,
    text: episode.text,
    finish_reason: episode.finishReason,
    reward: episode.reward,
    reward_parts: episode.rewardParts,
    advantage: episode.advantage,
    token_advantages: episode.tokenAdvantages,
    error: episode.error,
  };
}
