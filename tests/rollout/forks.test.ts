import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import type { Episode, Strategy } from '../../lib/index.js';
import { open } from '../engine/support.js';
import { fixture } from '../model/support.js';
import { diary, episodesOf, expectExact, expectTree, withoutDurations } from './support.js';

const sampling = { maxTokens: 9, seed: 2 };

test('a fork at any token has the state of that turn, exact logprobs, and computes one shared token again', async () => {
  const policy = await open(fixture('qwen3'));
  let before = policy.stats();
  const strategy: Strategy = async ({ start, advance, fork }) => {
    const chain = await advance(start());
    before = policy.stats();
    const forks = [];
    for (const [at, bit] of chain.lossMask.entries())
      if (bit) forks.push(await advance(fork(chain, at), { tokens: 1 }));
    expect(policy.stats().prefilledTokens - before.prefilledTokens).toBe(forks.length);
    return [chain, ...(await Promise.all(forks.map((each) => (each.finishReason ? each : advance(each)))))];
  };
  const episodes = await episodesOf({ policy, env: diary(3), sampling, strategy });

  expectTree(episodes);
  await expectExact(await open(fixture('qwen3')), episodes);
  expect(new Set(episodes.map(({ completionIds }) => completionIds.join())).size).toBeGreaterThan(20);
  for (const { turns, state, completionIds } of episodes) {
    const texts = turns?.map(({ start, end }) =>
      policy.tokenizer.decode(completionIds.slice(start, end), { skipSpecialTokens: true }),
    );
    const said = turns?.map(({ text }) => text) ?? [];
    expect(state).toEqual(said);
    expect(said.map((text) => text.replace(/<\|\w+\|>/g, ''))).toEqual(await Promise.all(texts ?? []));
  }
});

test.each(['llama', 'qwen3'])(
  '%s: pauses change nothing, even inside a character or a stop string',
  async (family) => {
    const policy = await open(fixture(family));
    const long = { maxTokens: 24, ignoreEos: true };
    await fc.assert(
      fc.asyncProperty(
        fc.nat(1000),
        fc.integer({ min: 1, max: 5 }),
        fc.nat(),
        async (seed, tokens, place) => {
          const [{ text }] = await episodesOf({ policy, sampling: { ...long, seed } });
          const runs = text.slice(1).match(/[ -~]{3}/g) ?? ['none'];
          const options = {
            policy,
            env: diary(2),
            sampling: { ...long, seed, stop: runs[place % runs.length] },
          };
          const strategy: Strategy = async ({ start, advance }) => {
            let episode = start();
            while (episode.finishReason === null) episode = await advance(episode, { tokens, pauseAt: 'e' });
            return [episode];
          };
          expect(withoutDurations(await episodesOf({ ...options, strategy }))).toEqual(
            withoutDurations(await episodesOf(options)),
          );
        },
      ),
      { seed: 3, numRuns: 25 },
    );
  },
);

test('appended text is masked, or scored if it is to be trained on, and is part of the turn', async () => {
  const policy = await open(fixture('llama'));
  const strategy: Strategy = ({ start, append, advance }) =>
    Promise.all([false, true].map(async (train) => advance(await append(start(), 'The sum', { train }))));
  const [masked, trained] = await episodesOf({
    policy,
    sampling: { ...sampling, maxTokens: 12, ignoreEos: true },
    strategy,
  });
  const { length } = await policy.tokenizer.encodeAppended('The sum');

  await expectExact(policy, [masked]);
  expect([...masked.lossMask]).toEqual(Array.from({ length: 12 }, (_, t) => Number(t >= length)));
  const [score] = await policy.score({
    prompt: trained.promptIds ?? [],
    completions: [trained.completionIds],
  });
  expect([trained.logprobs, trained.lossMask.includes(0), trained.versions?.[0]]).toEqual([
    score.logprobs,
    false,
    -1,
  ]);
  expect([masked.text.slice(0, 7), trained.text.slice(0, 7)]).toEqual(['The sum', 'The sum']);
});

test('whichever episodes a strategy keeps, each is linked to the one it shares most with', async () => {
  const policy = await open(fixture('llama'));
  const choices = fc.array(fc.tuple(fc.nat(), fc.nat(8), fc.boolean()), { minLength: 2, maxLength: 9 });
  await fc.assert(
    fc.asyncProperty(choices, async (steps) => {
      /** For each sample, who wrote each of its tokens. */
      const authors = [Array(9).fill(0)];
      const strategy: Strategy = async ({ start, advance, fork }) => {
        const all = [await advance(start())];
        for (const [from, at] of steps) {
          authors.push(authors[from % all.length].map((author, t) => (t < at ? author : all.length)));
          all.push(await advance(fork(all[from % all.length], at)));
        }
        return all.filter((_, i) => steps[i - 1]?.[2]);
      };
      const episodes = await episodesOf({ policy, sampling: { ...sampling, ignoreEos: true }, strategy });
      expectTree(episodes);
      for (const [i, { sample, forkAt }] of episodes.entries()) {
        const shared = episodes
          .slice(0, i)
          .map((other) => authors[sample].filter((author, t) => author === authors[other.sample][t]).length);
        expect(forkAt).toBe(i === 0 ? null : Math.max(...shared));
      }
    }),
    { seed: 4, numRuns: 30 },
  );
});

describe('a strategy is told when it', () => {
  type Context = Parameters<Strategy>[0];
  test.each<[string, (context: Context, chain: Episode) => unknown, RegExp]>([
    [
      'forks inside a reply',
      ({ fork }, chain) => fork(chain, chain.turns?.[0].end),
      /a token that the policy wrote/,
    ],
    ['forks after the end', ({ fork }, chain) => fork(chain), /a token that the policy wrote/],
    ['forks beyond it', ({ fork }, chain) => fork(chain, 9999), /at: expected an integer/],
    ['advances a finished episode', ({ advance }, chain) => advance(chain), /a new, paused or aborted/],
    ['passes a promise', ({ advance, start }) => advance(advance(start()) as never), /expected an episode/],
    ['returns one twice', (_, chain) => chain, /each sample once/],
    [
      'misspells an option',
      ({ advance, start }) => advance(start(), { token: 1 } as never),
      /unknown option 'token'/,
    ],
  ])('%s', async (_, misuse, message) => {
    const strategy: Strategy = async (context) => {
      const chain = await context.advance(context.start());
      return [chain, (await misuse(context, chain)) as Episode];
    };
    await expect(
      episodesOf({ policy: await open(fixture('llama')), env: diary(2), sampling, strategy }),
    ).rejects.toThrow(message);
  });
});
