import { expect, test } from 'vitest';
import { offPolicyValue } from '../../lib/index.js';
import { start } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { expectClose } from '../expect.js';
import { seeded } from '../random.js';
import { evaluated } from './commands.js';
import {
  BANDIT_VALUE,
  banditBatch,
  banditRows,
  corridorBatch,
  corridorEpisodes,
  GAMMA,
} from './simulations.js';

const figures = (estimate?: { value: number; stderr: number; ess: number }) =>
  estimate ? [estimate.value, estimate.stderr, estimate.ess] : [];

// The weights are 2, 0.5 and 4.
const THREE = [
  { reward: 1, target_prob: 0.8, propensity: 0.4 },
  { reward: 2, target_prob: 0.25, propensity: 0.5 },
  { reward: 0.5, target_prob: 0.4, propensity: 0.1 },
];

test('a bandit table gives what the library gives, and holds the true value', async () => {
  const rows = banditRows(seeded(2), 3001);
  const { estimates, warnings } = await evaluated(rows);
  for (const estimator of ['ips', 'snips', 'dr', 'sndr'] as const) {
    expectClose(
      figures(estimates[estimator]),
      figures(offPolicyValue(banditBatch(rows), { estimator })),
      1e-10,
    );
    expectClose(
      estimates[estimator]?.interval ?? [],
      offPolicyValue(banditBatch(rows), { estimator }).interval ?? [NaN],
      1e-10,
    );
    expect(estimates[estimator]?.interval?.[0]).toBeLessThan(BANDIT_VALUE);
    expect(estimates[estimator]?.interval?.[1]).toBeGreaterThan(BANDIT_VALUE);
  }
  expect(estimates.logged?.interval?.[1]).toBeLessThan(BANDIT_VALUE);
  expect(warnings).toEqual([]);
});

test('steps give the same whether they are in order, shuffled, or marked by done alone', async () => {
  const random = seeded(5);
  const episodes = corridorEpisodes(random, 41);
  const steps = episodes.flat();
  const places = new Map(steps.map((step) => [step, random.uniform()]));
  const shuffled = steps.toSorted((a, b) => Number(places.get(a)) - Number(places.get(b)));
  const interleaved = steps.toSorted((a, b) => a.step - b.step).map(({ step, ...rest }) => rest);
  const expected = offPolicyValue(corridorBatch(episodes), { estimator: 'sndr', gamma: GAMMA });
  for (const rows of [steps, shuffled, interleaved, steps.map(({ episode, step, ...rest }) => rest)]) {
    const result = await evaluated(rows, { gamma: GAMMA });
    expect(result).toMatchObject({ episodes: 41, steps: steps.length });
    expectClose(figures(result.estimates.sndr), figures(expected), 1e-10);
  }
});

test('token logprobs are summed under the mask, behavior_logprobs go first, and groups cluster', async () => {
  const rows = THREE.map(({ reward, target_prob, propensity }, i) => ({
    group: ['a', 'b', 'a'][i],
    reward,
    loss_mask: [1, 0, 1],
    logprobs: [-1, -7, Math.log(target_prob)],
    behavior_logprobs: [Math.log(propensity), 0, -1],
    logged_logprobs: [-3, -3, -3],
  }));
  const { estimates, groups } = await evaluated([...rows, { group: 'c', reward: null }]);
  expectClose(figures(estimates.ips), [5 / 3, 4 / 9, 6.5 ** 2 / 20.25], 1e-12);
  expect(groups).toBe(2);
});

test('clipping leaves the logged mean alone', async () => {
  const { estimates } = await evaluated(THREE, { clip: 0.5, estimator: ['logged', 'Clipped'] });
  expectClose(
    [...figures(estimates.logged), ...figures(estimates.ips)].filter((_, i) => i % 3 === 0),
    [3.5 / 3, 1.75 / 3],
    1e-12,
  );
});

test('warns of weights that do not average 1, and of probabilities in a column of logprobs', async () => {
  const { warnings } = await evaluated(Array(200).fill({ reward: 1, logprob: 0.5, propensity: 0.5 }));
  expect(warnings).toEqual([
    expect.stringContaining('`map: probability=logprob`'),
    expect.stringContaining('no interval for logged: every return is the same'),
    expect.stringContaining('no interval for ips, snips: the weights average 3.30'),
  ]);
});

test.each(['probability', 'Probabilities', 'prob', 'target_probability'])(
  'the column %s needs no flags',
  async (name) => {
    const rows = THREE.map(({ target_prob, ...rest }) => ({ ...rest, [name]: target_prob }));
    expect((await evaluated(rows)).estimates).toEqual((await evaluated(THREE)).estimates);
  },
);

test('target_prob goes before a bare probability', async () => {
  const { estimates } = await evaluated(THREE.map((row) => ({ probability: 0.5, ...row })));
  expect(estimates).toEqual((await evaluated(THREE)).estimates);
});

test('a filtered log takes sampling_logprobs, and its interval allows for what the filter ruled out', async () => {
  // Top-k keeps two of three actions. The third, which the target takes 4% of the time, always pays.
  const [model, target, pays] = [
    [0.6, 0.2, 0.2],
    [0.48, 0.48, 0.04],
    [0.05, 0.05, 1],
  ];
  const random = seeded(7);
  const rows = Array.from({ length: 4001 }, () => {
    const action = Number(random.uniform() < 0.25);
    return {
      reward: Number(random.uniform() < pays[action]),
      logprobs: [Math.log(target[action])],
      logged_logprobs: [Math.log(model[action])],
      sampling_logprobs: [Math.log(model[action] / 0.8)],
    };
  });
  const ips =
    rows.reduce((sum, row) => sum + row.reward * Math.exp(row.logprobs[0] - row.sampling_logprobs[0]), 0) /
    4001;
  const { estimates, columns } = await evaluated(rows);
  expect(columns.sampling_logprob).toBe('sampling_logprobs');
  expectClose([Number(estimates.ips?.value)], [ips], 1e-12);
  expect(estimates.snips?.interval?.[0]).toBeLessThan(0.048);
  expect(estimates.snips?.interval?.[1]).toBeGreaterThan(0.088);

  await expect(evaluated(rows, { map: { sampling_logprob: 'none' } })).rejects.toThrow(
    'only sampling_logprobs are',
  );
  const forked = await evaluated(rows.map((row, i) => ({ ...row, parent: i % 2 ? 0 : null })));
  expect(forked.estimates.snips?.noInterval).toContain('a strategy branched');
});

test('TQ and SACo need no propensities', async () => {
  const rows = [
    { obs_0: 0, obs_1: 1, action: [1], reward: 1, done: 0 },
    { obs_0: 0, obs_1: 2, action: [1], reward: 2, done: 1 },
    { obs_0: 0, obs_1: 1, action: [1], reward: 7, done: 1 },
  ];
  const result = await evaluated(rows, {
    estimator: ['logged'],
    randomReturn: 1,
    expertReturn: 9,
    referencePairs: 8,
  });
  expect(result).toMatchObject({ tq: 0.5, distinctPairs: 2, saco: 0.25 });
});

test('a bad cell matters only in a column that is used, and skipping it is counted', async () => {
  const rows = THREE.map((row) => ({ ...row, t: 'noon', value: 'high' }));
  await expect(evaluated(rows)).rejects.toThrow("line 1: field 'value'");
  expect((await evaluated(rows, { map: { value: 'none' } })).episodes).toBe(3);
  const skipping = await evaluated([...THREE, { ...THREE[0], propensity: 0 }], { skipBadRows: true });
  expect(skipping).toMatchObject({ episodes: 3, rowsLeftOut: 1 });
});

const step = { episode: 1, reward: 1, logprob: -1, behavior_logprob: -1 };

test.each<[string, object[], object?]>([
  ['has no propensities', [{ reward: 1, logprob: -1 }]],
  ['has no logprob', [{ reward: 1, propensity: 0.5 }]],
  ['has no reward', [{ click: 1 }]],
  ['has no rows', []],
  [
    "line 2: field 'propensity': expected a logged probability above 0",
    [THREE[0], { ...THREE[1], propensity: 0 }],
  ],
  [
    "line 1: field 'propensity': expected a probability from 0 to 1, got 40",
    [{ ...THREE[0], propensity: 40 }],
  ],
  ["line 2: field 'propensity': expected a value", [THREE[0], { ...THREE[1], propensity: null }]],
  ["line 1: field 'reward': expected 1.234 or 1234", [{ ...THREE[0], reward: '1,234' }]],
  ["could be 'propensity' or 'pscore'", [{ ...THREE[0], pscore: 0.5 }]],
  ["has no group: expected values in 'user'", THREE, { map: { group: 'user' } }],
  ['has no value', THREE, { estimator: ['dr'] }],
  ["line 2: field 'reward': expected a value", [step, { ...step, reward: null }]],
  ["line 1: field 'done': expected true or false", [{ ...step, done: 2 }]],
  ['line 2: its episode has ended in an earlier step', [{ ...step, done: true }, step]],
  ['line 2: its episode has step 0 twice', Array(2).fill({ ...step, t: 0 })],
  ['not for the steps of episodes', [step], { skipBadRows: true }],
])('refuses: %s', async (message, rows, options) => {
  await expect(evaluated(rows, options)).rejects.toMatchObject({
    name: 'CoppiceError',
    message: expect.stringContaining(message),
  });
});

test('the command prints a table or JSON, warns on stderr, and exits 2 without propensities', async () => {
  const data = scratchFile(
    'log.jsonl',
    jsonl(THREE.map(({ propensity, ...rest }) => ({ ...rest, p: propensity }))),
  );
  const [text, json, refused] = await Promise.all([
    start('evaluate', { data, map: 'pscore=p' }).exit,
    start('evaluate', { data, map: 'propensity=p', estimator: 'ips,snips', clip: 1.5, json: true }).exit,
    start('evaluate', { data }).exit,
  ]);
  expect(text.stdout).toMatch(/ips +1\.6667 +0\.33333 +none +2\.1\n/);
  expect(text.stderr).toContain(
    'warning: no interval for ips, snips: the log is worth 2.1 independent draws',
  );
  expectClose([JSON.parse(json.stdout).estimates.snips.value], [3.25 / 3.5], 1e-12);
  expect(refused).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('no propensities') });
});

test("a spreadsheet's CSV gives the same as JSON Lines", async () => {
  const lines = [
    'Clicks in May;;',
    ';;',
    'Click;Target Prob;Propensity',
    '1;0,8;0,4',
    '2;0,25;0,5',
    '0,5;0,4;0,1',
    ';;',
  ];
  const { estimates } = await evaluated(scratchFile('log.csv', `\ufeff${lines.join('\r\n')}`), {
    map: { reward: 'click' },
  });
  expect(estimates).toEqual((await evaluated(THREE)).estimates);
});

test('warns of token lists that differ in length, and of steps without episodes', async () => {
  const { warnings } = await evaluated([
    { step: 0, reward: 1, logprobs: [-1, -1, 0], logged_logprobs: [-1, -1] },
  ]);
  expect(warnings).toContainEqual(
    expect.stringContaining('in 1 rows, logged_logprobs and logprobs differ in length'),
  );
  expect(warnings).toContainEqual(expect.stringContaining('each row counts as an episode'));
});

test('an overflow costs only the estimators that it defeats', async () => {
  const rows = [1, 3].map((reward) => ({ reward, logprob: -1, behavior_logprob: -900 }));
  const { estimates, warnings } = await evaluated(rows);
  expect(estimates).toEqual({ logged: expect.anything(), snips: expect.objectContaining({ value: 2 }) });
  expect(warnings[0]).toContain('no ips');
  await expect(evaluated(rows, { estimator: ['ips'] })).rejects.toThrow('too large for float64');
});

test('a gap in a column of flags is not passed over in silence', async () => {
  const rows = (gap: unknown) => [false, gap, true].map((done) => ({ ...step, done }));
  expect((await evaluated(rows(null))).warnings[0]).toContain("'done' is false in some rows and empty");
  await expect(evaluated(rows('n/a'))).rejects.toThrow("line 2: field 'done'");
});

test('a failed formula is no missing reward', async () => {
  await expect(evaluated([step, { ...step, reward: '#DIV/0!' }])).rejects.toThrow("line 2: field 'reward'");
});
