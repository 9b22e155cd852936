import { expect, test } from 'vitest';
import { Engine, rollout } from '../../lib/index.js';
import { fixture } from '../model/support.js';
import { open } from './support.js';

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
