// How often the interval holds the true value. COPPICE_SHOW_COVERAGE=1 prints the figures of docs/reference/offline.md.
import { expect, test } from 'vitest';
import { type OffPolicyInput, type OffPolicyOptions, offPolicyValue } from '../../lib/index.js';
import { seeded } from '../random.js';
import { evaluated } from './commands.js';
import {
  BANDIT_VALUE,
  banditBatch,
  banditRows,
  corridorBatch,
  corridorEpisodes,
  corridorValue,
  GAMMA,
} from './simulations.js';

type Random = ReturnType<typeof seeded>;
type MakeLog = (random: Random) => OffPolicyInput;

const TRIALS = 1000;
/** Of a share of 0.95 over the trials. */
const SAMPLING_ERROR = Math.sqrt((0.95 * 0.05) / TRIALS);
const WEIGHTED = (['ips', 'snips', 'dr', 'sndr'] as const).map((estimator) => ({ estimator }));
const SNIPS = [{ estimator: 'snips' as const }];

/** Shares of the logs: with an interval, with one that misses, and where value ± 1.96 stderr misses. */
function study(truth: number, makeLog: MakeLog, all: OffPolicyOptions[], trials = TRIALS) {
  const random = seeded(1);
  const logs = Array.from({ length: trials }, () => makeLog(random));
  const results = all.map((options) => {
    const estimates = logs.map((log) => offPolicyValue(log, options));
    const mean = (of: (estimate: (typeof estimates)[number]) => number | boolean) =>
      estimates.reduce((sum, estimate) => sum + Number(of(estimate)), 0) / trials;
    return {
      ...options,
      given: mean(({ interval }) => interval !== null),
      misses: mean(({ interval }) => interval !== null && !(interval[0] <= truth && truth <= interval[1])),
      normalMisses: mean(({ value, stderr }) => !(Math.abs(value - truth) <= 1.96 * stderr)),
      widening:
        mean(({ interval }) => (interval ? interval[1] - interval[0] : 0)) /
        mean(({ interval, stderr }) => (interval ? 3.92 * stderr : 0)),
      biasInErrors: mean(({ value }) => value - truth) / mean(({ stderr }) => stderr),
    };
  });
  if (process.env.COPPICE_SHOW_COVERAGE) console.table(results);
  return results;
}

function expectWellBehaved(results: ReturnType<typeof study>): void {
  for (const { given, misses, normalMisses, widening, biasInErrors } of results) {
    expect(given).toBe(1);
    expect(misses).toBeLessThan(0.05);
    expect(widening).toBeLessThan(2.2);
    expect(Math.abs(normalMisses - 0.05)).toBeLessThan(3 * SAMPLING_ERROR);
    expect(Math.abs(biasInErrors)).toBeLessThan(4 / Math.sqrt(TRIALS));
  }
}

const bandit =
  (rounds: number, rare?: number): MakeLog =>
  (random) =>
    banditBatch(banditRows(random, rounds, rare));

function drawn(
  rounds: number,
  round: (random: Random) => [weight: number, reward: number | boolean],
): MakeLog {
  return (random) => {
    const rows = Array.from({ length: rounds }, () => round(random));
    return {
      logprobs: new Float64Array(rows.map(([weight]) => Math.log(weight))),
      behaviorLogprobs: new Float64Array(rounds),
      rewards: new Float64Array(rows.map(([, reward]) => Number(reward))),
    };
  };
}

/** Weights of 3 and 1/3, which average 1, times `factor`. */
const scaled = (factor: number) =>
  drawn(500, ({ uniform }) => [factor * (uniform() < 0.25 ? 3 : 1 / 3), uniform() < 0.4]);

/** The action is standard normal, and the policy to evaluate has the mean `shift`: the weights are log-normal. */
const shifted = (shift: number, reward: (action: number) => number | boolean) =>
  drawn(500, ({ normal }) => {
    const action = normal();
    return [Math.exp(shift * action - shift ** 2 / 2), reward(action)];
  });

test('a bandit: the intervals hold, and are not much wider than the normal ones', () => {
  expectWellBehaved(study(BANDIT_VALUE, bandit(400), WEIGHTED));
});

test('episodes of uneven length, with a discount', () => {
  const options = [...WEIGHTED, { estimator: 'snips' as const, weighting: 'trajectory' as const }];
  const makeLog: MakeLog = (random) => corridorBatch(corridorEpisodes(random, 200));
  expectWellBehaved(
    study(
      corridorValue(),
      makeLog,
      options.map((each) => ({ ...each, gamma: GAMMA })),
    ),
  );
});

test('rows that repeat within a group need the groups', () => {
  const repeated: MakeLog = (random) => {
    const rows = banditRows(random, 200);
    return banditBatch([...rows, ...rows, ...rows]);
  };
  const groups = new Int32Array(600).map((_, row) => row % 200);
  expectWellBehaved(study(BANDIT_VALUE, (random) => ({ ...repeated(random), groups }), SNIPS));
  expect(study(BANDIT_VALUE, repeated, SNIPS)[0].normalMisses).toBeGreaterThan(0.2);
});

test.each<[string, number, MakeLog, OffPolicyOptions, leastGiven: number]>([
  ['the best action in 1% of 200 rounds', BANDIT_VALUE, bandit(200, 0.01), SNIPS[0], 0],
  ['the best action in 3% of 200 rounds', BANDIT_VALUE, bandit(200, 0.03), SNIPS[0], 0.4],
  ['log-normal weights and rewards of 0 or 1', 0.5, shifted(2, (action) => action > 2), SNIPS[0], 0.7],
  ['log-normal weights and unbounded rewards', 2, shifted(2, (action) => action), SNIPS[0], 0],
  ['a tenth of the policy is never logged, and always pays', 0.46, scaled(0.9), SNIPS[0], 0.9],
  ['propensities that are half the true ones', 0.4, scaled(2), {}, 0],
  ['a rare reward', 0.03, drawn(100, ({ uniform }) => [1, uniform() < 0.03]), {}, 0.9],
  ['clipped weights', BANDIT_VALUE, bandit(400), { clip: 2 }, 0.99],
  ['a wrong model alone', BANDIT_VALUE, bandit(400), { estimator: 'direct' }, 0],
])(
  'where the normal interval fails, there is one that holds or none: %s',
  (_, truth, makeLog, options, leastGiven) => {
    const [{ given, misses, normalMisses }] = study(truth, makeLog, [options], 400);
    expect(normalMisses).toBeGreaterThan(0.1);
    expect(misses).toBeLessThanOrEqual(0.05);
    expect(given).toBeGreaterThanOrEqual(leastGiven);
  },
);

test('the command holds the value under heavy tails, or says why it has no interval', async () => {
  const random = seeded(2);
  const counts = { holds: 0, misses: 0, none: 0 };
  for (let trial = 0; trial < 40; trial++) {
    const { estimates, warnings } = await evaluated(banditRows(random, 200, 0.03), { estimator: ['snips'] });
    const { interval, noInterval } = estimates.snips ?? {};
    if (!interval) expect(warnings).toEqual([`no interval for snips: ${noInterval}`]);
    counts[
      !interval ? 'none' : interval[0] <= BANDIT_VALUE && BANDIT_VALUE <= interval[1] ? 'holds' : 'misses'
    ]++;
  }
  expect(counts.misses).toBeLessThanOrEqual(2);
  expect(Math.min(counts.holds, counts.none)).toBeGreaterThan(5);
});
