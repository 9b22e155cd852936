import { expect, test, vi } from 'vitest';
import { math } from '../../lib/envs/index.js';
import { rewardOf } from './rewards/support.js';
import { checksOf } from './support.js';

const mathChecks = checksOf('math');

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
  expect(mathChecks.checkAnswer?.('\\sqrt{2}', {})).toBeUndefined();
  expect(await rewardOf(lazy, 'so \\boxed{\\frac34}', '0.75')).toBe(1);
  expect(await rewardOf(lazy, '\\boxed{(1, 2)}', '(1, 3)')).toBe(0);
  expect(await rewardOf(lazy, 'I do not know', 3)).toBe(0);
  expect(imported).not.toHaveBeenCalled();

  await math({ preload: true }).setUp?.();
  expect(imported).toHaveBeenCalledOnce();
});
