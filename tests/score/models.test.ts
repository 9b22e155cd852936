// Ids, masks and logprobs, on the tiny models.
import { expect, onTestFinished, test } from 'vitest';
import type { RunRow } from '../../lib/data/run/columns.js';
import { Engine } from '../../lib/engine/engine.js';
import { job, manifestOf, model, newFolder, rollout, rowsOf } from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';
import { classifierFolder } from '../envs/rewards/classifier.js';
import { MockVllm } from '../remote/mock-vllm.js';
import { writeAdapter } from '../server/adapter.js';
import {
  arithmeticLog,
  CONVERSATION,
  expectRefusal,
  logOf,
  score,
  scoreCommand,
  TOOLS,
  user,
} from './support.js';

async function load(name: string): Promise<Engine> {
  const engine = await Engine.load(model(name), { threads: 1 });
  onTestFinished(() => engine.close());
  return engine;
}

const on = (name: string) => ({ model: model(name), threads: 1 });

test('text is scored after the chat template, and ends its turn unless it was cut off', async () => {
  const engine = await load('llama');
  const { tokenizer } = engine;
  const log = [
    { prompt: 'Hi', completion: 'Hello there' },
    { prompt: 'Hi', completion: 'Hello there', finish_reason: 'length' },
    { prompt: 'Hi', completion: 'Hello there<|turn|>' },
    { prompt: 'Hi', completion: 'x y '.repeat(600), reward: 1 },
    { prompt: 'Hi', completion_ids: [5, 9999] },
  ];
  const { rows } = await score(log, { ...on('llama'), temperature: 0.7 });
  const texts = await Promise.all(rows.slice(0, 3).map((row) => tokenizer.decode(row.completion_ids)));
  expect(texts).toEqual(['Hello there<|turn|>', 'Hello there', 'Hello there<|turn|>']);
  expect(rows[0].prompt_ids).toEqual(await tokenizer.chat([user('Hi')]));
  const [direct] = await engine.score({
    prompt: [user('Hi')],
    completions: [rows[0].completion_ids],
    temperature: 0.7,
  });
  expect(rows[0]).toMatchObject({ logprobs: [...direct.logprobs], entropy: [...direct.entropy] });
  expect(rows.slice(3)).toMatchObject([
    {
      finish_reason: 'error',
      error: expect.stringContaining('CONTEXT_LENGTH'),
      reward: null,
      logged_reward: 1,
      logprobs: null,
    },
    { finish_reason: 'error', error: expect.stringContaining('9999') },
  ]);

  const [raw] = (await score(log.slice(0, 1), { ...on('llama'), chat: false, eos: false })).rows;
  expect(raw).toMatchObject({
    prompt_ids: await tokenizer.encode('Hi'),
    completion_ids: rows[1].completion_ids,
  });
});

test.each([
  ['llama', '<think>hm</think>Adding.{"name": "add", "arguments": {"a": 1, "b": 2}}', '<|turn|>'],
  // This template drops the reasoning of earlier turns.
  ['qwen3', 'Adding.\nadd {"a": 1, "b": 2}', '<|im_end|>'],
])(
  "a conversation has the ids of %s's template, and a mask over the assistant's",
  async (name, first, end) => {
    const { tokenizer } = await load(name);
    const log = [{ messages: CONVERSATION, tools: TOOLS }];
    const [row] = (await score(log, on(name))).rows;
    const { prompt_ids, completion_ids: ids, loss_mask } = row;
    expect([prompt_ids, ids].flat()).toEqual(
      await tokenizer.chat(CONVERSATION, { tools: TOOLS, addGenerationPrompt: false }),
    );
    const written = [first, 'It is 3 🌳', 'Yes, 3'].map((text) => text + end);
    expect(await tokenizer.decode(ids.filter((_, t) => loss_mask[t]))).toBe(written.join(''));
    const turns = row.turns as { start: number; end: number }[];
    expect(await Promise.all(turns.map(({ start, end }) => tokenizer.decode(ids.slice(start, end))))).toEqual(
      written,
    );
    expect(row.logprobs?.map((logprob) => Number(logprob < 0))).toEqual(loss_mask);

    // Rewards first and logprobs later come to the same.
    expect((await score((await score(log)).out, on(name))).rows).toEqual([row]);
  },
);

test('a run keeps its ids and its tree, and the same model gives the same bits', async () => {
  const env = scratchFile(
    'reward.mjs',
    'export default { reward: ({ tokens, answer }) => (tokens.at(-1) + answer) % 3 };',
  );
  const flags = job({
    env,
    temperature: 0.8,
    n: undefined,
    strategy: 'treeRl',
    advantage: 'treeRl',
    'max-tokens': 12,
  });
  await rollout(flags);
  const sampled = await rowsOf(flags.out);
  expect(sampled.some(({ parent }) => parent !== null)).toBe(true);
  const withLogged = (row: RunRow) => ({ ...row, logged_logprobs: row.logprobs, logged_reward: row.reward });
  const again = await score(flags.out, { ...on('llama'), env, advantage: 'treeRl' });
  expect(again.rows).toEqual(sampled.map(withLogged));

  await expectRefusal(score(flags.out, on('qwen3')), 'INVALID_MODEL', 'another vocabulary');
  const misspelt = [{ prompt_ids: [5], completion_ids: [40, 41, 42], completion: 'other words' }];
  await expectRefusal(score(misspelt, on('llama')), 'INVALID_MODEL', 'another vocabulary');
  await expectRefusal(
    score(flags.out, { system: 'Be brief.' }),
    'INVALID_ARGUMENT',
    'do not go with a run folder',
  );
});

test('the reference is the model without its adapter, and equal weights are read once', async () => {
  const [log, base] = [arithmeticLog(2), model('qwen3')];
  const plain = await score(log, { ...on('qwen3'), refModel: base });
  const adapter = writeAdapter(scratchFolder(), 1);
  const tuned = await score(log, { ...on('qwen3'), adapter, refModel: base, behaviorModel: `${base}/.` });
  for (const [i, { logprobs, ref_logprobs }] of plain.rows.entries()) {
    expect(tuned.rows[i]).toMatchObject({ ref_logprobs: logprobs, behavior_logprobs: logprobs });
    expect(tuned.rows[i].logprobs).not.toEqual(logprobs);
    expect(ref_logprobs).toEqual(logprobs);
  }
  const prefilled = (out: string) => manifestOf(out).work.prefilledTokens;
  const alone = await score(log, { refModel: base });
  expect(alone.rows[0]).toMatchObject({ logprobs: null, ref_logprobs: plain.rows[0].logprobs });
  expect(prefilled(plain.out)).toBeLessThan(1.5 * prefilled(alone.out));
  expect(alone.promptTokensSaved).toBeGreaterThan(0.2);

  await expectRefusal(
    score(log, { ...on('qwen3'), refModel: model('llama') }),
    'INVALID_MODEL',
    '--ref-model',
  );
  await expectRefusal(score([{ messages: CONVERSATION }], on('gpt2')), 'INVALID_INPUT', 'no chat template');
});

test("scoring a scored run keeps the log's own logprobs", async () => {
  const first = await score([{ prompt: 'q', completion: 'a', logprobs: [-0.5, -2] }], on('qwen3'));
  const { rows } = await score(first.out, on('qwen3'));
  expect(rows).toMatchObject([{ logged_logprobs: [-0.5, -2], logprobs: first.rows[0].logprobs }]);
});

test('a server gives the logprobs that the local model does', async () => {
  const mock = await new MockVllm().start();
  const log = arithmeticLog(2);
  const remote = await score(log, { endpoint: [mock.url] });
  for (const { prompt_ids, completion_ids, logprobs } of remote.rows) {
    const [direct] = await mock.engine.score({ prompt: prompt_ids ?? [], completions: [completion_ids] });
    expect(logprobs).toEqual([...direct.logprobs]);
  }
  expect(remote).toMatchObject({ samples: 6, errors: 0 });
});

test('ids that were stored without a model get their text from one', async () => {
  const { tokenizer } = await load('qwen3');
  const completion_ids = await tokenizer.encode('It is 4<|im_end|>');
  const job = { advantage: 'opo', keep: ['completion_ids'] };
  const bare = await score([{ prompt: '2 + 2?', answer: 4, completion_ids, reward: 0 }], job);
  expect(bare).toMatchObject({ meanTokens: completion_ids.length, rows: [{ text: '', prompt_ids: null }] });
  const { rows } = await score(bare.out, { ...on('qwen3'), env: 'math' });
  expect(rows).toMatchObject([{ text: 'It is 4', completion_ids, reward: 1, logged_reward: 0 }]);
});

test('--reward-model is the built-in of that name, and the other columns are kept by default', async () => {
  const [data, out, classifier] = [logOf(arithmeticLog(2)), newFolder(), classifierFolder()];
  const options = JSON.stringify({ 'reward-model': { label: 'good' } });
  await scoreCommand({ data, out, 'reward-model': classifier, 'reward-options': options });
  const { rows } = await score(data, {
    env: 'reward-model',
    envOptions: { model: classifier, label: 'good' },
  });
  expect(new Set(rows.map(({ reward }) => reward)).size).toBe(6);
  expect(await rowsOf(out)).toEqual(rows);
});
