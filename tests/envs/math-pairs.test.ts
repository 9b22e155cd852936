import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { readPairs, rewardOf } from './rewards/support.js';

const pairs = ['math-pairs.txt', 'math-pairs-second.txt'].flatMap(readPairs);

test.each(pairs)('$text against $reference: $equal', async ({ reference, text, equal }) => {
  expect(await rewardOf(math(), text, reference)).toBe(Number(equal));
});
