import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Engine, type EngineOptions, Learner, type Objective, objectives } from '../../lib/index.js';
import { warmLearner } from '../learner/support.js';
import { FAMILIES, fixture, temporaryFolder } from '../model/support.js';
import { seeded } from '../random.js';
import { ALL_NUMERICS, bytesForBlocks, misleadForecast, open } from './support.js';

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
    adapter: fc.constantFrom(undefined, 'learner'),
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
  const { prompt, temperature, maxTokens, adapter } = request;
  const cut = sample.tokens.length >> 1;
  const [[score], [rest]] = await Promise.all([
    engine.score({ prompt, completions: [sample.tokens], temperature, adapter }),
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

const GAP = {
  ...objectives.sft(),
  metrics: { gap: ['abs', ['sub', 'logprobs', 'oldLogprobs']] },
} as Objective;

/** The samples of its adapter, without their versions, so that it must compute every token. */
async function expectLearnerAgrees(learner: Learner, batch, samples) {
  const episodes = batch.flatMap(({ prompt, temperature, adapter }, i) =>
    samples[i]
      .filter(() => adapter)
      .map(({ tokens, logprobs }) => ({ promptIds: prompt, completionIds: tokens, logprobs, temperature })),
  );
  if (episodes.length > 0) expect((await learner.gradients(episodes, GAP)).metrics.gap).toBe(0);
  return episodes.length;
}

/** Each model meets all of these. Where `threads` is left out, it is drawn. */
const ENGINES: (EngineOptions & { blocks: number })[] = [
  { blocks: 12, speculation: 'always', threads: 1 },
  { blocks: 13, speculation: false, threads: 3 },
  { blocks: 19, maxSequences: 5, maxStepTokens: 23, speculation: true },
  { blocks: 500, speculation: 'always', threads: 64 },
];

/** Every family at the default, and every other precision and KV type on the families in turn. */
const MODELS = [
  ...FAMILIES.map((family) => ({ family, ...ALL_NUMERICS[0] })),
  ...ALL_NUMERICS.slice(1).map((numerics, i) => ({ family: FAMILIES[i % FAMILIES.length], ...numerics })),
].map((model, seed) => ({ ...model, seed: seed + 100 * Number(process.env.FUZZ_SEED ?? 0) }));
const RUNS = Number(process.env.FUZZ_SCALE ?? 1);

test.each(MODELS)(
  '$family at $precision with $kvDtype KV: no bit depends on batch, threads, cache, preemption, speculation, resuming, scoring or training',
  async ({ family, seed, ...numerics }) => {
    const adapter = temporaryFolder();
    await (await warmLearner(family)).save(adapter, { optimizer: false });
    const reference = await open(fixture(family), { ...numerics, threads: 1, speculation: false });
    await reference.loadAdapter('learner', adapter);
    const seen = { preemptions: 0, acceptedTokens: 0, trained: 0 };

    async function check(batch, { blocks, ...options }: (typeof ENGINES)[number]) {
      const expected = [];
      for (const request of batch) expected.push(await oneAtATime(reference, request));

      const cacheBytes = bytesForBlocks(reference, blocks);
      const engine = await Engine.load(fixture(family), { ...numerics, ...options, cacheBytes });
      const learner = await Learner.load(engine, { adapter });
      await misleadForecast(engine);
      for (const _cache of ['cold', 'warm']) {
        expect(await Promise.all(batch.map((request) => engine.generate(request)))).toEqual(expected);
      }
      await Promise.all(
        batch.flatMap((request, i) =>
          expected[i].map((sample, stream) => expectResumesAndScores(engine, request, sample, stream)),
        ),
      );
      seen.trained += await expectLearnerAgrees(learner, batch, expected);
      const stats = engine.stats();
      expect([stats.blocks.held, stats.blocks.idle + stats.blocks.free]).toEqual([0, blocks]);
      seen.preemptions += stats.preemptions;
      seen.acceptedTokens += stats.acceptedTokens;
      await learner.close();
      await engine.close();
    }

    for (const [i, engine] of ENGINES.entries()) {
      const property = fc.asyncProperty(
        fc.array(requests, { minLength: 4, maxLength: 7 }),
        fc.integer({ min: 2, max: 63 }),
        (batch, threads) => check(batch, { threads, ...engine }),
      );
      await fc.assert(property, { seed: seed * ENGINES.length + i, numRuns: RUNS, unbiased: true });
    }
    for (const [name, count] of Object.entries(seen)) expect(count, name).toBeGreaterThan(0);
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
