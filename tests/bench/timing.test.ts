// On a clock that only the trials move.
import { afterAll, describe, expect, test } from 'vitest';
import { compare } from '../../lib/bench/baseline.js';
import type { Case, Phase, Target, Trial } from '../../lib/bench/case.js';
import { runGroup } from '../../lib/bench/group.js';
import { WrongResult } from '../../lib/bench/verify.js';

const TARGET: Target = { device: 'cpu', instructionSet: 'portable', threads: 1 };

// A group selects its target through the environment.
afterAll(() => {
  delete process.env.COPPICE_ISA;
});

/** The machine does 100 flops, 400 int8 operations or 10 bytes a second, divided by `slowness`. */
function simulate(slowness: (log: string[]) => number = () => 1) {
  let time = 0;
  const log: string[] = [];
  const trial = (name: string, seconds: number, verify = () => {}): Trial => ({
    run(calls) {
      log.push(name);
      time += calls * seconds * slowness(log) * 1000;
    },
    verify() {
      log.push(`verify ${name}`);
      verify();
    },
  });
  const caseOf = (variant: string, seconds: number, phases: Phase[], verify?: () => void): Case => ({
    ...{ group: 'group', variant, phases, amount: { count: 1, unit: 'call' }, contract: 'matmul' },
    prepare({ onClose }) {
      onClose(() => log.push(`close ${variant}`));
      return {
        open: () => trial(variant, seconds, verify),
        openUser: async () => () => trial('theirs', seconds / 4),
      };
    },
  });
  const ceiling = (name: string, amount: number) => () => ({ ...trial(name, 1), amount });
  const ceilings = {
    flops: ceiling('flops', 100),
    bf16Ops: ceiling('bf16', 200),
    int8Ops: ceiling('int8', 400),
    bytes: ceiling('bytes', 10),
  };
  const measure = (cases: Case[], settings = {}) =>
    runGroup(
      cases.map((each) => ({ case: each, targets: [TARGET] })),
      { rounds: 3, sampleSeconds: 1, rotationBytes: 1, now: () => time, ceilings, ...settings },
    );
  return { log, caseOf, measure };
}

describe('a group', () => {
  test('gives the share of whichever ceiling binds, phase by phase', async () => {
    const { caseOf, measure } = simulate();
    const { results } = await measure([
      caseOf('arithmetic', 4, [{ flops: 300, bytes: 20 }]),
      caseOf('memory', 8, [{ flops: 100, bytes: 20 }]),
      caseOf('both', 8, [
        { int8Ops: 800, flops: 100, bytes: 10 },
        { int8Ops: 4, bytes: 10 },
      ]),
      { ...caseOf('sampling', 5, []), lowerBound: caseOf('floor', 2, []) },
      caseOf('neither', 1, []),
    ]);
    expect(results.map(({ share }) => share && [share.median, share.of])).toEqual([
      [0.75, 'flops'],
      [0.25, 'bytes'],
      [0.5, 'int8Ops'],
      [0.4, 'floor'],
      null,
    ]);
  });

  test('verifies first and last, takes turns, and so sees through drift', async () => {
    // Checks and warm-up log 9 entries, and a round logs 3.
    const { caseOf, measure, log } = simulate(({ length }) => Math.max(1, Math.ceil((length - 9) / 3)));
    const { results } = await measure([caseOf('a', 2, [{ flops: 100, bytes: 1 }])]);
    const checks = 'a,verify a,flops,verify flops,bytes,verify bytes';
    expect(log.join()).toBe(
      `${checks},a,flops,bytes,a,flops,bytes,flops,bytes,a,bytes,a,flops,${checks},close a`,
    );
    expect(results[0]).toMatchObject({
      rounds: [2, 4, 6],
      seconds: { median: 4, min: 2, max: 6 },
      share: { min: 0.5, max: 0.5 },
    });
  });

  test("repeats a short call, and gives a user's kernel's speed over ours", async () => {
    const { caseOf, measure } = simulate();
    const { results } = await measure([caseOf('a', 2 ** -10, [])], {
      user: { name: 'mine.ts', kernels: {} },
    });
    expect(results).toMatchObject([
      { contender: 'coppice', seconds: { median: 2 ** -10 }, speedup: null },
      { contender: 'mine.ts', speedup: { median: 4 } },
    ]);
    expect(results.map(({ calls, seconds }) => Math.round(calls * seconds.median))).toEqual([1, 1]);
  });

  test('does not take a pause of the machine for the end of its warm-up', async () => {
    const { caseOf, measure } = simulate(({ length }) => (length === 5 ? 2 ** 11 : 1));
    const { results } = await measure([caseOf('a', 2 ** -10, [])]);
    expect(Math.round(results[0].calls / 2 ** 10)).toBe(1);
  });

  test.for([1, 2])('ends if check %i fails, and closes its trials', async (failing) => {
    const { caseOf, measure, log } = simulate();
    let checks = 0;
    const verify = () => {
      if (++checks === failing) throw new WrongResult('no');
    };
    await expect(measure([caseOf('a', 1, [], verify)])).rejects.toThrow('group/a on portable×1: no');
    expect(log.slice(-2)).toEqual(['verify a', 'close a']);
  });
});

describe('a baseline', () => {
  const STEADY = [0.98, 1, 1.02];
  const scaled = (factor: number, values = STEADY) => values.map((value) => value * factor);
  const result = (rounds: number[], slowness: number | null = 1, name = 'a') => ({
    ...{ ...TARGET, case: name, contender: 'coppice', rounds },
    yardstick: slowness === null ? null : rounds.map(() => slowness),
  });
  const reportOf = (results, cpu = 'Z80') =>
    ({ path: 'old.json', machine: { cpu, gpu: null }, settings: { rotationBytes: 1 }, results }) as never;
  const outlying = [1, 1, 1, 1, 1, 1, 1, 1, 9];

  test.for([
    ['regressed', 'beyond the limit and the noise', result(STEADY), result(scaled(1.15))],
    ['unchanged', 'within the limit', result(STEADY), result(scaled(1.09))],
    ['unclear', 'within the noise', result([0.9, 1, 1.4]), result([1.1, 1.3, 1.5])],
    ['unclear', 'on a machine that has slowed as much', result(STEADY), result(scaled(1.3), 1.3)],
    ['regressed', 'on a machine that has slowed less', result(STEADY), result(scaled(2), 1.3)],
    ['unchanged', 'when only the ceiling has risen', result(STEADY), result(STEADY, 0.5)],
    ['regressed', 'in spite of one slow round in nine', result(outlying), result(scaled(1.2, outlying))],
    ['regressed', 'without a reference time', result(STEADY, null), result(scaled(1.2), null)],
    ['improved', 'when faster', result(STEADY), result(scaled(0.5))],
  ] as const)('finds a case %s %s', ([verdict, , before, after]) => {
    expect(compare(reportOf([before]), reportOf([after]), 0.1).changes).toMatchObject([{ verdict }]);
  });

  test('says what it could not compare, and what differs', () => {
    const before = reportOf([result(STEADY, 1, 'old'), result([1], 1, 'short')], '6502');
    expect(
      compare(before, reportOf([result(STEADY, 1, 'new'), result(scaled(9), 1, 'short')]), 0.1),
    ).toMatchObject({
      changes: [],
      notCompared: [
        { case: 'new on portable×1', reason: 'not in the baseline' },
        { case: 'short on portable×1', reason: 'fewer than 3 rounds' },
        { case: 'old on portable×1', reason: 'only in the baseline' },
      ],
      cautions: ["The baseline's CPU was 6502, and this run's is Z80."],
    });
  });
});
