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

export type Ending = 'stop' | 'length';

export interface Progress extends Frame {
  /** In place of the task's. */
  prompt?: Prompt;
  tools?: readonly object[];
  /** The state before each turn, the open one included. Set once an interactive episode has been reset. */
  states?: readonly unknown[];
  /** The open turn has been written, and ended so. It awaits its step. */
  turnEnding?: Ending;
  /** The episode is over, and ended so. It awaits its reward. */
  ending?: Ending;
  /** It was aborted while its strategy was giving it a prefix or settings of its own, and cannot go on alone. */
  needsStrategy?: boolean;
  /** Of a summary from `strategies.brpo`: at which of the budgets its thought was cut, and where that is. */
  cut?: { budget: number; budgets: number; at: number };
}

/** What an episode has in place of its results until it ends. */
export const UNFINISHED = {
  finishReason: null,
  reward: null,
  rewardParts: null,
  advantage: null,
  tokenAdvantages: null,
  error: null,
};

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
    ...UNFINISHED,
  };
}

export function checkEpisode(episode: Episode): Episode {
  if (episode?.completionIds instanceof Int32Array) return episode;
  throw invalid('episode', 'an episode, from start(), fork() or advance()', episode);
}

/** Neither new, paused nor aborted. */
export function hasEnded({ finishReason }: Episode): boolean {
  return finishReason !== null && finishReason !== 'abort';
}

type List = Int32Array | Uint8Array | Float32Array;
type Scores = Pick<Completion, 'logprobs' | 'entropy'>;

const SAMPLED = ['logprobs', 'samplingLogprobs', 'entropy', 'versions'] as const;
const PER_TOKEN = ['completionIds', 'lossMask', ...SAMPLED, 'temperatures'] as const;

/** Where the turn that is being written begins. */
export function turnStart({ turns }: Episode): number {
  return turns?.at(-1)?.replyEnd ?? 0;
}

/** A policy of the user's may not say what it sampled with. */
export function withSampled(episode: Episode, completion: Completion, asked: number | undefined): Episode {
  return extended(episode, completion, 1, (completion.sampling?.temperature ?? asked) || 1);
}

/** Tokens that the policy did not sample. With their `scores` they are there to be trained on. */
export function withGiven(episode: Episode, tokens: Int32Array, scores?: Scores, scoredAt = 1): Episode {
  const zeros = new Float32Array(tokens.length);
  const { logprobs, entropy } = scores ?? { logprobs: zeros, entropy: zeros };
  const versions = new Int32Array(tokens.length).fill(-1);
  const added = { tokens, logprobs, samplingLogprobs: zeros, entropy, versions };
  return scores ? extended(episode, added, 1, scoredAt || 1) : extended(episode, added, 0, 0);
}

export function truncated(episode: Episode, length: number): Episode {
  return mapTokens(episode, (list) => list.slice(0, length));
}

type Added = Pick<Completion, 'tokens' | (typeof SAMPLED)[number]>;

/** A list that the new tokens lack is lost. */
function extended(episode: Episode, added: Added, mask: 0 | 1, temperature: number): Episode {
  const filled = (value: number) => new Float32Array(added.tokens.length).fill(value);
  const [lossMask, temperatures] = [filled(mask), filled(temperature)];
  const tails = { ...added, completionIds: added.tokens, lossMask, temperatures };
  return mapTokens(episode, (head, name) => tails[name] && joined(head, tails[name]));
}

function mapTokens(episode: Episode, change: (list: List, name: (typeof PER_TOKEN)[number]) => List | null) {
  const lists = PER_TOKEN.map((name) => [name, (episode[name] && change(episode[name], name)) ?? null]);
  return { ...episode, ...Object.fromEntries(lists) } as Episode;
}

export function joined<T extends List>(head: T, tail: ArrayLike<number>): T {
  const whole = new (head.constructor as new (length: number) => T)(head.length + tail.length);
  whole.set(head);
  whole.set(tail, head.length);
  return whole;
}
