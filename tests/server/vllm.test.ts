import { expect, test, vi } from 'vitest';
import { expectClose } from '../expect.js';
import { type Json, MESSAGES, PROMPT, serveHere } from './harness.js';

const PATH = '/v1/completions';
const FIXED = { prompt: PROMPT, max_tokens: 6, seed: 3, ignore_eos: true };
const AS_IDS = { return_token_ids: true, return_tokens_as_token_ids: true };

test("TRL's request: choices by prompt and sample, and with logprobs 0 only the sampled token", async () => {
  const { engine, post } = await serveHere();
  const prompts = [PROMPT, [9, 8]];
  const knobs = {
    temperature: 0.7,
    top_p: 1,
    top_k: 0,
    min_p: 0,
    repetition_penalty: 1,
    structured_outputs: null,
  };
  const reply = await post(PATH, {
    ...FIXED,
    ...AS_IDS,
    ...knobs,
    prompt: prompts,
    n: 3,
    logprobs: 0,
    return_entropy: true,
  });
  expect(reply.usage).toEqual({ prompt_tokens: 7, completion_tokens: 36, total_tokens: 43 });
  for (const [index, choice] of reply.choices.entries()) {
    const prompt = prompts[Math.floor(index / 3)];
    const request = { prompt, maxTokens: 6, temperature: 0.7, ignoreEos: true, seed: 3 + (index % 3) };
    const [{ tokens, logprobs, entropy }] = await engine.generate(request);
    expect(choice).toMatchObject({
      index,
      prompt_token_ids: prompt,
      token_ids: [...tokens],
      entropy: [...entropy],
    });
    expect(choice.logprobs.token_logprobs).toEqual([...logprobs]);
    expect(choice.logprobs.top_logprobs).toEqual(
      [...tokens].map((id, i) => ({ [`token_id:${id}`]: logprobs[i] })),
    );
  }
});

test('the reply says which logprobs it holds', async () => {
  const { engine, post, refusal } = await serveHere();
  const knobs = { ...FIXED, ...AS_IDS, temperature: 0.5, top_p: 0.75 };
  const request = { prompt: PROMPT, maxTokens: 6, seed: 3, ignoreEos: true, temperature: 0.5, topP: 0.75 };
  const [sample] = await engine.generate({ ...request, rawLogprobs: true });
  const kinds = { tempered: sample.logprobs, raw: sample.rawLogprobs, sampling: sample.samplingLogprobs };
  expect(new Set(Object.values(kinds).map(String)).size).toBe(3);
  for (const mode of [undefined, 'raw', 'sampling'] as const) {
    const reply = await post(PATH, { ...knobs, logprobs: 0, logprobs_mode: mode });
    expect(reply.logprobs_mode).toBe(mode ?? 'tempered');
    expect(reply.choices[0].logprobs.token_logprobs).toEqual([...kinds[mode ?? 'tempered']]);
  }

  const { choices } = await post(PATH, { ...knobs, logprobs: 3, logprobs_mode: 'raw' });
  const [{ topLogprobs }] = await engine.score({
    prompt: PROMPT,
    completions: [sample.tokens],
    topLogprobs: 3,
  });
  const sent = [...topLogprobs.tokens].map(
    (id, i) => choices[0].logprobs.top_logprobs[Math.floor(i / 3)][`token_id:${id}`],
  );
  expectClose(sent, topLogprobs.logprobs, 1e-5);
  expect(await refusal(PATH, { ...knobs, logprobs: 1, logprobs_mode: 'sampling' })).toContain(
    'logprobs_mode',
  );
});

test('echo puts the prompt first, even before an EOS or nothing', async () => {
  const { engine, post, refusal, events } = await serveHere();
  const body = {
    prompt: PROMPT,
    echo: true,
    logprobs: 1,
    max_tokens: 1,
    temperature: 0,
    logit_bias: { 292: 99 },
  };
  const [score] = await engine.score({
    prompt: PROMPT.slice(0, 1),
    completions: [[...PROMPT.slice(1), 292]],
  });
  const [choice] = (await post(PATH, body)).choices;
  expect(choice).toMatchObject({
    finish_reason: 'stop',
    stop_reason: null,
    text: await engine.tokenizer.decode(PROMPT),
  });
  expect(choice.logprobs.token_logprobs).toEqual([null, ...score.logprobs]);
  for (const list of Object.values(choice.logprobs)) expect(list).toHaveLength(6);
  expect((await events(PATH, body))[0].choices).toEqual([choice]);

  const alone = (await post(PATH, { ...body, prompt: ['a', 'xqz'], max_tokens: 0 })).choices;
  expect(alone).toMatchObject([
    { text: 'a', finish_reason: 'length', logprobs: { token_logprobs: [null] } },
    { text: 'xqz', logprobs: { tokens: ['x', 'q', 'z'], text_offset: [0, 1, 2] } },
  ]);
  expect(await refusal(PATH, { ...body, prompt: Array(512).fill(3) })).toContain('context length');
});

test('the offsets of an echoed text count its special tokens, but not those that the tokenizer adds', async () => {
  const { engine, post } = await serveHere();
  const prompt = '<|im_start|>x<|im_end|>q';
  const body = { prompt, echo: true, logprobs: 0, max_tokens: 1, allowed_token_ids: [87] };
  expect((await post(PATH, body)).choices).toMatchObject([
    { text: `${prompt}x`, logprobs: { text_offset: [0, 12, 13, 23, 24] } },
  ]);
  vi.spyOn(engine.tokenizer, 'encode').mockResolvedValue([291, 87, 87]);
  expect((await post(PATH, { ...body, prompt: 'xx' })).choices).toMatchObject([
    { text: 'xxx', logprobs: { text_offset: [0, 0, 1, 2] } },
  ]);
});

test('the context length is no more than the cache holds', async () => {
  const { engine, post, get, refusal } = await serveHere(undefined, {}, { cacheBytes: 3e5 });
  const length = 16 * engine.stats().blocks.total;
  expect(length).toBeLessThan(512);
  expect((await get('/v1/models')).data[0].max_model_len).toBe(length);
  const body = { prompt: Array(length).fill(3), echo: true, logprobs: 1 };
  expect(await refusal(PATH, { ...body, max_tokens: 1 })).toMatch(/context length .*--cache-size/);
  expect((await post(PATH, { ...body, max_tokens: 0 })).choices[0].logprobs.tokens).toHaveLength(length);
});

test('the top logprobs of a reply are bounded: beforehand, or without max_tokens as they come', async () => {
  const { engine, post, refusal, send } = await serveHere(undefined, { maxReplyLogprobs: 3 * 6 * 5 });
  const body = { ...FIXED, n: 3, logprobs: 5 };
  const native = { input_ids: PROMPT, top_logprobs_num: 5, sampling_params: { max_new_tokens: 19 } };
  for (const more of [{ max_tokens: 7 }, { echo: true }, { prompt_logprobs: 1 }]) {
    expect(await refusal(PATH, { ...body, ...more })).toContain('--max-reply-logprobs');
  }
  expect(await refusal('/generate', native)).toContain('--max-reply-logprobs');
  expect(engine.stats().generatedTokens).toBe(0);
  await post(PATH, body);
  const unlimited = { ...body, max_tokens: null };
  await post(PATH, { ...unlimited, allowed_token_ids: [87], stop_token_ids: [87] });
  expect(await refusal(PATH, unlimited)).toContain('--max-reply-logprobs');
  expect(await (await send(PATH, { ...unlimited, stream: true })).text()).toContain('--max-reply-logprobs');
});

test('prompt_logprobs are untempered, ranked, and always hold the real token', async () => {
  const { engine, post } = await serveHere();
  const reply = await post(PATH, { prompt: PROMPT, max_tokens: 1, temperature: 0.3, prompt_logprobs: 2 });
  const [score] = await engine.score({
    prompt: PROMPT.slice(0, 1),
    completions: [PROMPT.slice(1)],
    topLogprobs: 2,
  });
  const [first, ...rest] = reply.choices[0].prompt_logprobs;
  expect([first, rest.length, reply.prompt_logprobs_mode]).toEqual([null, 4, 'raw']);
  for (const [i, entries] of rest.entries()) {
    expect(entries[PROMPT[i + 1]].logprob).toBe(score.logprobs[i]);
    for (const rank of [1, 2]) {
      const at = 2 * i + rank - 1;
      expect(entries[score.topLogprobs.tokens[at]]).toMatchObject({
        rank,
        logprob: score.topLogprobs.logprobs[at],
      });
    }
  }
});

test.each([0, 3, 25])(
  'the token itself is the first key, as in vLLM, and has its rank: top %i',
  async (k) => {
    const { engine, send } = await serveHere();
    // Digits are keys that JavaScript would sort, too.
    const prompt = await engine.tokenizer.encode('9 to 5, then 3 or 1? 7 days of 24 hours: 8, 6, 0');
    const [{ tokens }] = await engine.generate({ prompt, maxTokens: 5, topK: 9, seed: 0, ignoreEos: true });
    prompt.push(...tokens);
    const all = engine.model.vocabSize;
    const [score] = await engine.score({
      prompt: prompt.slice(0, 1),
      completions: [prompt.slice(1)],
      topLogprobs: all,
    });
    const ranked = (i: number) => [...score.topLogprobs.tokens.subarray(i * all, (i + 1) * all)];
    const expected = prompt
      .slice(1)
      .map((id, i) =>
        [...new Set([id, ...ranked(i).slice(0, k)])].map((each) => [
          `#${each}`,
          Math.min(ranked(i).indexOf(each), Math.max(k, 20)) + 1,
        ]),
      );
    /** With a mark before each key of digits, which keeps their order. */
    async function read(path: string, body: object) {
      const text = (await (await send(path, body)).text()).replace(/"(\d+)":/g, '"#$1":');
      const replies = text.split('\n\n').filter((event) => event.includes('"prompt_logprobs"'));
      return JSON.parse(replies[0].replace(/^data: /, ''));
    }

    const options = { max_tokens: 1, prompt_logprobs: k };
    for (const stream of [false, true]) {
      const holders = [
        (await read(PATH, { prompt, ...options, stream })).choices[0],
        await read('/v1/chat/completions', { messages: MESSAGES, tokens: prompt, ...options, stream }),
        await read('/inference/v1/generate', { token_ids: prompt, sampling_params: options, stream }),
      ];
      for (const { prompt_logprobs } of holders) {
        const ranks = (entries: Json) => Object.keys(entries).map((key) => [key, entries[key].rank]);
        expect(prompt_logprobs.slice(1).map(ranks)).toEqual(expected);
      }
    }

    const [{ logprobs }] = (await read(PATH, { prompt, ...options, echo: true, logprobs: k && 128 })).choices;
    const firstKeys = logprobs.top_logprobs
      .slice(1)
      .map((top: Json) => Object.keys(top)[0].replace(/^#(?=\d)/, ''));
    expect(firstKeys).toEqual(logprobs.tokens.slice(1));
  },
);

test('a stop token stays in the ids and the logprobs, and in the text only on request', async () => {
  const { post } = await serveHere();
  const body = { ...AS_IDS, prompt: PROMPT, allowed_token_ids: [87], stop_token_ids: [87], logprobs: 0 };
  expect((await post(PATH, body)).choices).toMatchObject([
    { text: '', token_ids: [87], stop_reason: 87, logprobs: { token_logprobs: [expect.any(Number)] } },
  ]);
  expect((await post(PATH, { ...body, include_stop_str_in_output: true })).choices[0].text).toBe('x');
});

test('defaults, allowed ids, special tokens and neutral values', async () => {
  const { post, refusal } = await serveHere();
  const choice = async (body: object) => (await post(PATH, { ...FIXED, ...AS_IDS, ...body })).choices[0];
  expect((await choice({ max_tokens: undefined })).token_ids).toHaveLength(16);
  expect((await choice({ max_tokens: null })).token_ids).toHaveLength(512 - PROMPT.length);
  const allowed = await choice({ allowed_token_ids: [64, 65], max_tokens: 40, temperature: 9 });
  expect(new Set(allowed.token_ids)).toEqual(new Set([64, 65]));
  const special = { allowed_token_ids: [291], max_tokens: 1 };
  expect((await choice(special)).text).toBe('');
  expect((await choice({ ...special, skip_special_tokens: false })).text).toBe('<|im_start|>');
  expect((await choice({ ...special, allowed_token_ids: [293] })).text).toBe('<think>');

  await choice({
    best_of: 1,
    suffix: '',
    user: 'u',
    cache_salt: 's',
    priority: 0,
    response_format: { type: 'text' },
  });
  const unhonoured = {
    ...{ best_of: 2, suffix: 'x', priority: 1, use_beam_search: true, bad_words: ['a'], min_tokens: 7 },
    ...{
      response_format: { type: 'json_object' },
      structured_outputs: { regex: 'a' },
      truncate_prompt_tokens: 3,
    },
    ...{ allowed_token_ids: [], stop_token_ids: [311], logprobs: 129, prompt: [] },
  };
  for (const [name, value] of Object.entries(unhonoured)) {
    expect(await refusal(PATH, { ...FIXED, [name]: value })).toMatch(new RegExp(`[ ']${name}`));
    expect(await refusal(PATH, { ...FIXED, [name]: value, stream: true })).toMatch(new RegExp(`[ ']${name}`));
  }
});

test("verifiers' requests get an id and a logprob for every token", async () => {
  const { engine, post, events, refusal } = await serveHere();
  const [{ tokens, logprobs }] = await engine.generate({
    prompt: PROMPT,
    maxTokens: 6,
    seed: 3,
    ignoreEos: true,
  });
  const content = [...tokens].map((id, i) => ({
    token: `token_id:${id}`,
    token_id: id,
    logprob: logprobs[i],
  }));
  const { prompt, ...params } = {
    ...FIXED,
    logprobs: 1,
    skip_special_tokens: false,
    routed_experts_prompt_start: 2,
    return_token_ids: true,
  };
  const body = { model: 'tiny', request_id: 'r', token_ids: prompt, sampling_params: params, features: null };
  expect(await post('/inference/v1/generate', body)).toMatchObject({
    request_id: 'r',
    choices: [{ index: 0, token_ids: [...tokens], finish_reason: 'length', logprobs: { content } }],
  });
  const streamed = await events('/inference/v1/generate', body);
  expect(streamed.flatMap(({ choices }) => choices[0].logprobs.content)).toMatchObject(content);
  const unlimited = await post('/inference/v1/generate', { ...body, sampling_params: { ignore_eos: true } });
  expect(unlimited.choices[0].token_ids).toHaveLength(512 - PROMPT.length);
  expect(await refusal('/v1/chat/completions/tokens', { messages: MESSAGES })).toContain('tokens: expected');

  const chat = { messages: MESSAGES, tokens: PROMPT, max_completion_tokens: 6, seed: 3, ignore_eos: true };
  expect(await post('/v1/chat/completions/tokens', { ...chat, ...AS_IDS, logprobs: true })).toMatchObject({
    prompt_token_ids: PROMPT,
    choices: [{ token_ids: [...tokens], logprobs: { content } }],
  });
});

test('streams add up to the whole reply, with stops and broken characters', async () => {
  // The whole reply serves as a draft, so that steps bring several tokens.
  const { engine, post, events } = await serveHere(undefined, {}, { speculation: 'always' });
  const body = {
    ...AS_IDS,
    prompt: [PROMPT, [4]],
    n: 21,
    seed: 0,
    max_tokens: 60,
    logprobs: 1,
    temperature: 2,
  };
  for (const more of [
    { stop: ['e t', 'in', 'é'] },
    { stop: ['a', 'o'], min_tokens: 9, include_stop_str_in_output: true },
  ]) {
    const { choices } = await post(PATH, { ...body, ...more });
    const pieces = (await events(PATH, { ...body, ...more })).flatMap((event) => event.choices);
    expect(choices.some(({ stop_reason }: Json) => typeof stop_reason === 'string')).toBe(true);
    for (const { index, text, token_ids, logprobs, finish_reason, stop_reason } of choices) {
      const own = pieces.filter((piece) => piece.index === index);
      expect(own.map((piece) => piece.text).join('')).toBe(text);
      expect(own.flatMap((piece) => piece.token_ids)).toEqual(token_ids);
      expect(own.flatMap((piece) => piece.logprobs.text_offset)).toEqual(logprobs.text_offset);
      for (const key of ['tokens', 'token_logprobs', 'top_logprobs'])
        expect(own.flatMap((piece) => piece.logprobs[key])).toEqual(logprobs[key]);
      for (const piece of own) expect(piece.logprobs.token_logprobs).toHaveLength(piece.token_ids.length);
      expect(own.filter((piece) => piece.finish_reason)).toMatchObject([{ finish_reason, stop_reason }]);
    }
  }
  expect(engine.stats().acceptedTokens).toBeGreaterThan(0);
});
