// The math reward against Hugging Face's Math-Verify, with its default settings.
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { requirePython, runPython } from '../reference/python.js';
import { readPairs, rewardOf } from './rewards/support.js';

const SCRIPT = fileURLToPath(new URL('rewards/math_verify_verdicts.py', import.meta.url));

test('agrees with Math-Verify on at least 97% of the pairs', async (context) => {
  const pairs = readPairs('math-pairs.txt');
  const theirs = await runPython<boolean[]>(requirePython(context), [SCRIPT], pairs);
  const ours = await Promise.all(pairs.map(({ text, reference }) => rewardOf(math(), text, reference)));
  const differing = pairs.filter((_, i) => ours[i] !== Number(theirs[i]));
  console.log(`${pairs.length - differing.length} of ${pairs.length} verdicts agree; not`, differing);
  expect(pairs.length).toBeGreaterThanOrEqual(300);
  expect(differing.length / pairs.length).toBeLessThanOrEqual(0.03);
});
