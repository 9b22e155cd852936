import { expect, test } from 'vitest';
import { haveSignal, reaches } from '../lib/core/passing.js';
import { advantages, objectives, policyLoss } from '../lib/index.js';
import { Tally } from '../lib/jobs/summary.js';
import { exported, group, runOf } from './export/support.js';
import { summaryOf } from './report/support.js';

const SUM = 0.7 + 0.2 + 0.1;

test('only rounding is forgiven', () => {
  expect([SUM >= 1, Math.fround(0.7) >= 0.7]).toEqual([false, false]);
  expect([reaches(SUM, 1), reaches(Math.fround(0.7), 0.7), reaches(0, 0)]).toEqual([true, true, true]);
  expect([reaches(0.9999999, 1), reaches(0, 1e-60), reaches(null, 0), reaches(NaN, 0)]).not.toContain(true);
});

test('parts that add up to 1 pass in the summary, the report and the export', async () => {
  const rows = group('a', [SUM, 0.5]);
  const tally = new Tally(2);
  tally.add(rows.map(({ reward }) => ({ reward, completion_ids: [0], finish_reason: 'stop', error: null })));
  const work = { seconds: 0, generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 };
  expect(tally.summary(work).passAtK[1]).toBe(0.5);
  expect((await summaryOf(rows)).passAtK[1]).toBe(0.5);
  expect((await exported(await runOf(rows), { as: 'kto' })).rows.map(({ label }) => label)).toEqual([
    true,
    false,
  ]);
});

test('rewards that differ only by rounding give no signal, and no pair', async () => {
  const groups = [[SUM, null, 1], [null], [], [0, 1e-60], [-1, null, 0]];
  const signals = groups.map((rewards) => haveSignal(rewards.map((reward) => ({ reward }))));
  expect(signals).toEqual([false, false, false, true, true]);

  const rows = [...group('a', [SUM, 1]), ...group('b', [0, 1])];
  expect((await summaryOf(rows)).tasksWithSignal).toBe(1);
  expect((await exported(await runOf(rows), { as: 'dpo' })).rows).toHaveLength(1);
});

test('they pass in estimators and objectives too, and so does a float32 at its own bound', () => {
  const groups = new Int32Array(2);
  const exact = advantages.pshw({ rewards: Float64Array.of(1, 0), groups });
  expect(advantages.pshw({ rewards: Float64Array.of(SUM, 0), groups })).toEqual(exact);
  expect(advantages.pshw({ rewards: Float32Array.of(0.7, 0), groups }, { passingReward: 0.7 })).toEqual(
    exact,
  );

  const logprobs = Float32Array.of(-1, -2, -3);
  const batch = { offsets: Int32Array.of(0, 1, 3), groups, logprobs, oldLogprobs: logprobs };
  const [rounded, whole] = [SUM, 1].map(
    (reward) => policyLoss({ ...batch, rewards: Float64Array.of(reward, 0) }, objectives.nft()).gradLogprobs,
  );
  expect(rounded).toEqual(whole);
});
