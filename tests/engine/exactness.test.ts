import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Engine } from '../../lib/index.js';
import { FAMILIES, fixture } from '../model/support.js';
import { seeded } from '../random.js';
import { bytesForBlocks, open } from './support.js';

const stem = seeded(1).ids(140, 280);

/** Prompts leave a common stem at any token. At most 140 + 20 + 30 tokens: 12 blocks. */
const requests = fc
  .record({
    shared: fc.integer({ min: 1, max: stem.length }),
    own: fc.array(fc.nat(3), { maxLength: 20 }),
    n: fc.integer({ min: 1, max: 5 }),
    maxTokens: fc.integer({ min: 2, max: 30 }),
    temperature: fc.constantFrom(0, 0.3, 1, 1.4),
    adaptiveTemperature: fc.constantFrom(undefined, { pivot: 3, min: 0, max: 6, strength: 0.5 }),
    topK: fc.constantFrom(0, 20),
    topP: fc.constantFrom(1, 0.9),
    minP: fc.constantFrom(0, 0.05),
    seed: fc.nat(2),
  })
  .map(({ shared, own, ...knobs }) => ({ prompt: [...stem.slice(0, shared), ...own], ...knobs }));

async function oneAtATime(engine: Engine, request) {
  const samples = [];
  for (let rngStream = 0; rngStream < request.n; rngStream++) {
    await engine.clearCache();
    samples.push(...(await engine.generate({ ...request, n: 1, rngStream })));
  }
  return samples;
}

async function expectResumesAndScores(engine: Engine, request, sample, rngStream: number) {
  const { prompt, temperature, maxTokens } = request;
  const cut = sample.tokens.length >> 1;
  const [[score], [rest]] = await Promise.all([
    engine.score({ prompt, completions: [sample.tokens], temperature }),
    engine.generate({
      ...request,
      prompt: [...prompt, ...sample.tokens.subarray(0, cut)],
      n: 1,
      rngStream,
      maxTokens: maxTokens - cut,
    }),
  ]);
  for (const key of ['tokens', 'logprobs', 'entropy']) expect(score[key]).toEqual(sample[key]);
  for (const key of ['tokens', 'logprobs', 'samplingLogprobs', 'entropy']) {
    expect(rest[key]).toEqual(sample[key].subarray(cut));
  }
}

test.each([
  ...FAMILIES.map((family) => [family, 'exact'] as const),
  ['qwen3', 'int8'] as const,
  ['gemma3_text', 'int8'] as const,
])(
  '%s, %s: no bit depends on batch, threads, cache hits, preemption, resuming or scoring',
  async (family, precision) => {
    const reference = await open(fixture(family), { threads: 1, precision });
    let preemptions = 0;
    const property = fc.asyncProperty(
      fc.array(requests, { minLength: 3, maxLength: 7 }),
      fc.integer({ min: 1, max: 4 }),
      fc.constantFrom(12, 13, 19, 500),
      async (batch, threads, blocks) => {
        const expected = [];
        for (const request of batch) expected.push(await oneAtATime(reference, request));

        const cacheBytes = bytesForBlocks(reference, blocks);
        const engine = await Engine.load(fixture(family), { threads, cacheBytes, precision });
        for (const _cache of ['cold', 'warm']) {
          expect(await Promise.all(batch.map((request) => engine.generate(request)))).toEqual(expected);
        }
        await Promise.all(
          batch.flatMap((request, i) =>
            expected[i].map((sample, stream) => expectResumesAndScores(engine, request, sample, stream)),
          ),
        );
        const stats = engine.stats();
        expect([stats.blocks.held, stats.blocks.idle + stats.blocks.free]).toEqual([0, blocks]);
        preemptions += stats.preemptions;
        await engine.close();
      },
    );
    await fc.assert(property, { seed: 11, numRuns: 10 });
    expect(preemptions).toBeGreaterThan(0);
  },
);

test('more sequences and rows than one step holds give the same bits', async () => {
  const engine = await open(fixture('qwen3'));
  const request = { prompt: stem, maxTokens: 6, seed: 1, ignoreEos: true };
  const samples = await engine.generate({ ...request, n: 700 });
  const scores = await engine.score({ prompt: stem, completions: samples.map(({ tokens }) => tokens) });
  expect(scores.map(({ logprobs }) => logprobs)).toEqual(samples.map(({ logprobs }) => logprobs));
  await engine.clearCache();
  expect(await engine.generate({ ...request, rngStream: 699 })).toEqual([samples[699]]);
});
