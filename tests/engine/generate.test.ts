import { describe, expect, test } from 'vitest';
import { expectClose } from '../expect.js';
import { copyOf, editTensors, expectRefusal, fixture } from '../model/support.js';
import { seeded } from '../random.js';
import { bytesForBlocks, open } from './support.js';

const prompt = seeded(2).ids(75, 280);
const plain = { prompt, maxTokens: 32, seed: 1, ignoreEos: true };
const keysOf = (samples) => samples.map(({ tokens }) => tokens.join());

describe('sampling', () => {
  test('one seed gives n different samples, and the same ones again', async () => {
    const engine = await open(fixture('llama'));
    const first = keysOf(await engine.generate({ ...plain, n: 8 }));
    expect(new Set(first).size).toBe(8);
    expect(keysOf(await engine.generate({ ...plain, n: 8, seed: 0 }))).not.toEqual(first);
    expect(keysOf(await engine.generate({ ...plain, n: 8 }))).toEqual(first);
    const unseeded = { ...plain, seed: undefined };
    expect(keysOf(await engine.generate(unseeded))).not.toEqual(keysOf(await engine.generate(unseeded)));
  });

  test('different prompts share no noise', async () => {
    const engine = await open(fixture('llama'));
    const uniform = { ...plain, temperature: 1e9 };
    const [[a], [b]] = await Promise.all(
      [[1], [2]].map((ids) => engine.generate({ ...uniform, prompt: ids })),
    );
    expect(a.tokens.filter((token, i) => token === b.tokens[i]).length).toBeLessThan(3);
  });

  test("the checkpoint's top_k and repetition penalty are not inherited", async () => {
    const engine = await open(fixture('qwen2'));
    const samples = await engine.generate({ ...plain, n: 400, maxTokens: 1 });
    expect(new Set(keysOf(samples)).size).toBeGreaterThan(20);
    expect(samples[0].sampling).toEqual({ temperature: 1, topK: 0, topP: 1, minP: 0 });
    for (const sample of samples) expect(sample.samplingLogprobs).toEqual(sample.logprobs);
  });

  test('an adaptive temperature moves the draw, and logprobs stay as scored', async () => {
    const engine = await open(fixture('qwen3'));
    const [temperature, pivot, min, max] = [0.7, 1, 0.01, 6];
    const adaptiveTemperature = { pivot, min, max };
    const [sample] = await engine.generate({ ...plain, maxTokens: 8, temperature, adaptiveTemperature });
    expect(sample.sampling.adaptiveTemperature).toEqual({ pivot, min, max, strength: 0.05 });

    const scoreAt = async (temperature: number) =>
      (await engine.score({ prompt, completions: [sample.tokens], temperature }))[0];
    const [base, untempered] = await Promise.all([temperature, 1].map(scoreAt));
    expect([sample.logprobs, sample.entropy]).toEqual([base.logprobs, base.entropy]);
    const drawnAt = Array.from(untempered.entropy, async (nats, i) => {
      const z = Math.log(nats / pivot) / Math.abs(Math.log((nats > pivot ? max : min) / pivot));
      return (await scoreAt(temperature * (1 + 0.05 * z))).logprobs[i];
    });
    expectClose(sample.samplingLogprobs, await Promise.all(drawnAt), 1e-5);

    const disordered = { pivot: 7, min, max };
    await expect(engine.generate({ ...plain, adaptiveTemperature: disordered })).rejects.toThrow(
      'adaptiveTemperature: expected min <= pivot <= max',
    );
  });

  test('raw and top logprobs come on request', async () => {
    const engine = await open(fixture('qwen3'));
    const request = { ...plain, maxTokens: 5, temperature: 0.6, topP: 0.8 };
    const [[bare], [sample]] = await Promise.all([
      engine.generate(request),
      engine.generate({ ...request, rawLogprobs: true, topLogprobs: 3 }),
    ]);
    const { rawLogprobs, topLogprobs, ...rest } = sample;
    expect(rest).toEqual(bare);
    const [raw] = await engine.score({ prompt, completions: [sample.tokens] });
    expect(rawLogprobs).toEqual(raw.logprobs);

    const everyToken = Array.from({ length: engine.model.vocabSize }, (_, id) => [id]);
    const context = [...prompt, ...sample.tokens.subarray(0, 4)];
    const scores = await engine.score({ prompt: context, completions: everyToken, temperature: 0.6 });
    const best = scores.sort((a, b) => b.logprobs[0] - a.logprobs[0]).slice(0, 3);
    expect([...topLogprobs.tokens.subarray(12)]).toEqual(best.map(({ tokens }) => tokens[0]));
    expect([...topLogprobs.logprobs.subarray(12)]).toEqual(best.map(({ logprobs }) => logprobs[0]));
  });

  test('text, messages and ids are prompts; strings are completions', async () => {
    const engine = await open(fixture('llama'));
    const messages = [{ role: 'user', content: 'the sum' }];
    const [fromText] = await engine.generate({ prompt: 'the sum', maxTokens: 1 });
    const [fromChat] = await engine.generate({ prompt: messages, maxTokens: 1 });
    expect([...fromText.promptTokens]).toEqual(await engine.tokenizer.encode('the sum'));
    expect([...fromChat.promptTokens]).toEqual(await engine.tokenizer.chat(messages));
    const [score, empty] = await engine.score({ prompt: messages, completions: [' is', ''] });
    expect(await engine.tokenizer.decode(score.tokens)).toBe(' is');
    expect([empty.logprobs.length, score.version, fromText.versions[0]]).toEqual([0, 0, 0]);
  });
});

describe('stopping', () => {
  test('any EOS id ends a sample, in tokens but not in text', async () => {
    const engine = await open(fixture('llama'));
    const samples = await engine.generate({ prompt: [1], n: 24, temperature: 50, seed: 0 });
    const stopped = samples.filter(({ finishReason }) => finishReason === 'stop');
    expect(new Set(stopped.map(({ tokens }) => tokens.at(-1)))).toEqual(new Set([296, 298]));
    for (const { tokens, text } of stopped) {
      expect(tokens.findIndex((token) => token === 296 || token === 298)).toBe(tokens.length - 1);
      expect(text).toBe(await engine.tokenizer.decode(tokens.subarray(0, -1)));
    }
  });

  test('a stop token keeps its place in every per-token array', async () => {
    const engine = await open(fixture('gpt2'));
    const [whole] = await engine.generate(plain);
    const length = whole.tokens.indexOf(whole.tokens[9]) + 1;
    const [sample] = await engine.generate({ ...plain, stopTokens: [whole.tokens[9]] });
    expect([whole.finishReason, sample.finishReason]).toEqual(['length', 'stop']);
    for (const key of ['tokens', 'logprobs', 'samplingLogprobs', 'entropy', 'versions']) {
      expect(sample[key]).toEqual(whole[key].subarray(0, length));
    }
  });

  test.each(['gpt2', 'llama'])('%s: a stop string may start and end anywhere in tokens', async (family) => {
    const engine = await open(fixture(family));
    let inside = 0;
    for (let seed = 0; seed < 8; seed++) {
      const request = { ...plain, seed, temperature: 3, maxTokens: 40 };
      const [whole] = await engine.generate(request);
      const prefixes = await Promise.all(
        Array.from(whole.tokens, (_, i) => engine.tokenizer.decode(whole.tokens.subarray(0, i + 1))),
      );
      for (const [, stop] of whole.text.matchAll(/(?=([ -~]{3}))/g)) {
        const length = prefixes.findIndex((text) => text.includes(stop)) + 1;
        const text = prefixes[length - 1];
        const [sample] = await engine.generate({ ...request, stop: ['never said', stop] });
        // Bytes that decode to U+FFFD beside an invalid neighbour still match, and may stop it sooner.
        if (sample.tokens.length < length && sample.text.includes('\ufffd')) continue;
        expect(sample.tokens).toEqual(whole.tokens.subarray(0, length));
        expect([sample.text, sample.finishReason]).toEqual([text.slice(0, text.indexOf(stop)), 'stop']);
        if (!text.endsWith(stop)) inside++;
      }
    }
    expect(inside).toBeGreaterThan(0);
  });

  test('output ends with length at the context or the cache; a longer prompt is refused', async () => {
    const roomy = await open(fixture('gpt2'));
    const tight = await open(fixture('gpt2'), { cacheBytes: bytesForBlocks(roomy, 6) });
    for (const [engine, limit] of [
      [roomy, 512],
      [tight, 96],
    ]) {
      const ids = (count: number) => new Array(count).fill(5);
      const request = { prompt: ids(limit - 21), n: 3, ignoreEos: true };
      for (const sample of await engine.generate(request)) {
        expect([sample.tokens.length, sample.finishReason]).toEqual([21, 'length']);
      }
      expect((await engine.generate({ prompt: ids(limit) }))[0]).toMatchObject({
        text: '',
        finishReason: 'length',
      });
      await expectRefusal(engine.generate({ prompt: ids(limit + 1) }), 'CONTEXT_LENGTH', 'context length');
      await expectRefusal(
        engine.score({ prompt: [1], completions: [ids(limit)] }),
        'CONTEXT_LENGTH',
        `${limit}`,
      );
    }
  });
});

describe('sharing', () => {
  test('a prefix is prefilled once, for samples and for concurrent calls', async () => {
    const engine = await open(fixture('llama'));
    const tails = [[1, 2, 3], [4], [1, 2, 9, 9]];
    await Promise.all(tails.map((tail) => engine.generate({ ...plain, prompt: [...prompt, ...tail], n: 4 })));
    const prefilledTokens = 75 + 3 + 1 + 2;
    expect(engine.stats()).toMatchObject({
      prefilledTokens,
      cachedTokens: 4 * (3 * 75 + 8) - prefilledTokens,
      generatedTokens: 12 * 32,
    });
  });

  test('a hit may end at any token, and one short of the prompt at most', async () => {
    const engine = await open(fixture('llama'));
    const [sample] = await engine.generate(plain);
    const prefilledBy = async (ids: number[]) => {
      const before = engine.stats().prefilledTokens;
      await engine.generate({ prompt: ids, maxTokens: 1 });
      return engine.stats().prefilledTokens - before;
    };
    expect(await prefilledBy(prompt)).toBe(1);
    expect(await prefilledBy([...prompt.slice(0, 37), 290, 291])).toBe(2);
    expect(await prefilledBy([...prompt, ...sample.tokens, 7, 7])).toBe(3);
    await engine.clearCache();
    expect([engine.stats().cacheBytesUsed, await prefilledBy(prompt)]).toEqual([0, 75]);
  });
});

describe('failures', () => {
  test('NaN logits fail their request and not its neighbours', async () => {
    const folder = copyOf('gpt2');
    editTensors(folder, (tensors) => {
      const name = Object.keys(tensors).find((key) => key.endsWith('wpe.weight'));
      tensors[name].data.writeFloatLE(Number.NaN, 4 * 30 * 70);
    });
    const engine = await open(folder);
    const short = { ...plain, prompt: prompt.slice(0, 66), maxTokens: 4 };
    const [, , neighbour] = await Promise.all([
      expectRefusal(engine.generate({ ...plain, n: 300 }), 'NON_FINITE', 'NaN'),
      expectRefusal(
        engine.score({ prompt: [1], completions: [[2], prompt] }),
        'NON_FINITE',
        'after 71 tokens',
      ),
      engine.generate(short),
    ]);
    expect(neighbour).toEqual(await (await open(fixture('gpt2'))).generate(short));
    expect(engine.stats().blocks.held).toBe(0);
  });

  test('bad arguments are named', async () => {
    const engine = await open(fixture('llama'));
    for (const [bad, text] of [
      [{ prompt: undefined }, 'prompt'],
      [{ n: 0 }, 'n:'],
      [{ maxTokens: -1 }, 'maxTokens'],
      [{ temperature: Number.NaN }, 'temperature'],
      [{ topP: 2 }, 'topP'],
      [{ stop: [''] }, 'stop'],
      [{ stopTokens: [1e6] }, 'stopTokens[0]'],
      [{ signal: true }, 'signal'],
      [{ max_tokens: 3 }, "unknown option 'max_tokens'"],
    ]) {
      await expectRefusal(engine.generate({ prompt, ...bad }), 'INVALID_ARGUMENT', text);
    }
    await expectRefusal(engine.score({ prompt, completions: [1, 2] }), 'INVALID_ARGUMENT', 'completions[0]');
    await expectRefusal(open(fixture('llama'), { cacheBytes: 100 }), 'INVALID_ARGUMENT', 'cacheBytes');
    await expectRefusal(open(fixture('llama'), { device: 'tpu' }), 'INVALID_ARGUMENT', 'device');
  });

  test('limits name their setting', async () => {
    const engine = await open(fixture('llama'), { limits: { sequencesPerRequest: 1, queuedSequences: 5 } });
    await expectRefusal(engine.generate({ ...plain, n: 4097 }), 'LIMIT_EXCEEDED', 'limits.n');
    await expectRefusal(
      engine.score({ prompt, completions: [[1], [2]] }),
      'LIMIT_EXCEEDED',
      'sequencesPerRequest',
    );
    const first = engine.generate({ ...plain, n: 4 });
    await expectRefusal(engine.generate({ ...plain, n: 2 }), 'LIMIT_EXCEEDED', 'queuedSequences');
    await first;
    expect(await engine.generate({ ...plain, n: 5 })).toHaveLength(5);
  });

  test('a call owns its inputs', async () => {
    const engine = await open(fixture('llama'));
    const ids = Int32Array.from(prompt);
    const pending = engine.generate({ ...plain, prompt: ids });
    ids.fill(-1);
    expect(await pending).toEqual(await engine.generate(plain));
  });
});
