// An episode's ids only ever grow, or are cut back to a prefix. Each function returns a new episode.
import type { Completion } from '../core/policy.js';
import type { Episode } from './episode.js';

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
  return extended(
    episode,
    { ...completion, temperature: (completion.sampling?.temperature ?? asked) || 1 },
    1,
  );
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
  return extended(
    episode,
    { tokens, logprobs, samplingLogprobs: zeros, entropy, versions, temperature },
    scores ? 1 : 0,
  );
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
