import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { type OffPolicyOptions, offPolicyValue } from '../../lib/index.js';
import { expectClose } from '../expect.js';

const { batch, cases } = JSON.parse(
  readFileSync(new URL('../fixtures/off-policy-obp.json', import.meta.url), 'utf8'),
) as {
  batch: Record<string, number[]>;
  cases: { name: string; options: OffPolicyOptions; value: number }[];
};
const input = Object.fromEntries(
  Object.entries(batch).map(([name, values]) => [name, Float64Array.from(values)]),
);

test.each(cases)("$options is Open Bandit Pipeline's $name", ({ options, value }) => {
  expectClose([offPolicyValue(input as never, options).value], [value], 1e-12);
});
