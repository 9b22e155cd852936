// The exported prompt is the one that the model saw.
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { defineEnvironment, type Strategy } from '../../lib/index.js';
import { job, model, ROOT, rollout } from '../cli/coppice.js';
import { jsonl, scratchFile, scratchFolder } from '../data/scratch.js';
import { exported, group, rightThenWrong, runOf, scriptedRun, toolRun } from './support.js';

const user = (content: string) => ({ role: 'user', content });
const assistant = (content: string) => ({ role: 'assistant', content });

test.for(['llama', 'qwen2', 'qwen3'])(
  'without kept columns, the ids give the same rows: %s',
  async (family) => {
    const prompt = [{ role: 'system', content: 'Be brief.' }, user('1?'), assistant('1'), user('Größe 🌳?')];
    for (const [chat, tasks] of [
      [true, undefined],
      [false, undefined],
      [true, [{ prompt, answer: 5 }]],
    ] as const) {
      const options = { family, chat, ...(tasks && { tasks }) };
      const { rows } = await exported((await scriptedRun(rightThenWrong, options)).run);
      expect(rows[0].prompt).toEqual(tasks ? prompt : chat ? [user('Größe 🌳?')] : 'Größe 🌳?');
      expect(rows[0].completion).toEqual(chat ? [assistant('It is 5.')] : 'It is 5.');
      expect(
        (await exported((await scriptedRun(rightThenWrong, { ...options, keep: false })).run)).rows,
      ).toEqual(rows);
    }
  },
);

test.for(['llama', 'qwen3'])('an episode with tools is messages, calls and schemas: %s', async (family) => {
  const { run, rowOf, tokenizer } = await toolRun({ family });
  const { rows, warnings } = await exported(run);
  const [{ prompt, completion }] = rows;
  const tools = JSON.parse(rows[0].tools);
  expect(prompt).toEqual([{ role: 'system', content: 'Use {"name": tools}.' }, user('Größe 🌳?')]);
  expect(tools).toMatchObject([{ function: { name: 'add' } }, { function: { description: 'A "}" 🌳' } }]);
  expect(await tokenizer.chat(prompt, { tools })).toEqual(rowOf('0', 0).prompt_ids);
  const call = (id: string, name: string, args: object) => [
    { id, type: 'function', function: { name, arguments: args } },
  ];
  expect(completion).toEqual([
    { ...assistant('Well.'), tool_calls: call('call_0_0', 'add', { a: 2, b: 3.5 }) },
    { role: 'tool', tool_call_id: 'call_0_0', name: 'add', content: '5' },
    { ...assistant(''), tool_calls: call('call_1_0', 'find', { word: 'x' }) },
    { role: 'tool', tool_call_id: 'call_1_0', name: 'find', content: 'no' },
    assistant('It is 5.'),
  ]);
  expect(warnings).toEqual([expect.stringContaining('`tokenized`')]);
});

test("verl's SFT layout keeps tools and calls in the text, where structs cannot blur them", async () => {
  const { run, rowOf, tokenizer } = await toolRun();
  const [row] = (await exported(run, { as: 'verl-sft' })).rows;
  expect(row.tools).toBeUndefined();
  const { prompt_ids: prompt, completion_ids: completion } = rowOf('0', 0);
  const seen = await tokenizer.decode([...(prompt ?? []), ...completion]);
  expect(await tokenizer.decode(await tokenizer.chat(row.messages))).toBe(`${seen}\n<|im_start|>assistant\n`);
});

test('a model without a template has its episodes as text', async () => {
  const { run, rowOf, tokenizer } = await toolRun({ family: 'gpt2', chat: false });
  const [{ prompt, completion }] = (await exported(run)).rows;
  expect(prompt).toMatch(/^system: Use .*You can call these tools/s);
  expect(completion).toBe(await tokenizer.decode(rowOf('0', 0).completion_ids.slice(0, -1)));
});

test('a reply of raw text stays within the message, and the last reply is left out', async () => {
  const env = defineEnvironment({ step: ({ turn }) => ({ messages: ' [5] ', done: turn === 1, reward: 1 }) });
  const { run, rowOf, tokenizer } = await scriptedRun(() => 'Hm', { env });
  const content = await tokenizer.decode(rowOf('0', 0).completion_ids.slice(0, -1));
  expect(content).toMatch(/^Hm.* \[5\] Hm$/);
  expect((await exported(run)).rows[0].completion).toEqual([assistant(content)]);
});

test("--tokenized copies the ids, and labels only the policy's, its EOS included", async () => {
  const { run, rowOf } = await toolRun({ keep: false });
  const [row] = (await exported(run, { tokenized: true })).rows;
  const { prompt_ids: prompt, completion_ids: ids, loss_mask: mask } = rowOf('0', 0);
  expect(mask).toContain(0);
  expect(row.input_ids).toEqual([...(prompt ?? []), ...ids]);
  expect(row.completion_mask).toEqual([...Array(prompt?.length).fill(0), ...mask]);
  expect(row.labels).toEqual([
    ...Array(prompt?.length).fill(-100),
    ...ids.map((id, i) => (mask[i] ? id : -100)),
  ]);
  expect(row.labels.at(-1)).toBe(ids.at(-1));
});

test("a strategy's hint and the template's arguments are exported", async () => {
  const strategy: Strategy = async ({ start, advance }) => [await advance(start({ hint: ' Try 5.' }))];
  const { run } = await scriptedRun(rightThenWrong, { strategy, templateArgs: { enable_thinking: false } });
  const plain = await scriptedRun(rightThenWrong);
  const { rows } = await exported([plain.run, run]);
  expect(rows[2]).toMatchObject({
    prompt: [user('Größe 🌳? Try 5.')],
    chat_template_kwargs: { enable_thinking: false },
  });
  expect(rows[0].chat_template_kwargs).toEqual({});
  expect((await exported(run, { as: 'verl-sft' })).rows[0].enable_thinking).toBe(false);
});

test("another model's tokenizer exports nothing", async () => {
  const { run } = await scriptedRun(rightThenWrong, { chat: false });
  await expect(exported(run, { tokenizer: model('llama') })).rejects.toThrow('4 with a prompt that neither');
});

test('without the tokenizer, what only the ids hold is refused with the fix', async () => {
  const moved = async ({ run }: { run: string }) => {
    const path = join(run, '_manifest.json');
    writeFileSync(path, readFileSync(path, 'utf8').replace('fixtures/models', 'gone'));
    return run;
  };
  const bare = await moved(await scriptedRun(rightThenWrong, { keep: false }));
  await expect(exported(bare)).rejects.toThrow(/kept no columns.*gone.*`tokenizer`.*`tokenized`/);
  expect((await exported(bare, { tokenizer: model('qwen3') })).rows[0].prompt).toEqual([user('Größe 🌳?')]);
  await expect(exported(await moved(await toolRun()))).rejects.toThrow('environment may have added');
});

test('a mapped, renamed and shaped prompt is rebuilt once the input, the examples and the model are gone', async () => {
  const folder = scratchFolder();
  cpSync(model('llama'), folder, { recursive: true });
  const flags = job({
    ...{ model: folder, n: 1, map: 'prompt=text', system: 'Be brief.', 'prompt-template': 'Q: {text}' },
    data: scratchFile('tasks.jsonl', jsonl([{ text: '2 + 2' }])),
    'few-shot': scratchFile('shots.jsonl', jsonl([{ text: '1 + 1', answer: '2' }])),
  });
  await rollout(flags);
  const prompt = [
    { role: 'system', content: 'Be brief.' },
    user('Q: 1 + 1'),
    assistant('2'),
    user('Q: 2 + 2'),
  ];
  expect(await exported(flags.out, { keepTruncated: true })).toMatchObject({
    rows: [{ prompt }],
    warnings: [],
  });
  for (const path of [folder, flags.data, flags['few-shot']]) rmSync(String(path), { recursive: true });
  const warnings = [expect.stringContaining('not checked')];
  expect(await exported(flags.out, { keepTruncated: true })).toMatchObject({ rows: [{ prompt }], warnings });
});

test('the first stored format exports', async () => {
  const [a, b] = ['v1-jsonl', 'v1-parquet'].map((name) => join(ROOT, 'tests/fixtures/runs', name));
  const { rows, form } = await exported(a, { keepTruncated: true });
  expect([rows.length, form]).toEqual([2, 'messages']);
  expect((await exported(b, { keepTruncated: true })).rows).toEqual(rows);
});

test('text and messages are not mixed, and either can be asked for', async () => {
  const run = await runOf([...group('a', [1]), ...group('b', [{ question: [user('Hi')] }])]);
  await expect(exported(run)).rejects.toThrow(/task 'a' has a prompt of text.*`chat`/);
  expect((await exported(run, { chat: true })).rows).toMatchObject([{ prompt: [user('question a')] }, {}]);
  expect((await exported(run, { chat: false })).rows).toMatchObject([
    {},
    { prompt: 'Hi', completion: 'text 0' },
  ]);
});
