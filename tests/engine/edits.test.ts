// Penalties, bias and a minimum length; streaming; top logprobs of a score.
import { expect, test } from 'vitest';
import type { GenerateRequest } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { expectRefusal, fixture } from '../model/support.js';
import { open } from './support.js';

const prompt = [5, 9, 5, 40, 41, 42, 9];

test('edits change the draw as in vLLM, and leave logprobs and neighbours alone', async () => {
  const engine = await open(fixture('qwen3'));
  const { vocabSize } = engine.model;
  const plain = { prompt, n: 19, maxTokens: 12, temperature: 0.8, seed: 3, ignoreEos: true };
  const edits = { presencePenalty: -1.5, frequencyPenalty: 0.4, logitBias: { 7: 6, 8: -Infinity } };
  const alone = await engine.generate(plain);
  const [beside, edited] = await Promise.all([
    engine.generate(plain),
    engine.generate({ ...plain, ...edits }),
  ]);
  expect(beside).toEqual(alone);

  const scores = await engine.score({
    prompt,
    completions: edited.map(({ tokens }) => tokens),
    temperature: 0.8,
    topLogprobs: vocabSize,
  });
  for (const [i, { tokens, logprobs, entropy, samplingLogprobs }] of edited.entries()) {
    expect([logprobs, entropy]).toEqual([scores[i].logprobs, scores[i].entropy]);
    const top = scores[i].topLogprobs;
    const expected = [...tokens].map((token, t) => {
      const logits = new Float64Array(vocabSize);
      for (let k = t * vocabSize; k < (t + 1) * vocabSize; k++)
        logits[top?.tokens[k] ?? NaN] = 0.8 * (top?.logprobs[k] ?? NaN);
      logits[7] += 6;
      logits[8] = -Infinity;
      for (const seen of tokens.subarray(0, t)) logits[seen] -= 0.4;
      for (const seen of new Set(tokens.subarray(0, t))) logits[seen] += 1.5;
      return logits[token] / 0.8 - Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit / 0.8), 0));
    });
    expectClose(samplingLogprobs, expected, 1e-4);
  }
  expect(edited.some(({ tokens }) => new Set(tokens).size < 11)).toBe(true);
});

test('a repetition penalty covers the prompt, and lowers logits of either sign', async () => {
  const engine = await open(fixture('qwen3'));
  const next = async (logitBias: Record<number, number>) =>
    (await engine.generate({ prompt, temperature: 0, maxTokens: 1, repetitionPenalty: 2, logitBias }))[0]
      .tokens[0];
  expect([await next({ 40: 1000, 77: 600 }), await next({ 40: 1000, 77: 400 })]).toEqual([77, 40]);
  const low = Object.fromEntries(Array.from({ length: engine.model.vocabSize }, (_, id) => [id, -9000]));
  expect([
    await next({ ...low, 40: -1000, 77: -1900 }),
    await next({ ...low, 40: -1000, 77: -2100 }),
  ]).toEqual([77, 40]);
});

test('no stop counts before minTokens', async () => {
  const engine = await open(fixture('qwen3'));
  const [[a], [eos]] = [await engine.tokenizer.encode('7'), engine.model.eosTokens];
  const lengthWith = async (more: Partial<GenerateRequest>) =>
    (await engine.generate({ prompt, minTokens: 5, ...more }))[0].tokens.length;
  expect([
    await lengthWith({ logitBias: { [eos]: 100 } }),
    await lengthWith({ logitBias: { [a]: 100 }, stop: '77' }),
  ]).toEqual([6, 6]);
  expect(await engine.generate({ prompt, minTokens: 5, logitBias: { [a]: 100 }, stop: '77' })).toMatchObject([
    { text: '7777' },
  ]);
  await expectRefusal(lengthWith({ logitBias: { 9999: 1 } }), 'INVALID_ARGUMENT', 'logitBias');
  await expectRefusal(lengthWith({ repetitionPenalty: 0 }), 'INVALID_ARGUMENT', 'repetitionPenalty');
});

test('streamed tokens add up to the results, and each sample ends once', async () => {
  const engine = await open(fixture('qwen3'));
  const news: Parameters<NonNullable<GenerateRequest['onTokens']>>[0][] = [];
  const stopTokens = Array.from({ length: 30 }, (_, id) => id);
  const options = {
    prompt,
    n: 7,
    maxTokens: 11,
    seed: 1,
    rngStream: 2 ** 32 - 9,
    stopTokens,
    topLogprobs: 2,
    rawLogprobs: true,
  };
  const results = await engine.generate({ ...options, onTokens: (each) => news.push(each) });
  expect(new Set(results.map(({ finishReason }) => finishReason)).size).toBe(2);
  for (const [index, result] of results.entries()) {
    const own = news.filter((each) => each.index === index);
    for (const key of [
      'tokens',
      'logprobs',
      'samplingLogprobs',
      'entropy',
      'versions',
      'rawLogprobs',
    ] as const) {
      expect(own.flatMap((each) => [...(each[key] ?? [])])).toEqual([...result[key]]);
    }
    expect(own.flatMap(({ topLogprobs }) => [...(topLogprobs?.tokens ?? [])])).toEqual([
      ...result.topLogprobs.tokens,
    ]);
    expect(own.map(({ finishReason }) => finishReason)).toEqual([
      ...Array(own.length - 1).fill(null),
      result.finishReason,
    ]);
  }

  const onTokens = () => {
    throw new Error('full');
  };
  await expect(engine.generate({ prompt, n: 64, ignoreEos: true, onTokens })).rejects.toThrow('full');
  expect(engine.stats().blocks.held).toBe(0);
});
