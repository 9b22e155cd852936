import type { Estimate } from '../advantages/episodes.js';
import type { FinishReason, Prompt } from '../core/policy.js';
import type { Turn } from '../envs/define.js';
import type { Frame } from './question.js';

/** One sample of a task: a row of a run folder, in camelCase. Per-token arrays align with `completionIds`. */
export interface Episode {
  taskId: string;
  group: string;
  /** Counts from 0 within the task, and is the episode's random stream. */
  sample: number;
  /** The sample that this one branched from, and at which token. */
  parent: number | null;
  forkAt: number | null;
  /** Null until the policy has accepted the prompt. */
  promptIds: Int32Array | null;
  completionIds: Int32Array;
  /** 1 at the tokens that the policy sampled. */
  lossMask: Uint8Array;
  logprobs: Float32Array | null;
  samplingLogprobs: Float32Array | null;
  entropy: Float32Array | null;
  versions: Int32Array | null;
  /** What each token's logprob and entropy are at: 1 for a greedy one, and 0 for one that has none. */
  temperatures?: Float32Array | null;
  /** Null in a single-turn episode. */
  turns: readonly Turn[] | null;
  /** The completion, or the last of its turns. */
  text: string;
  /** 'error' when the policy, `reset` or `step` failed on it. Null while it is new or paused. */
  finishReason: FinishReason | 'error' | null;
  reward: number | null;
  rewardParts: Record<string, number | null> | null;
  /** Among the episodes of the task. An estimator fills one of these two; both are null without an environment. */
  advantage: number | null;
  tokenAdvantages: Float32Array | null;
  /** Opaque: how the advantage was made, so that a learner can make it again once the rewards have changed. */
  estimate?: Estimate;
  error: string | null;
  /** The environment's, after the last step. */
  state?: unknown;
  /** Opaque: what it takes to fork the episode or go on with it. It can be cloned if the state can. */
  progress?: Progress;
  /** @internal What `rewardGroup` is to see of it, until its group is whole. */
  groupMember?: object;
}

export interface Progress extends Frame {
  /** In place of the task's. */
  prompt?: Prompt;
  tools?: readonly object[];
  /** The state before each turn, the open one included. Set once an interactive episode has been reset. */
  states?: readonly unknown[];
  /** The open turn has been written, and ended so. It awaits its step. */
  turnEnding?: 'stop' | 'length';
  /** The episode is over, and ended so. It awaits its reward. */
  ending?: 'stop' | 'length';
  /** It was aborted while its strategy was giving it a prefix or settings of its own, and cannot go on alone. */
  isStranded?: boolean;
  /** Of a summary from `strategies.brpo`: at which of the budgets its thought was cut, and where that is. */
  cut?: { budget: number; budgets: number; at: number };
}

export function newEpisode(taskId: string, group: string, sample: number): Episode {
  return {
    taskId,
    group,
    sample,
    parent: null,
    forkAt: null,
    promptIds: null,
    completionIds: new Int32Array(),
    lossMask: new Uint8Array(),
    logprobs: new Float32Array(),
    samplingLogprobs: new Float32Array(),
    entropy: new Float32Array(),
    versions: new Int32Array(),
    temperatures: new Float32Array(),
    turns: null,
    text: '',
    finishReason: null,
    reward: null,
    rewardParts: null,
    advantage: null,
    tokenAdvantages: null,
    error: null,
  };
}
