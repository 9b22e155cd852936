import { expect, test } from 'vitest';
import { Engine, rollout } from '../../lib/index.js';
import { fixture } from '../model/support.js';
import { bytesForBlocks, open } from './support.js';

test('the limits follow the threads, unless they are given', async () => {
  const limitsOf = async (options: Parameters<typeof open>[1]) => {
    const engine = await open(fixture('qwen3'), { device: 'cpu', ...options });
    return [engine.maxSequences, engine.stats().maxStepTokens];
  };
  expect(await limitsOf({ threads: 2 })).toEqual([256, 512]);
  expect(await limitsOf({ threads: 16 })).toEqual([512, 1024]);
  expect(await limitsOf({ threads: 2, maxSequences: 1000 })).toEqual([1000, 2000]);
  expect(await limitsOf({ threads: 2, maxSequences: 3, maxStepTokens: 7 })).toEqual([3, 7]);
  await expect(Engine.load(fixture('qwen3'), { maxSequences: 0 })).rejects.toThrow(/maxSequences/);
});

test('4,096 sequences share each step, with the bits that they have a few at a time', async () => {
  const request = { prompt: [5, 6, 7], n: 4096, maxTokens: 3, seed: 1, ignoreEos: true };
  const engine = await open(fixture('qwen3'), { maxSequences: 4096, speculation: false });
  const samples = await engine.generate(request);
  expect(engine.stats().steps).toBe(3);
  const narrow = await open(fixture('qwen3'), { maxSequences: 3, maxStepTokens: 2 });
  expect(await narrow.generate({ ...request, n: 8, rngStream: 4088 })).toEqual(samples.slice(4088));
});

test('a rollout keeps as many episodes in flight as the engine runs', async () => {
  const engine = await open(fixture('qwen3'), { maxSequences: 300 });
  await engine.pause();
  const tasks = Array.from({ length: 310 }, (_, i) => ({ prompt: [1 + (i % 9)] }));
  const groups = rollout({ policy: engine, tasks, sampling: { maxTokens: 1 } });
  const first = groups.next();
  await expect.poll(() => engine.stats().waitingSequences).toBe(300);
  await engine.resume();
  await first;
  await groups.return(undefined);
});

test('a sample that needs the whole cache gets it from those that wait', async () => {
  const ample = await open(fixture('qwen3'));
  const engine = await open(fixture('qwen3'), { cacheBytes: bytesForBlocks(ample, 4) });
  // Samples that stop at once mislead the forecast, so that the cache overflows.
  const stopTokens = [...Array(engine.model.vocabSize).keys()];
  await engine.generate({ prompt: [1], n: 64, maxTokens: 2, stopTokens });
  const whole = {
    seed: 1,
    ignoreEos: true,
    prompt: [3, 4, 5],
    n: 3,
    maxTokens: 61,
    stopTokens: [0],
    logitBias: { 0: -100 },
  };
  expect(await engine.generate(whole)).toEqual(await ample.generate(whole));
  expect(engine.stats().recomputedTokens).toBeGreaterThan(0);
  expect(engine.stats().blocks.held).toBe(0);
});
