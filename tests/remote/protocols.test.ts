// What is sent to vLLM and SGLang, and what is made of their replies.
import { describe, expect, test } from 'vitest';
import { type GenerateRequest, RemotePolicy, rollout, strategies } from '../../lib/index.js';
import { collect } from '../data/scratch.js';
import { expectError } from '../expect.js';
import { expectRefusal, fixture } from '../model/support.js';
import { connect, type Json } from './mock-server.js';
import { MockSglang } from './mock-sglang.js';
import { MockVllm } from './mock-vllm.js';

const MOCKS = { vllm: MockVllm, sglang: MockSglang };
const prompt = [5, 6, 7];
const request = { prompt, maxTokens: 7, seed: 1, ignoreEos: true };
const seedOf = (body: Json): number => body.seed ?? body.sampling_params.sampling_seed;

describe.each(['vllm', 'sglang'] as const)('%s', (kind) => {
  test.each<Partial<GenerateRequest>>([
    {},
    { prompt: [{ role: 'user', content: 'Hi' }], temperature: 1.3, topK: 9, minP: 0.01, ignoreEos: false },
    { prompt: 'Hi', topP: 0.7, presencePenalty: 2, frequencyPenalty: -1, logitBias: { 40: 5 } },
    { logitBias: { 40: 90 }, stopTokens: [40], minTokens: 3, ignoreEos: false },
    { logitBias: { 40: 90 }, stopTokens: [40], minTokens: 99, ignoreEos: false },
  ])("samples as the engine does with %j, whatever the checkpoint's defaults", async (settings) => {
    const mock = await new MOCKS[kind]().start();
    const [sample] = await (await connect(mock)).policy.generate({ ...request, ...settings });
    const [local] = await mock.engine.generate({
      ...request,
      ...settings,
      seed: seedOf(mock.generations[0]),
    });
    const { promptTokens, tokens, text, finishReason, sampling } = local;
    expect(sample).toMatchObject({
      promptTokens,
      tokens,
      text,
      finishReason,
      sampling,
      entropy: null,
      versions: null,
    });
  });

  test('a stop string is left out of the text, and its tokens keep their logprobs', async () => {
    const mock = await new MOCKS[kind]().start();
    const { policy } = await connect(mock);
    const [whole] = await policy.generate({ ...request, maxTokens: 40 });
    const [stop] = /(?<=.{3})[a-z]/s.exec(whole.text) ?? [''];
    const [cut] = await policy.generate({ ...request, maxTokens: 40, stop });
    expect(cut).toMatchObject({ finishReason: 'stop', text: whole.text.slice(0, whole.text.indexOf(stop)) });
    expect(cut.logprobs).toEqual(whole.logprobs?.slice(0, cut.tokens.length));
  });

  test("a group's samples differ, a repeat is the same, and a later turn has noise of its own", async () => {
    const mock = await new MOCKS[kind]().start();
    const { policy } = await connect(mock);
    const texts = async (more: object) =>
      (await policy.generate({ ...request, ...more })).map(({ tokens }) => String(tokens));
    const group = await texts({ n: 8 });
    expect(new Set(group).size).toBe(8);
    expect(await texts({ n: 3, rngStream: 5 })).toEqual(group.slice(5));
    await texts({ n: 8, seed: 2 });
    await texts({ n: 8, seed: 2n ** 63n + 1n });
    await texts({ n: 8, prompt: [...prompt, 8] });
    expect(new Set(mock.generations.map(seedOf)).size).toBe(32);
  });

  test('the context ends a sample, and refuses a longer prompt', async () => {
    const { policy } = await connect(await new MOCKS[kind]().start());
    const run = (length: number) => policy.generate({ prompt: Array(length).fill(5), ignoreEos: true });
    expect(await run(507)).toMatchObject([
      { finishReason: 'length', tokens: { length: kind === 'vllm' ? 5 : 3 } },
    ]);
    expect(await run(512)).toMatchObject([{ finishReason: 'length', logprobs: new Float32Array() }]);
    await expectRefusal(run(513), 'CONTEXT_LENGTH', 'context length');
    const score = (length: number) => policy.score({ prompt: Array(length).fill(5), completions: [[7]] });
    expect(await score(510)).toMatchObject([{ logprobs: { length: 1 } }]);
    await expectRefusal(score(511), 'CONTEXT_LENGTH', 'needs one more');
    await expectRefusal(policy.generate({ prompt: [299] }), 'INVALID_PROMPT', 'from 0 to 298');
  });

  test('scores as the engine does, at temperature 1 only', async () => {
    const mock = await new MOCKS[kind]().start();
    const { policy } = await connect(mock);
    const scoring = { prompt: 'Hi', completions: ['you there', [9, 10, 11], []], topLogprobs: 3 };
    const local = await mock.engine.score(scoring);
    expect(await policy.score(scoring)).toEqual(
      local.map((each) => ({ ...each, entropy: null, version: null })),
    );
    await expectRefusal(
      policy.score({ ...scoring, temperature: 0.5 }),
      'INVALID_ARGUMENT',
      'temperature 1 only',
    );
  });

  test('turns and forks append ids, with the tokenizer that the server names', async () => {
    const mock = await new MOCKS[kind]().start();
    const policy = new RemotePolicy({ url: `${mock.url}/v1/` });
    const env = { maxTurns: 2, step: () => ({ messages: [{ role: 'user', content: 'More.' }] }) };
    const strategy = strategies.treeRl();
    const [{ episodes }] = await collect(
      rollout({ policy, env, strategy, tasks: [{ prompt: 'Go.' }], sampling: { maxTokens: 5, seed: 0 } }),
    );
    await policy.close();
    expect(episodes.some(({ parent }) => parent !== null)).toBe(true);
    for (const { promptIds, completionIds, logprobs, lossMask, turns } of episodes) {
      const [score] = await mock.engine.score({ prompt: promptIds ?? [], completions: [completionIds] });
      expect(logprobs).toEqual(score.logprobs.map((value, i) => (lossMask[i] ? value : 0)));
      expect(turns).toHaveLength(2);
    }
  });

  test('an adapter is chosen by its name, and an unknown model is refused with the known ones', async () => {
    const mock = await new MOCKS[kind]().start();
    const { policy } = await connect(mock, { model: 'tuned' });
    await policy.generate(request);
    expect(mock.generations).toMatchObject([kind === 'vllm' ? { model: 'tuned' } : { lora_path: 'tuned' }]);
    await expectRefusal(connect(mock, { model: 'other' }), 'MODEL_NOT_FOUND', "('tiny', 'tuned')");
  });
});

test.each<[keyof typeof MOCKS, Partial<GenerateRequest>, string]>([
  ['vllm', { adaptiveTemperature: { pivot: 1, min: 0.1, max: 2 } }, 'adaptiveTemperature'],
  ['vllm', { temperature: 0.001 }, 'temperature'],
  ['vllm', { logitBias: { 3: -Infinity } }, 'logitBias'],
  ['vllm', { temperature: 0.5, topLogprobs: 2 }, 'topLogprobs'],
  ['vllm', { onTokens() {} }, 'onTokens'],
  ['vllm', { adapter: 'tuned' }, 'adapter'],
  ['vllm', { topP: Number.NaN }, 'topP'],
  ['sglang', { repetitionPenalty: 1.1 }, 'repetitionPenalty'],
  ['sglang', { stopTokens: [3] }, 'stopTokens'],
  ['sglang', { minTokens: 2, stop: 'a' }, 'minTokens'],
])('%s is not sent %j', async (kind, settings, name) => {
  const mock = await new MOCKS[kind]().start();
  const { policy } = await connect(mock);
  await expectRefusal(policy.generate({ ...request, ...settings }), 'INVALID_ARGUMENT', `${name}:`);
  expect(mock.seen).toEqual([]);
});

const choice = (change: (choice: Json) => unknown) => (reply: Json) => change(reply.choices[0]);
const set = (fields: object) => choice((each) => Object.assign(each, fields));

test.each<[keyof typeof MOCKS, string, (reply: Json) => unknown]>([
  ['vllm', 'choices: expected a list of 1', (reply) => reply.choices.pop()],
  ['vllm', '0.token_ids: expected an array', set({ token_ids: null })],
  ['vllm', 'the 3 ids of the prompt', set({ prompt_token_ids: [1, ...prompt] })],
  ['vllm', "7 ids before 'length'", choice((each) => each.token_ids.pop())],
  ['vllm', 'the 7 ids of token_ids', choice((each) => each.logprobs.tokens.reverse())],
  ['vllm', 'token_logprobs: expected a list of 7', choice((each) => each.logprobs.token_logprobs.pop())],
  ['vllm', 'expected a finite number, got null', choice((each) => each.logprobs.token_logprobs.fill(null))],
  ['vllm', '3 as a logprob', choice((each) => each.logprobs.token_logprobs.fill(3))],
  ['vllm', '0 tokens', set({ token_ids: [], finish_reason: 'stop' })],
  ['vllm', 'finish_reason', set({ finish_reason: null })],
  ['sglang', 'a list of 7', (reply) => reply.meta_info.output_token_logprobs.pop()],
  ['sglang', 'an integer', (reply) => reply.meta_info.output_token_logprobs[2].splice(1)],
  ['sglang', 'finish_reason.type', (reply) => Object.assign(reply.meta_info, { finish_reason: 'stop' })],
])('a damaged reply of %s is an error: %s', async (kind, message, tamper) => {
  const mock = await new MOCKS[kind]().start();
  const { policy } = await connect(mock);
  mock.tamper = tamper;
  await expectRefusal(policy.generate(request), 'UNAVAILABLE', message);
});

test('SGLang: a prompt that it cut, NaN, and seeds that it ignores', async () => {
  const mock = await new MockSglang().start();
  mock.isDeterministic = false;
  const { policy, warnings } = await connect(mock);
  await policy.generate({ ...request, n: 2 });
  expect(warnings).toEqual([expect.stringContaining('--enable-deterministic-inference')]);
  mock.tamper = ({ meta_info }) => meta_info.prompt_tokens--;
  await expectRefusal(policy.generate(request), 'CONTEXT_LENGTH', 'cut it');
  mock.tamper = ({ meta_info }) =>
    Object.assign(meta_info.finish_reason, { type: 'stop', matched: 'NaN happened' });
  await expectRefusal(policy.generate(request), 'NON_FINITE', 'NaN');
});

test("SGLang: a sample ends with the server's cache, and one that is cut sooner is refused", async () => {
  const mock = await new MockSglang().start();
  mock.cacheTokens = 41;
  const { policy } = await connect(mock);
  expect(await policy.connect()).toMatchObject({ contextLength: 41 });
  const unlimited = { ...request, maxTokens: undefined };
  expect(await policy.generate(unlimited)).toMatchObject([
    { finishReason: 'length', tokens: { length: 36 } },
  ]);
  for (const most of [0, 6]) {
    mock.maxNewTokens = most;
    await expectRefusal(policy.generate(request), 'UNAVAILABLE', "7 ids before 'length'");
  }
  mock.maxNewTokens = 35;
  await expectRefusal(policy.generate(unlimited), 'UNAVAILABLE', "36 ids before 'length'");
});

test('SGLang: models under one name are told apart by the path that they were last loaded from', async () => {
  const [a, b, again] = await Promise.all(['/a', '/b', '/a'].map((root) => new MockSglang({ root }).start()));
  await expectRefusal(connect([a, b]), 'INVALID_MODEL', 'but this began with');
  expect(await (await connect([a, again])).policy.connect()).toMatchObject({ id: 'tiny', root: '/a' });
});

test("vLLM's own limits come back in its words, and its Rust front end is known", async () => {
  const mock = Object.assign(await new MockVllm().start(), { owner: 'vllm-frontend-rs' });
  const { policy } = await connect(mock);
  expect(await policy.connect()).toMatchObject({ server: 'vllm' });
  await expectRefusal(policy.generate({ ...request, temperature: 2.5 }), 'INVALID_ARGUMENT', '[0, 2]');
});

test('the server that tokenizes gets text for parts, and no image', async () => {
  const mock = await new MockVllm().start();
  const { policy } = await connect(mock, { tokenizer: false });
  const say = (part: object) => policy.generate({ ...request, prompt: [{ role: 'user', content: [part] }] });
  await say({ type: 'text', text: 'Hi' });
  await expectRefusal(say({ type: 'image_url', image_url: { url: 'a.png' } }), 'INVALID_PROMPT', 'image');
  expect(mock.seen.flatMap(({ body }) => body.messages ?? [])).toEqual([{ role: 'user', content: 'Hi' }]);
});

test('without the files the server tokenizes, once for a group', async () => {
  const mock = await new MockVllm({ root: '/on/the/server' }).start();
  const { policy, warnings } = await connect(mock);
  const messages = [{ role: 'user', content: 'Hi' }];
  const ids = Int32Array.from(await mock.engine.tokenizer.chat(messages));
  const calls = [0, 1, 2].map((rngStream) => policy.generate({ ...request, prompt: messages, rngStream }));
  messages[0].content = 'changed after the call';
  for (const [{ promptTokens }] of await Promise.all(calls)) expect(promptTokens).toEqual(ids);
  expect(await policy.decode(ids)).toBe(await mock.engine.tokenizer.decode(ids));
  expect(mock.seen.filter(({ path }) => path === '/tokenize')).toHaveLength(1);
  expect([await policy.loadTokenizer(), warnings]).toEqual([null, [expect.stringContaining('`tokenizer`')]]);
  await expectRefusal(
    policy.generate({ prompt: [{ role: 'wizard', content: '' }] }),
    'INVALID_PROMPT',
    'role',
  );
  await expectRefusal(policy.generate({ prompt: [9999] }), 'INVALID_PROMPT', 'out of vocabulary');
  mock.intercept = ({ path }, response) => path === '/tokenize' && !!response.end('{"tokens": [4, 2]}');
  await expectRefusal(connect(mock, { tokenizer: fixture('qwen3') }), 'INVALID_MODEL', 'other ids');
});

test.each([
  [{ url: 'localhost:8000' }, 'url'],
  [{ url: [] }, 'url'],
  [{ concurrency: 0 }, 'concurrency'],
  [{ logprobsMode: 'logits' }, 'logprobsMode'],
  [{ key: 'x' }, "unknown option 'key'"],
])('the options %j are refused', (options, message) => {
  expectError(() => new RemotePolicy({ url: 'http://127.0.0.1:1', ...options } as never), message);
});
