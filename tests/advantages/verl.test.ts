import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { advantages } from '../../lib/index.js';
import { expectClose } from '../expect.js';

const verl = JSON.parse(readFileSync(new URL('../fixtures/objectives-verl.json', import.meta.url), 'utf8'));

test.each<{ estimator: 'grpo'; options: object; expected: number[] }>(verl.advantages)(
  '$estimator agrees with verl',
  ({ estimator, options, expected }) => {
    const input = {
      rewards: Float32Array.from(verl.rows.rewards),
      groups: Int32Array.from(verl.rows.groups),
      lengths: Int32Array.from(verl.rows.lengths),
    };
    expectClose(advantages[estimator](input, options), expected, 1e-6);
  },
);

test('gae agrees with verl', () => {
  const { input, options, expected } = verl.gae;
  const actual = advantages.gae(
    {
      offsets: Int32Array.from(input.offsets),
      mask: Uint8Array.from(input.mask),
      rewards: Float32Array.from(input.rewards),
      values: Float32Array.from(input.values),
    },
    options,
  );
  expectClose(actual.advantages, expected.advantages, 1e-6);
  expectClose(actual.returns, expected.returns, 1e-6);
});
