import { expect, test } from 'vitest';
import { episodeEstimator } from '../../lib/advantages/episodes.js';
import { advantages, type Policy, rollout, strategies } from '../../lib/index.js';
import { type Episode, newEpisode } from '../../lib/rollout/episode.js';
import { columnsOf, makeBatch, type Row } from '../advantages/batch.js';
import { collect } from '../data/scratch.js';
import { expectClose, expectError } from '../expect.js';

const batch = makeBatch(1);
const columns = columnsOf(batch);

function toEpisode({ reward, parts: [a, b, c], all }: Row): Episode {
  const orNull = (value: number) => (Number.isNaN(value) ? null : value);
  return {
    ...newEpisode('task', 'group', 0),
    completionIds: Int32Array.from(all, (token) => token.id),
    lossMask: Uint8Array.from(all, (token) => (token.masked ? 0 : 1)),
    logprobs: Float32Array.from(all, (token) => token.logprob),
    entropy: Float32Array.from(all, (token) => token.entropy),
    reward: orNull(reward),
    rewardParts: { a: orNull(a), b: orNull(b), c: orNull(c) },
  };
}

/** Runs the estimator on one group at a time, and puts the episodes back in the batch's order. */
function groupByGroup(name: string, options = {}): Episode[] {
  const estimator = episodeEstimator(name, options, true);
  return batch.rows.map((row) => {
    const group = batch.rows.filter((other) => other.group === row.group);
    return estimator(group.map(toEpisode), 0)[group.indexOf(row)];
  });
}

const { logprobs, entropy, tokens } = columns;
/** The episodes hold parts even where they are unscored, as those of their steps may be. */
const parts = Object.fromEntries(
  Object.entries(columns.parts).map(([name, part]) => [
    name,
    part.map((value, row) => (Number.isNaN(batch.rows[row].reward) ? NaN : value)),
  ]),
);
const lengths = columns.integers((row) => row.tokens.length);
const whole = { ...columns.grouped, ...columns.packed, lengths, parts, logprobs, entropy, tokens };

const DIRECT = [
  'reward',
  'grpo',
  'drGrpo',
  'rloo',
  'opo',
  'ngrpo',
  'pshw',
  'grpoLead',
  'passAtK',
  'passAtKBest',
  'poppy',
  'hapoToken',
  'apoAsymmetric',
  'xrpo',
  'drpo',
] as const;

test.each(DIRECT)('%s gives a group what it would get in any batch', (name) => {
  const actual = groupByGroup(name);
  expect(actual.map((episode) => episode.advantage)).toEqual([...advantages[name](whole)]);
  expect(actual[0].tokenAdvantages).toBeNull();
});

test.each([
  ['wco', {}],
  ['uwo', { variancePenalty: 0.5 }],
  ['dapoOverlong', { maxLength: 8, buffer: 4 }],
] as const)('%s changes the rewards that GRPO sees', (name, options) => {
  const expected = advantages.grpo({ ...whole, rewards: advantages[name](whole, options as never) });
  expect(groupByGroup(name, options).map((episode) => episode.advantage)).toEqual([...expected]);
});

test('gdpo reads the reward parts, and is refused with its step over the batch', () => {
  const options = { batchNormalize: false, weights: { b: 0.5 } };
  expect(groupByGroup('gdpo', options).map((episode) => episode.advantage)).toEqual([
    ...advantages.gdpo(whole, options),
  ]);
  expect(episodeEstimator('gdpo', options, true)([newEpisode('task', 'group', 0)], 0)[0].advantage).toBe(0);
  expectError(() => episodeEstimator('gdpo', {}, true), 'unless batchNormalize is false');
});

test('gtpoTrajectory fills the advantages of tokens, with its weights multiplied in', () => {
  const actual = groupByGroup('gtpoTrajectory');
  const expected = advantages.gtpoTrajectory(whole);
  const weighted = expected.advantages.map((advantage, t) => advantage * expected.weights[t]);
  expectClose(
    actual.flatMap((episode) => [...(episode.tokenAdvantages ?? [])]),
    weighted,
    0,
  );
  expect(actual[0].advantage).toBeNull();
});

test('names what is missing or wrong', () => {
  expectError(() => episodeEstimator('dcpo', {}, true), 'Call advantages.dcpo on the finished rows');
  expectError(() => episodeEstimator('toString', {}, true), '`advantage`: expected one of');
  expectError(() => episodeEstimator('passAtK', { k: 0 }, true), 'k: expected');
  expectError(() => episodeEstimator('grpo', null as never, true), 'advantageOptions: expected an object');
  expectError(() => episodeEstimator('rloo', {}, false), 'env: expected');
  const episode = { ...toEpisode(batch.rows[0]), reward: 1, logprobs: null };
  expectError(() => episodeEstimator('xrpo', {}, true)([episode], 0), 'a policy that reports logprobs');
});

test('rollout() takes the estimator and its options', async () => {
  const generate = async ({ rngStream }: { rngStream: number }) => [
    { tokens: Int32Array.of(1), text: String(rngStream), finishReason: 'stop' },
  ];
  const groups = rollout({
    policy: { generate } as unknown as Policy,
    tasks: [{ prompt: 'pick', answer: 1 }],
    env: 'math',
    strategy: strategies.group({ n: 2 }),
    advantage: 'pshw',
    advantageOptions: { intercept: 3 },
  });
  expect((await collect(groups))[0].episodes).toMatchObject([{ advantage: -3 }, { advantage: 3 }]);
});
