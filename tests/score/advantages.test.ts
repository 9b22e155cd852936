// Each estimator gets the inputs that a direct call on the finished rows would be given.
import { expect, test } from 'vitest';
import { episodeEstimator } from '../../lib/advantages/episodes.js';
import { ADVANTAGE_NAMES } from '../../lib/advantages/estimator.js';
import * as advantages from '../../lib/advantages/index.js';
import type { RunRow } from '../../lib/data/run/columns.js';
import { answerLabel, scoreEstimator } from '../../lib/jobs/score/estimator.js';
import { model, newFolder } from '../cli/coppice.js';
import { scratchFolder } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { seeded } from '../random.js';
import { writeAdapter } from '../server/adapter.js';
import { arithmeticLog, expectRefusal, logOf, score } from './support.js';

const { normals } = seeded(7);
const LOG = Array.from({ length: 15 }, (_, i) => {
  const ids = Array.from({ length: 3 + (i % 4) }, (_, t) => 20 + ((7 * i + 3 * t) % 200));
  const bits = (period: number) => ids.map((_, t) => Number((t + i) % period === 0));
  return {
    ...{
      id: i % 5,
      prompt_ids: [5, 6 + (i % 5)],
      completion_ids: ids,
      loss_mask: ids.map((_, t) => Number(t !== 1)),
    },
    ...{ reward: [0, 1, 0.5, 1][(i * i + (i >> 2)) % 4], values: [...normals(ids.length)] },
    ...{ logprobs: [...normals(ids.length)].map((x) => x - 6), planning: bits(2), external: bits(3) },
    ...{
      attention: [...normals(ids.length)],
      greedy_reward: i % 2,
      budget: 3 + (i % 2),
      code_position: (i % 4) - 1,
    },
    ...{ candidates: 3, rank: i % 4 },
  };
});

function inputsOf(rows: RunRow[]) {
  const floats = (name: string) => Float32Array.from(rows.flatMap((row) => row[name] as number[]));
  const offsets = new Int32Array(rows.length + 1);
  for (const [i, row] of rows.entries()) offsets[i + 1] = offsets[i] + row.loss_mask.length;
  const grouped = { rewards: floats('reward'), groups: rows.map(({ task_id }) => task_id) };
  const packed = { offsets, mask: Uint8Array.from(floats('loss_mask')) };
  const atEnd = rows.flatMap(({ loss_mask, reward }) =>
    loss_mask.map((_, t) => (t === loss_mask.length - 1 ? reward : 0)),
  );
  return {
    floats,
    flags: (name: string) => Uint8Array.from(floats(name)),
    grouped,
    sized: { ...grouped, lengths: Int32Array.from(rows, ({ loss_mask }) => loss_mask.length - 1) },
    tokens: { ...grouped, ...packed, logprobs: floats('logprobs'), entropy: floats('entropy') },
    returns: { ...packed, rewards: Float32Array.from(atEnd as number[]), logprobs: floats('logprobs') },
    perRow: (values: Float32Array) => rows.map((_, i) => [...values.subarray(offsets[i], offsets[i + 1])]),
  };
}

type Inputs = ReturnType<typeof inputsOf>;
const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const grpoOf = ({ grouped }: Inputs, rewards: ArrayLike<number>) =>
  advantages.grpo({ ...grouped, rewards: Float32Array.from(rewards) });
const withKl = (x: Inputs) =>
  advantages.klInReward({ ...x.returns, refLogprobs: x.floats('ref_logprobs') }, { coefficient: 0.3 });

const CASES: [string, Record<string, unknown>, (x: Inputs) => ArrayLike<number>][] = [
  ['litePpo', {}, (x) => advantages.litePpo(x.grouped)],
  ['gpg', {}, (x) => advantages.gpg(x.grouped)],
  ['bnpo', {}, (x) => advantages.bnpo(x.grouped)],
  ['gdpo', {}, (x) => advantages.gdpo({ ...x.grouped, parts: { reward: x.grouped.rewards } })],
  ['reinforcePlusPlusBaseline', {}, (x) => advantages.reinforcePlusPlusBaseline(x.sized)],
  [
    'reinforcePlusPlus',
    { gamma: 0.9, klCoefficient: 0.3 },
    (x) => advantages.reinforcePlusPlus({ ...x.returns, rewards: withKl(x) }, { gamma: 0.9 }),
  ],
  [
    'gae',
    { lambda: 0.5 },
    (x) => advantages.gae({ ...x.returns, values: x.floats('logged_values') }, { lambda: 0.5 }).advantages,
  ],
  [
    'vTrace',
    {},
    (x) =>
      advantages.vTrace({
        ...x.returns,
        values: x.floats('logged_values'),
        behaviorLogprobs: x.floats('logged_logprobs'),
      }).advantages,
  ],
  ['remax', {}, (x) => advantages.remax({ ...x.returns, greedyRewards: x.floats('greedy_reward') })],
  ['klInReward', { coefficient: 0.3 }, (x) => grpoOf(x, x.perRow(withKl(x)).map(sum))],
  ['aepoAgentic', {}, (x) => advantages.aepoAgentic(x.tokens)],
  [
    'hapoTokenRedistributed',
    {},
    (x) => advantages.hapoTokenRedistributed({ ...x.tokens, oldLogprobs: x.floats('logged_logprobs') }),
  ],
  [
    'empg',
    {},
    (x) => {
      const entropy = Float64Array.from(x.perRow(x.tokens.entropy), (row) => sum(row) / (row.length - 1));
      const perStep = advantages.empg({ ...x.grouped, entropy, offsets: x.tokens.offsets.map((_, i) => i) });
      return x.perRow(x.floats('loss_mask')).flatMap((mask, i) => mask.map((bit) => bit * perStep[i]));
    },
  ],
  ['hicra', {}, (x) => advantages.hicra({ ...x.tokens, planning: x.flags('planning') })],
  ['attentionCredit', {}, (x) => advantages.attentionCredit({ ...x.tokens, scores: x.floats('attention') })],
  ['rlPlus', {}, (x) => advantages.rlPlus({ ...x.tokens, external: x.flags('external') })],
  ['aspo', {}, (x) => advantages.aspo({ ...x.sized, codePositions: x.floats('code_position') })],
  ['hbpo', {}, (x) => advantages.hbpo({ ...x.sized, budgets: x.floats('budget') })],
  ['hbpoReward', {}, (x) => grpoOf(x, advantages.hbpoReward({ ...x.sized, budgets: x.floats('budget') }))],
  [
    'aer',
    {},
    (x) => grpoOf(x, advantages.aer({ candidates: x.floats('candidates'), ranks: x.floats('rank') })),
  ],
  ['xrpo', {}, (x) => advantages.xrpo(x.tokens)],
];

test.each(CASES)('%s', async (advantage, advantageOptions, expected) => {
  const models = {
    model: model('qwen3'),
    refModel: model('qwen3'),
    adapter: writeAdapter(scratchFolder(), 3),
    threads: 1,
  };
  const refused = { ...LOG[0], id: 9, completion_ids: [1, 2, 9999] };
  const { rows } = await score([...LOG, refused], { ...models, advantage, advantageOptions });
  const found = rows.map((row) => row.token_advantages ?? row.advantage ?? NaN);
  expect([found.pop()].flat()).toSatisfy((values: number[]) => values.every((value) => value === 0));
  expect(found.flat().some((value) => Math.abs(value) > 0.01)).toBe(true);
  expectClose(found.flat(), expected(inputsOf(rows.slice(0, -1))), 1e-4);
});

const VOTES = ['It is 1/2', 'So \\boxed{0.5}', 'It is 3', 'No idea', 'It is 3', 'It is 3.0', 'It is 4'];
const LABELS = Int32Array.of(0, 0, 1, -1, 1, 1, 2);
const VOTING: [string, (x: Inputs) => ArrayLike<number>][] = [
  ['majorityVote', (x) => grpoOf(x, [1, 1, 0, 0, 1, 1, 0])],
  ['empo', (x) => grpoOf(x, advantages.empo({ ...x.grouped, answers: LABELS }))],
  [
    'coReward',
    (x) =>
      grpoOf(x, advantages.coReward({ ...x.grouped, answers: LABELS, paraphrased: x.flags('paraphrased') })),
  ],
  ['copo', (x) => advantages.copo({ ...x.grouped, answers: LABELS }).advantages],
  ['seedGrpo', (x) => advantages.seedGrpo({ ...x.tokens, answers: LABELS })],
];

test.each(VOTING)('%s reads the answers in the text', async (advantage, expected) => {
  const log = VOTES.map((completion, i) => ({
    prompt: i < 4 ? 'a' : 'b',
    completion,
    reward: i % 3,
    paraphrased: i % 2 === 1,
  }));
  const { rows } = await score(log, { advantage, model: model('qwen3'), threads: 1 });
  expectClose(
    rows.map((row) => row.advantage ?? NaN),
    expected(inputsOf(rows)),
    1e-5,
  );
});

test('every estimator of a log has a case here', () => {
  const accepts = (create: () => unknown) => {
    try {
      return Boolean(create());
    } catch {
      return false;
    }
  };
  const ofLogs = ADVANTAGE_NAMES.filter(
    (advantage) =>
      accepts(() => scoreEstimator({ advantage, advantageOptions: {} })) &&
      !accepts(() => episodeEstimator(advantage, {})),
  );
  expect([...CASES, ...VOTING].map(([name]) => name)).toEqual(expect.arrayContaining(ofLogs));
});

test('formulas vote by their spelling', () => {
  const labels = [
    '\\boxed{\\frac{x}{2}}',
    'so \\boxed{ \\frac{x}{2} }',
    '\\boxed{\\frac{y}{2}}',
    '-2/4',
    '\\boxed{-\\frac{1}{2}}',
  ].map(answerLabel);
  expect(labels.map((label) => labels.indexOf(label))).toEqual([0, 0, 2, 3, 3]);
});

test('a larger limit brings the advantages of the stored rows up to date', async () => {
  const [data, job] = [logOf(arithmeticLog(11)), { env: 'math', advantage: 'litePpo' }];
  const out = newFolder();
  const few = await score(data, { ...job, out, limit: 2 });
  const all = await score(data, { ...job, out });
  expect(all.rows[3].advantage).not.toBe(few.rows[3].advantage);
  expect(all.rows).toEqual((await score(data, job)).rows);
  expect((await score(data, { ...job, out })).status).toBe('already-finished');
});

test.each([
  [{ advantage: 'klInReward', model: model('qwen3') }, 'give --ref-model'],
  [{ advantage: 'gae', model: model('qwen3') }, 'a column named values'],
  [{ advantage: 'opo' }, 'needs token ids'],
  [{ advantage: 'dcpo' }, 'keeps state from one training step to the next'],
  [{ advantage: 'brpo' }, 'a live rollout'],
  [{ advantage: 'nonesuch' }, 'litePpo'],
  [{ advantage: 'litePpo', advantageOptions: { k: 1 } }, 'k'],
  [{ advantage: 'litePpo', shard: { index: 0, count: 2 } }, 'a shard does not see'],
  [{ advantage: 'rloo', map: { completion: 'reward' } }, 'needs rewards'],
])('refuses %j with the reason', (job, reason) =>
  expectRefusal(score([{ prompt: 'q', completion: 'a', reward: 1 }], job), 'INVALID_ARGUMENT', reason),
);
