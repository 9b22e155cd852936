import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { policyLoss } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { presetOf } from './compare.js';

interface Case {
  objective: string;
  options: object;
  weights?: number[];
  expected: { loss: number; gradLogprobs: number[]; gradEntropy?: number[] };
}

const verl: { batch: Record<string, number[]>; losses: Case[] } = JSON.parse(
  readFileSync(new URL('../fixtures/objectives-verl.json', import.meta.url), 'utf8'),
);
const { offsets, mask, ...floats } = verl.batch;
const batch = {
  offsets: Int32Array.from(offsets),
  mask: Uint8Array.from(mask),
  ...Object.fromEntries(Object.entries(floats).map(([name, values]) => [name, Float32Array.from(values)])),
};

test.each(verl.losses)(
  '$objective $options agrees with verl',
  ({ objective, options, weights, expected }) => {
    const actual = policyLoss(
      { ...batch, weights: weights && Float32Array.from(weights) },
      presetOf(objective, options),
    );
    expectClose([actual.loss], [expected.loss], 1e-6);
    expectClose(actual.gradLogprobs, expected.gradLogprobs, 1e-7);
    expectClose(actual.gradEntropy, expected.gradEntropy ?? mask.map(() => 0), 1e-9);
  },
);
