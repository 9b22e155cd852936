import { expect, test, vi } from 'vitest';
import { checkMathAnswer, math } from '../../lib/envs/rewards/math/reward.js';
import { rewardOf } from './rewards/support.js';

const imported = vi.hoisted(() => vi.fn());
vi.mock('@cortex-js/compute-engine', () => {
  imported();
  return {
    ComputeEngine: class {
      latexDictionary = [];
    },
  };
});

test('plain numbers never load the parser, and preload loads it at set-up', async () => {
  const lazy = math();
  await lazy.setUp?.();
  expect(checkMathAnswer('\\sqrt{2}')).toBeUndefined();
  expect(await rewardOf(lazy, 'so \\boxed{\\frac34}', '0.75')).toBe(1);
  expect(await rewardOf(lazy, '\\boxed{(1, 2)}', '(1, 3)')).toBe(0);
  expect(await rewardOf(lazy, 'I do not know', 3)).toBe(0);
  expect(imported).not.toHaveBeenCalled();

  await math({ preload: true }).setUp?.();
  expect(imported).toHaveBeenCalledOnce();
});
