import { expect, onTestFinished } from 'vitest';
import { KV_DTYPES, PRECISIONS } from '../../lib/engine/numerics.js';
import { Engine, type EngineOptions } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { fixture, readJson } from '../model/support.js';

/** The default comes first. */
export const ALL_NUMERICS = PRECISIONS.flatMap((precision) =>
  KV_DTYPES.map((kvDtype) => ({ precision, kvDtype })),
);

/** Closed when the test ends. */
export async function open(folder: string, options?: EngineOptions): Promise<Engine> {
  const engine = await Engine.load(folder, options);
  onTestFinished(() => engine.close());
  return engine;
}

export function bytesForBlocks(engine: Engine, blocks: number): number {
  const stats = engine.stats();
  return (stats.cacheBytes / stats.blocks.total) * blocks;
}

/** After samples that stop at once, the engine admits more than its cache can hold. */
export function misleadForecast(engine: Engine) {
  const stopTokens = Array.from({ length: engine.model.vocabSize }, (_, id) => id);
  return engine.generate({ prompt: [1], n: 16, maxTokens: 2, stopTokens, seed: 0 });
}

/** For an engine on one of the fixtures. */
export async function expectLikeTransformers(
  engine: Engine,
  family: string,
  tolerance: number,
): Promise<void> {
  const { sequences, greedy } = readJson(fixture(family), 'expected.json');
  for (const { tokens, logprobs, entropy } of sequences) {
    const [score] = await engine.score({ prompt: tokens.slice(0, 1), completions: [tokens.slice(1)] });
    expectClose(score.logprobs, logprobs, tolerance);
    expectClose(score.entropy, entropy, tolerance);
  }
  const [best] = await engine.generate({
    prompt: greedy.prompt,
    temperature: 0,
    maxTokens: 24,
    ignoreEos: true,
  });
  expect([...best.tokens]).toEqual(greedy.tokens);
}
