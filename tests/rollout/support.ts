import { expect } from 'vitest';
import {
  defineEnvironment,
  type Engine,
  type Episode,
  type RolloutOptions,
  rollout,
} from '../../lib/index.js';
import { collect } from '../data/scratch.js';

/** The episodes of a rollout's only task. */
export async function episodesOf(options: Omit<RolloutOptions<object>, 'tasks'> & { task?: object }) {
  const { task = { prompt: 'Count to three.' }, ...rest } = options;
  const [{ episodes }] = await collect(rollout({ tasks: [task], chat: true, ...rest }));
  return episodes;
}

/** Its replies and rewards follow from everything said so far, so that a fork with the wrong state shows. */
export const diary = (turns: number) =>
  defineEnvironment<object, string[]>({
    reset: () => ({ state: [] }),
    step({ state, text }) {
      state.push(text);
      const size = state.join('').length;
      return {
        messages: [{ role: 'user', content: `${size}` }],
        reward: size % 3,
        done: state.length === turns,
      };
    },
  });

export const withoutDurations = (episodes: readonly Episode[]) =>
  episodes.map(({ progress, ...episode }) => ({
    ...episode,
    turns: episode.turns?.map((turn) => ({ ...turn, durationMs: 0 })),
  }));

/** The records of every sampled token are those of a fresh score, to the bit, and the others are blank. */
export async function expectExact(
  judge: Engine,
  episodes: readonly Episode[],
  temperature = 1,
): Promise<void> {
  for (const { promptIds, completionIds, logprobs, entropy, versions, lossMask } of episodes) {
    const [score] = await judge.score({ prompt: promptIds ?? [], completions: [completionIds], temperature });
    const sampled = (values: Float32Array) => values.map((value, t) => (lossMask[t] ? value : 0));
    expect(logprobs).toEqual(sampled(score.logprobs));
    expect(entropy).toEqual(sampled(score.entropy));
    expect(versions).toEqual(Int32Array.from(lossMask, (bit) => bit - 1));
  }
}

/** Each fork's parent is among the rows, and the two agree up to the fork. */
export function expectTree(episodes: readonly Episode[]): void {
  expect(new Set(episodes.map(({ sample }) => sample)).size).toBe(episodes.length);
  for (const { sample, parent, forkAt, completionIds } of episodes) {
    if (parent === null) continue;
    const from = episodes.find((other) => other.sample === parent) as Episode;
    expect(parent).toBeLessThan(sample);
    expect(forkAt).toBeLessThanOrEqual(Math.min(from.completionIds.length, completionIds.length));
    expect(completionIds.slice(0, forkAt ?? NaN)).toEqual(from.completionIds.slice(0, forkAt ?? NaN));
  }
}
