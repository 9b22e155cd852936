// What holds on every route that generates, and Coppice's own routes.

import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { engineFingerprint } from '../../lib/engine/engine.js';
import { copyOf, fixture } from '../model/support.js';
import { GENERATORS, type Json, MESSAGES, PROMPT, serveHere } from './harness.js';

const routes = Object.entries(GENERATORS);

test.each(routes)(
  '%s: seeds repeat, samples differ, and every knob reaches the engine',
  async (path, route) => {
    // This checkpoint's generation_config.json has a penalty and a top-k, which must not be used.
    const { engine, post } = await serveHere(fixture('qwen2'));
    const base = { max_tokens: 32, ignore_eos: true };
    const draw = async (knobs: object) =>
      route.ids(await post(path, route.body({ ...base, seed: 1, ...knobs })));

    const eight = await draw({ n: 8 });
    expect(new Set(eight.map(String)).size).toBe(8);
    expect(await draw({ n: 8 })).toEqual(eight);
    expect(await draw({ seed: 0 })).not.toEqual(eight.slice(0, 1));
    expect(await draw({ seed: null })).not.toEqual(await draw({ seed: null }));
    // To vLLM, -1 is no seed. To SGLang and the engine, it is one like any other.
    const unseeded = await draw({ seed: -1, n: 2 });
    const repeats = (await draw({ seed: -1, n: 2 })).map((ids, i) => String(ids) === String(unseeded[i]));
    expect(repeats).toEqual(Array(2).fill(['/generate', '/coppice/generate'].includes(path)));

    const [common] = eight[0];
    const cases = [
      [{ top_k: -1 }, {}],
      [{ temperature: 1.7 }, { temperature: 1.7 }],
      [{ top_k: 2 }, { topK: 2 }],
      [{ top_p: 0.3 }, { topP: 0.3 }],
      [{ min_p: 0.7 }, { minP: 0.7 }],
      [{ repetition_penalty: 0.3 }, { repetitionPenalty: 0.3 }],
      [{ presence_penalty: -5 }, { presencePenalty: -5 }],
      [{ frequency_penalty: -5 }, { frequencyPenalty: -5 }],
      [{ logit_bias: { [common]: -99 } }, { logitBias: { [common]: -99 } }],
      [
        { logit_bias: { 290: 99 }, ignore_eos: false, min_tokens: 3 },
        { logitBias: { 290: 99 }, ignoreEos: false, minTokens: 3 },
      ],
    ];
    for (const [i, [sent, meant]] of cases.entries()) {
      const [{ tokens }] = await engine.generate({
        prompt: PROMPT,
        maxTokens: 32,
        ignoreEos: true,
        seed: 1,
        ...meant,
      });
      expect(await draw(sent)).toEqual([[...tokens]]);
      expect(String(tokens) === String(eight[0]), JSON.stringify(sent)).toBe(i === 0);
    }
  },
);

test.each(routes)('%s: refuses what it does not honour, and names the limit', async (path, route) => {
  const { refusal, post } = await serveHere(undefined, { maxN: 5 });
  expect(await refusal(path, route.body({ typical_p: 0.5 }))).toMatch(
    path.endsWith('/generate') && path !== '/coppice/generate'
      ? /INVALID_ARGUMENT sampling_params.*: unknown option 'typical_p'/
      : /INVALID_ARGUMENT body: unknown option 'typical_p'/,
  );
  expect(await refusal(path, route.body({ top_p: 3 }))).toMatch(/top_p: expected .* from 0 to 1, got 3/);
  expect(await refusal(path, route.body({ temperature: 'hot' }))).toMatch(
    /temperature: expected .*number.*, got 'hot'/,
  );
  expect(await refusal(path, route.body({ n: 6 }))).toMatch(/LIMIT_EXCEEDED n: .*--max-n/);
  await post(path, route.body({ n: 5, max_tokens: 1, typical_p: null, stop: null }));

  const withPrompt = (ids: number[]) =>
    JSON.parse(
      JSON.stringify(route.body({ max_tokens: 9, ignore_eos: true })).replace(String(PROMPT), String(ids)),
    );
  expect(await refusal(path, withPrompt(Array(513).fill(7)))).toMatch(/CONTEXT_LENGTH .*context length/);
  if (path !== '/coppice/generate') {
    expect(await refusal(path, withPrompt(Array(512).fill(7)))).toMatch(/CONTEXT_LENGTH .*context length/);
  }
  expect(await refusal(`${path}?n=2`, route.body({}))).toMatch(/query: expected none.*got 'n'/);
  expect(route.ids(await post(path, withPrompt(Array(509).fill(7))))[0]).toHaveLength(3);
  expect(await refusal(path, withPrompt([7, 311]))).toMatch(
    /INVALID_PROMPT .*\[1\]: expected a token id from 0 to 310/,
  );
});

test('/coppice/generate and /coppice/score give the engine’s results bit for bit', async () => {
  const { engine, post, refusal, get } = await serveHere();
  const prompts = ['Some text', MESSAGES, PROMPT];
  const adaptive = { pivot: 3, min: 0.1, max: 5, strength: 0.3 };
  const { completions } = await post('/coppice/generate', {
    ...{ prompts, n: [2, 1, 3], max_tokens: 7, temperature: 0.7, top_p: 0.9, adaptive_temperature: adaptive },
    ...{ seed: String(2n ** 64n - 3n), rng_stream: 4, raw_logprobs: true, top_logprobs: 2 },
  });
  const request = { maxTokens: 7, temperature: 0.7, topP: 0.9, adaptiveTemperature: adaptive, seed: -3 };
  const expected = await Promise.all(
    [0, 0, 1, 2, 2, 2].map((i, sample) =>
      engine.generate({
        ...request,
        prompt: prompts[i],
        rngStream: 4 + sample,
        rawLogprobs: true,
        topLogprobs: 2,
      }),
    ),
  );
  expect(completions).toEqual(
    expected.map(([each]) => ({
      prompt_tokens: [...each.promptTokens],
      tokens: [...each.tokens],
      text: each.text,
      logprobs: [...each.logprobs],
      sampling_logprobs: [...each.samplingLogprobs],
      entropy: [...each.entropy],
      versions: [...each.versions],
      finish_reason: each.finishReason,
      sampling: { temperature: 0.7, top_k: 0, top_p: 0.9, min_p: 0, adaptive_temperature: adaptive },
      raw_logprobs: [...each.rawLogprobs],
      top_logprobs: {
        count: 2,
        tokens: [...each.topLogprobs.tokens],
        logprobs: [...each.topLogprobs.logprobs],
      },
    })),
  );
  const { tokens, logprobs, entropy } = completions[5];
  expect(await post('/coppice/score', { prompt: PROMPT, completions: [tokens], temperature: 0.7 })).toEqual({
    scores: [{ tokens, logprobs, entropy, version: 0 }],
  });
  expect(await get('/coppice/stats')).toMatchObject({ generated_tokens: engine.stats().generatedTokens });
  expect(await refusal('/coppice/generate', { prompts, n: [1] })).toContain('one for each of prompts');
  expect(await refusal('/coppice/generate', { prompts, prompt: 'a' })).toContain('exactly one');
  expect(await refusal('/coppice/generate', { prompt: 'a', model: 'other' }, 404)).toContain(
    "expected 'tiny'",
  );
});

test('a 64-bit seed written as a number keeps its low bits', async () => {
  const { engine, send } = await serveHere();
  const seed = 2n ** 63n - 1n;
  const body = `{"prompt": [${PROMPT}], "max_tokens": 9, "seed": ${seed}}`;
  const { completions }: Json = await (await send('/coppice/generate', {}, { body })).json();
  expect(completions[0].tokens).toEqual([
    ...(await engine.generate({ prompt: PROMPT, maxTokens: 9, seed }))[0].tokens,
  ]);
});

test('minus infinity is sent as -9999, never as null', async () => {
  const { post } = await serveHere();
  const knobs = { prompt: PROMPT, max_tokens: 2, temperature: 1e-38, top_k: 1, ignore_eos: true };
  const { scores } = await post('/coppice/score', {
    prompt: PROMPT,
    completions: [[1, 2, 3]],
    temperature: 1e-38,
  });
  expect(scores[0].logprobs).toContain(-9999);
  const { choices } = await post('/v1/completions', { ...knobs, logprobs: 128 });
  const values = choices[0].logprobs.top_logprobs.flatMap(Object.values);
  expect(values).toContain(-9999);
  expect(values.every(Number.isFinite)).toBe(true);
});

test('an id in the padding of the vocabulary is sampled, has no text, and is valid input', async () => {
  const { post } = await serveHere();
  const { choices } = await post('/v1/completions', {
    prompt: [309],
    max_tokens: 2,
    logit_bias: { 309: 99 },
    logprobs: 0,
  });
  expect(choices[0]).toMatchObject({ text: '', logprobs: { tokens: ['token_id:309', 'token_id:309'] } });
  expect(await post('/detokenize', { tokens: [309] })).toEqual({ prompt: '' });
});

test('the model and its tokenizer are described, and a chat has one BOS', async () => {
  const { engine, get, post, refusal } = await serveHere(fixture('llama'), { servedModelName: 'org/name' });
  const card = {
    id: 'org/name',
    root: 'tiny',
    owned_by: 'coppice',
    max_model_len: 512,
    version: 0,
    vocab_size: 299,
  };
  expect((await get('/v1/models')).data).toMatchObject([
    { ...card, fingerprint: await engineFingerprint(engine) },
  ]);
  expect((await get('/v1/models/org/name')).eos_token_ids.sort()).toEqual([296, 298]);
  expect(await get('/tokenizer_info')).toEqual({
    bos_token: '<|begin|>',
    eos_token: '<|turn|>',
    chat_template: expect.stringContaining('bos_token'),
  });

  const { tokens, count } = await post('/tokenize', { messages: MESSAGES });
  expect([tokens, count]).toEqual([await engine.tokenizer.chat(MESSAGES), tokens.length]);
  expect(tokens.filter((id: number) => id === 295)).toHaveLength(1);
  const chat = await post('/v1/chat/completions', {
    messages: MESSAGES,
    max_tokens: 1,
    return_token_ids: true,
  });
  expect(chat.prompt_token_ids).toEqual(tokens);
  const plain = await post('/tokenize', { prompt: 'héllo', add_special_tokens: false });
  expect((await post('/tokenize', { prompt: 'héllo' })).tokens).toEqual([295, ...plain.tokens]);
  expect(await post('/detokenize', { tokens: plain.tokens })).toEqual({ prompt: 'héllo' });
  expect(await refusal('/detokenize', { tokens: [299] })).toContain('tokens[0]');
  expect(await refusal('/tokenize', { prompt: 'a', add_generation_prompt: true })).toContain('either');
});

test('a model without a tokenizer works with ids', async () => {
  const folder = copyOf('qwen3');
  rmSync(join(folder, 'tokenizer.json'));
  const { post, refusal } = await serveHere(folder);
  const reply = await post('/v1/completions', {
    prompt: PROMPT,
    max_tokens: 3,
    ignore_eos: true,
    echo: true,
    logprobs: 1,
  });
  expect(reply.choices[0].logprobs.tokens).toHaveLength(8);
  expect(await refusal('/v1/completions', { prompt: 'text' })).toContain('pass token ids');
});
