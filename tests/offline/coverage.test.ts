// How often value ± 1.96 stderr holds the true value. COPPICE_SHOW_COVERAGE=1 prints the figures of docs/offline.md.
import { expect, test } from 'vitest';
import { type OffPolicyInput, type OffPolicyOptions, offPolicyValue } from '../../lib/index.js';
import { seeded } from '../random.js';
import {
  BANDIT_VALUE,
  banditBatch,
  banditRows,
  corridorBatch,
  corridorEpisodes,
  corridorValue,
  GAMMA,
} from './simulations.js';

const TRIALS = 1000;
/** Of a share of 0.95 over the trials. */
const SAMPLING_ERROR = Math.sqrt((0.95 * 0.05) / TRIALS);
const WEIGHTED = (['ips', 'snips', 'dr', 'sndr'] as const).map((estimator) => ({ estimator }));

function study(
  truth: number,
  makeLog: (random: ReturnType<typeof seeded>) => OffPolicyInput,
  all: OffPolicyOptions[],
) {
  const random = seeded(1);
  const results = all.map((options) => ({ ...options, coverage: 0, bias: 0, stderr: 0, ess: 0 }));
  for (let trial = 0; trial < TRIALS; trial++) {
    const log = makeLog(random);
    all.forEach((options, i) => {
      const { value, stderr, ess } = offPolicyValue(log, options);
      results[i].coverage += Number(Math.abs(value - truth) <= 1.96 * stderr) / TRIALS;
      results[i].bias += (value - truth) / TRIALS;
      results[i].stderr += stderr / TRIALS;
      results[i].ess += ess / TRIALS;
    });
  }
  if (process.env.COPPICE_SHOW_COVERAGE) console.table(results);
  return results;
}

function expectHonest(results: ReturnType<typeof study>): void {
  for (const { coverage, bias, stderr } of results) {
    expect(Math.abs(coverage - 0.95)).toBeLessThan(3 * SAMPLING_ERROR);
    expect(Math.abs(bias)).toBeLessThan((4 * stderr) / Math.sqrt(TRIALS));
  }
}

test('a bandit: the weighted estimators are honest, and clipping and a wrong model are not', () => {
  const biased = [{ clip: 2 }, { estimator: 'direct' as const }];
  const results = study(BANDIT_VALUE, (random) => banditBatch(banditRows(random, 400)), [
    ...WEIGHTED,
    ...biased,
  ]);
  expectHonest(results.slice(0, 4));
  for (const { coverage } of results.slice(4)) expect(coverage).toBeLessThan(0.5);
});

test('episodes of uneven length, with a discount', () => {
  const options = [...WEIGHTED, { estimator: 'snips' as const, weighting: 'trajectory' as const }];
  const makeLog = (random: ReturnType<typeof seeded>) => corridorBatch(corridorEpisodes(random, 200));
  expectHonest(
    study(
      corridorValue(),
      makeLog,
      options.map((each) => ({ ...each, gamma: GAMMA })),
    ),
  );
});

test('rows that repeat within a group need the groups', () => {
  const repeated = (random: ReturnType<typeof seeded>) =>
    banditBatch(banditRows(random, 200).flatMap((row) => [row, row, row]));
  const groups = new Int32Array(600).map((_, row) => row / 3);
  const options = [{ estimator: 'snips' as const }];
  expectHonest(study(BANDIT_VALUE, (random) => ({ ...repeated(random), groups }), options));
  expect(study(BANDIT_VALUE, repeated, options)[0].coverage).toBeLessThan(0.8);
});

test('heavy tails: the intervals are too narrow, and the ESS is low', () => {
  const results = study(
    BANDIT_VALUE,
    (random) => banditBatch(banditRows(random, 200, 0.01)),
    WEIGHTED.slice(0, 2),
  );
  for (const { coverage, ess } of results) {
    expect(coverage).toBeLessThan(0.85);
    expect(ess).toBeLessThan(50);
  }
});
