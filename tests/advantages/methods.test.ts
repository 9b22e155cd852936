import { describe, expect, test } from 'vitest';
import * as advantages from '../../lib/advantages/index.js';
import { expectClose, expectError } from '../expect.js';
import { type Batch, columnsOf, makeBatch } from './batch.js';
import { filterFormulas } from './formulas/filters.js';
import { groupFormulas } from './formulas/groups.js';
import { rewardFormulas } from './formulas/rewards.js';
import { statefulFormulas } from './formulas/stateful.js';
import { tokenFormulas } from './formulas/tokens.js';
import { treeFormulas } from './formulas/trees.js';

type Output = Float32Array | Record<string, Float32Array>;
// The methods over whole data sets are in trajectories.test.ts.
const { blocks, rw, aw, aLol, sirius, tq, saco, ...exported } = advantages;
const methods = exported as unknown as Record<string, (input: object, options?: object) => Output>;
const formulas = {
  ...groupFormulas,
  ...tokenFormulas,
  ...treeFormulas,
  ...statefulFormulas,
  ...rewardFormulas,
  ...filterFormulas,
};

const named = <T extends ArrayLike<number>>(output: T | Record<string, T>) =>
  ('length' in output ? { result: output } : output) as Record<string, T>;

/** To float32's precision. NaN matches only where the formula gives it: in the rewards of unscored rows. */
function expectMatch(actual: Float32Array, expected: number[]): void {
  expect(Array.from(actual, Number.isNaN)).toEqual(expected.map(Number.isNaN));
  const relative = (value: number, i: number) => (value || 0) / Math.max(1, Math.abs(expected[i] || 0));
  expectClose(Array.from(actual, relative), expected.map(relative), 2e-7);
}

test('every method has a formula', () => {
  expect(Object.keys(methods).sort()).toEqual(Object.keys(formulas).sort());
});

describe.each(Object.entries(formulas))('%s', (name, formula) => {
  const method = methods[name];
  const inputOf = (batch: Batch) => formula.input(columnsOf(batch), blocks.tracker());
  const input = inputOf(makeBatch(0));

  test.each([{}, ...(formula.variants ?? [])])('follows its formula over four steps, with %j', (options) => {
    const tracker = blocks.tracker();
    const memory = new Map();
    for (const seed of [1, 2, 3, 4]) {
      const batch = makeBatch(seed);
      const actual = method(formula.input(columnsOf(batch), tracker), options);
      const expected = named(
        formula.expected({ ...batch, memory, actual: actual as never }, options as never),
      );
      expect(Object.keys(named(actual)).sort()).toEqual(Object.keys(expected).sort());
      for (const [key, values] of Object.entries(named(actual))) {
        expect(values.some((value) => Math.abs(value) > 0)).toBe(true);
        expectMatch(values, expected[key]);
      }
    }
  });

  test('leaves its input as it was', () => {
    method(input);
    expect({ ...input, tracker: null }).toEqual({ ...inputOf(makeBatch(0)), tracker: null });
  });

  test('takes an empty batch', () => {
    for (const values of Object.values(named(method(inputOf({ rows: [], nodes: [] })))))
      expect(values).toHaveLength(0);
  });

  test('names an unknown option or input', () => {
    expectError(() => method(input, { epsilom: 1 }), "'epsilom'");
    expectError(() => method({ ...input, masks: 1 }), "'masks'");
  });

  test('names an input that is missing, too short or infinite', () => {
    const arrays = Object.keys(input).filter((key) => ArrayBuffer.isView(input[key]));
    for (const key of Object.keys(input)) {
      const without = () => method({ ...input, [key]: undefined });
      if (key !== 'mask' && !formula.optional?.includes(key)) expectError(without, `${key}: expected`);
    }
    for (const key of arrays.filter((key) => key !== 'offsets')) {
      const array = input[key] as Float32Array;
      const shortened = () => method({ ...input, [key]: array.subarray(0, -1) });
      if (arrays.length > 1 || 'parts' in input) expectError(shortened, `${array.length - 1}`);
      if (!(array instanceof Float32Array)) continue;
      const at = array.findIndex(Number.isFinite);
      expectError(
        () => method({ ...input, [key]: array.with(at, -Infinity) }),
        `${key}[${at}]`,
        'NON_FINITE',
      );
    }
  });

  const tokenCount = (input.mask as Uint8Array | undefined)?.length;
  if (Object.values(named(method(input)))[0].length === tokenCount) {
    test('gives zeros for an empty mask', () => {
      for (const values of Object.values(named(method({ ...input, mask: new Uint8Array(tokenCount) })))) {
        expect(values).toEqual(new Float32Array(tokenCount));
      }
    });
  }
});

describe('equal rewards and groups of one give exact zeros', () => {
  const batch = makeBatch(5);
  for (const row of batch.rows) row.reward = Math.abs(row.group % 2) || 0.1;
  for (const node of batch.nodes) node.reward = 0.1;
  const columns = columnsOf(batch);
  // In float64, where the mean of three times 0.1 is not 0.1.
  columns.grouped.rewards = Float64Array.from(batch.rows, (row) => row.reward) as never;
  columns.forest.rewards = Float64Array.from(batch.nodes, (node) => node.reward) as never;

  test.each([
    ...[
      'grpo',
      'drGrpo',
      'rloo',
      'opo',
      'litePpo',
      'gpg',
      'bnpo',
      'pshw',
      'seedGrpo',
      'poppy',
      'passAtK',
      'passAtKBest',
    ],
    ...[
      'reinforcePlusPlusBaseline',
      'dcpo',
      'treeGrpo',
      'treePo',
      'treeRl',
      'segmentPo',
      'xrpo',
      'aspo',
      'apoAsymmetric',
    ],
    ...['hicra', 'attentionCredit', 'aepoAgentic', 'rlPlus', 'hapoToken', 'hapoTokenRedistributed', 'drpo'],
  ])('%s', (name) => {
    const result = methods[name](formulas[name].input(columns, blocks.tracker())) as Float32Array;
    expect(result).toEqual(new Float32Array(result.length));
  });
});
