import { expect, test } from 'vitest';
import { Tally } from '../../lib/jobs/summary.js';

const NO_WORK = { seconds: 0, generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 };
const sample = (
  reward: number | null,
  { tokens = 10, finishReason = 'stop', error = null as string | null } = {},
) => ({
  completion_ids: Array(tokens).fill(0),
  finish_reason: finishReason,
  reward,
  error,
});

test('pass@k is the share of all k-subsets that hold a pass', () => {
  const tally = new Tally(6);
  tally.add([1, 0, 0, 0.5, 1.2, 0].map((reward) => sample(reward)));
  const { passAtK } = tally.summary(NO_WORK);
  expect(passAtK).toEqual({
    1: expect.closeTo(2 / 6, 12),
    2: expect.closeTo(9 / 15, 12),
    4: expect.closeTo(14 / 15, 12),
    6: 1,
  });
});

test('failed and unscored samples are counted apart, never as zeros', () => {
  const tally = new Tally(2);
  tally.add([sample(1), sample(null, { error: 'first', finishReason: 'error', tokens: 0 })]);
  tally.add([sample(0, { finishReason: 'length', tokens: 20 }), sample(1)]);
  tally.add([sample(null), sample(null, { error: 'second' })]);
  expect(tally.summary({ seconds: 4, generatedTokens: 60, prefilledTokens: 10, cachedTokens: 30 })).toEqual({
    tasks: 3,
    droppedTasks: 0,
    samples: 6,
    meanReward: 2 / 3,
    passAtK: { 1: 0.75, 2: 1 },
    tasksWithSignal: 1,
    meanTokens: 12,
    truncated: 1,
    unscored: 1,
    errors: 2,
    firstError: 'first',
    tokensPerSecond: 15,
    promptTokensSaved: 0.75,
  });
});

test('with nothing to go by, figures are null and not NaN', () => {
  const unknown = { meanReward: null, meanTokens: null, tokensPerSecond: null, promptTokensSaved: null };
  expect(new Tally(1).summary(NO_WORK)).toMatchObject({ ...unknown, passAtK: {} });
});
