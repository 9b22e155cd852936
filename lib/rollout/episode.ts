// An episode is a value. Its ids only grow or are cut back to a prefix, and each function here returns a new one.

import type { Estimate } from '../advantages/episodes.js';
import { invalid } from '../core/errors.js';
import type { Completion, FinishReason, Prompt } from '../core/policy.js';
import type { Turn } from '../envs/define.js';
import type { Frame } from './dialogue.js';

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
  needsStrategy?: boolean;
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

export function checkEpisode(episode: Episode): Episode {
  if (episode?.completionIds instanceof Int32Array) return episode;
  throw invalid('episode', 'an episode, from start(), fork() or advance()', episode);
}

type Records = Pick<Completion, 'tokens' | 'logprobs' | 'samplingLogprobs' | 'entropy' | 'versions'> & {
  temperature: number;
};
type List = Int32Array | Uint8Array | Float32Array;

/** Where the turn that is being written begins. */
export function turnStart({ turns }: Episode): number {
  return turns?.at(-1)?.replyEnd ?? 0;
}

/** A policy of the user's may not say what it sampled with. */
export function withSampled(episode: Episode, completion: Completion, asked: number | undefined): Episode {
  const temperature = (completion.sampling?.temperature ?? asked) || 1;
  return extended(episode, { ...completion, temperature }, 1);
}

/** Tokens that the policy did not sample. With their `scores` they are there to be trained on. */
export function withGiven(
  episode: Episode,
  tokens: Int32Array,
  scores?: Pick<Records, 'logprobs' | 'entropy'>,
  scoredAt = 1,
): Episode {
  const zeros = new Float32Array(tokens.length);
  const { logprobs, entropy } = scores ?? { logprobs: zeros, entropy: zeros };
  const versions = new Int32Array(tokens.length).fill(-1);
  const temperature = scores ? scoredAt || 1 : 0;
  const records = { tokens, logprobs, samplingLogprobs: zeros, entropy, versions, temperature };
  return extended(episode, records, scores ? 1 : 0);
}

export function truncated(episode: Episode, length: number): Episode {
  return {
    ...episode,
    completionIds: episode.completionIds.slice(0, length),
    lossMask: episode.lossMask.slice(0, length),
    logprobs: episode.logprobs?.slice(0, length) ?? null,
    samplingLogprobs: episode.samplingLogprobs?.slice(0, length) ?? null,
    entropy: episode.entropy?.slice(0, length) ?? null,
    versions: episode.versions?.slice(0, length) ?? null,
    temperatures: episode.temperatures?.slice(0, length) ?? null,
  };
}

function extended(episode: Episode, added: Records, mask: 0 | 1): Episode {
  const orNull = <T extends List>(head: T | null, tail: T | null) => head && tail && joined(head, tail);
  return {
    ...episode,
    completionIds: joined(episode.completionIds, added.tokens),
    lossMask: joined(episode.lossMask, new Uint8Array(added.tokens.length).fill(mask)),
    logprobs: orNull(episode.logprobs, added.logprobs),
    samplingLogprobs: orNull(episode.samplingLogprobs, added.samplingLogprobs),
    entropy: orNull(episode.entropy, added.entropy),
    versions: orNull(episode.versions, added.versions),
    temperatures: orNull(
      episode.temperatures ?? null,
      new Float32Array(added.tokens.length).fill(added.temperature),
    ),
  };
}

export function joined<T extends List>(head: T, tail: ArrayLike<number>): T {
  const whole = new (head.constructor as new (length: number) => T)(head.length + tail.length);
  whole.set(head);
  whole.set(tail, head.length);
  return whole;
}
