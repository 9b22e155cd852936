import { expect, test } from 'vitest';
import { Engine, type NewTokens } from '../../lib/index.js';
import { expectRefusal, fixture } from '../model/support.js';
import { open } from './support.js';

const request = { prompt: 'one two one two', n: 2, temperature: 0.2, seed: 1, maxTokens: 60, topLogprobs: 2 };

test('drafts save steps, and change neither the samples nor what is streamed', async () => {
  const run = async (speculation: boolean | 'always') => {
    const engine = await open(fixture('qwen3'), { speculation });
    await engine.generate(request);
    await engine.updateWeights(fixture('qwen3')); // drops the cache, but not the earlier samples
    const streamed: number[][] = [[], []];
    const onTokens = ({ index, tokens }: NewTokens) => streamed[index].push(...tokens);
    return { samples: await engine.generate({ ...request, onTokens }), streamed, stats: engine.stats() };
  };
  const [plain, auto, always] = await Promise.all([run(false), run(true), run('always')]);
  for (const { samples, streamed, stats } of [auto, always]) {
    expect([samples, streamed]).toEqual([plain.samples, plain.streamed]);
    expect(stats.generatedTokens).toBe(plain.stats.generatedTokens);
  }
  expect(plain.stats).toMatchObject({ draftedTokens: 0, acceptedTokens: 0 });
  expect(always.stats.steps).toBeLessThan(plain.stats.steps * 0.75);
  expect(always.stats.acceptedTokens).toBeGreaterThan(0);
  expect(always.stats.draftedTokens).toBeGreaterThan(always.stats.acceptedTokens);
});

test('an unknown choice is refused', async () => {
  const loading = Engine.load(fixture('qwen3'), { speculation: 'yes' as 'always' });
  await expectRefusal(loading, 'INVALID_ARGUMENT', "true, false or 'always'");
});
