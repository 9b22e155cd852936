// However a row writes its messages and tools down, every job gives the model the same ids.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { RunRow } from '../../lib/data/run/columns.js';
import { DataSource } from '../../lib/data/sources/source.js';
import { rollout as rolloutOf } from '../../lib/index.js';
import { loadTokenizer, Tokenizer } from '../../lib/model/tokenizer.js';
import { job, model, ROOT, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { collect, scratchFolder } from '../data/scratch.js';
import { exported } from '../export/support.js';
import { copyOf } from '../model/support.js';
import { scriptedPolicy } from '../rollout/scripted.js';
import { envOf, offline, train, watchUpdates } from '../train/support.js';
import { assistant, expectRefusal, logOf, score, user } from './support.js';

const caseFile = (name: string) => join(ROOT, 'tests/fixtures/cases', name);
const caseRows = (name: string) =>
  readFileSync(caseFile(name), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

const QWEN = { model: model('qwen3'), threads: 1 };
const tokenizer = (await loadTokenizer(QWEN.model, 2 ** 20)) as Tokenizer;
const asked = (text: string) => `<|im_start|>user\n${text}<|im_end|>\n<|im_start|>assistant\n`;

function withTemplate(source: string) {
  const folder = copyOf('qwen3');
  writeFileSync(join(folder, 'chat_template.jinja'), source);
  return { ...QWEN, model: folder };
}

/** The prompt, and what of the completion is learnt. */
function textsOf(rows: readonly RunRow[]): Promise<string[][]> {
  const learnt = (row: RunRow) => row.completion_ids.filter((_, t) => row.loss_mask[t]);
  return Promise.all(
    rows.map((row) => Promise.all([row.prompt_ids ?? [], learnt(row)].map((ids) => tokenizer.decode(ids)))),
  );
}

const scoredTexts = async (...args: Parameters<typeof score>) => textsOf((await score(...args)).rows);

const shown = (name: string, argument: string) =>
  `<|im_start|>system\n<tools>\n{"type": "function", "function": {"name": "${name}", "description": "d", ` +
  `"parameters": {"type": "object", "properties": {"${argument}": {"type": "string"}}}}}\n</tools><|im_end|>\n`;
const TOOL_TEXTS = [
  [shown('weather', 'city') + asked('go'), '\nweather {"city": "x"}<|im_end|>'],
  [shown('stock', 'ticker') + asked('go'), '\nstock {"ticker": "x"}<|im_end|>'],
];

test.for<[string, string[][]]>([
  ['content-parts.jsonl', [[asked('Name a tree.'), 'Oak.<|im_end|>']]],
  ['arguments-string.jsonl', [[asked('go'), '\nweather {"city": "x"}<|im_end|>']]],
  ['tools-rows.jsonl', TOOL_TEXTS],
  ['tools-rows.parquet', TOOL_TEXTS],
  [
    'hh-pair.jsonl',
    ['The oak.', 'The oyster.'].map((reply) => [asked('Name a tree.'), `${reply}<|im_end|>`]),
  ],
  [
    'ultrafeedback-layout.jsonl',
    ['Oak.', 'Cat.'].map((reply) => [asked('Name a tree.'), `${reply}<|im_end|>`]),
  ],
])('%s is scored, scored later, exported and trained on as the same text', async ([name, texts]) => {
  const data = caseFile(name);
  const { rows, out } = await score(data, QWEN);
  expect(await textsOf(rows)).toEqual(texts);
  expect(await scoredTexts((await score(data)).out, QWEN)).toEqual(texts);

  const all = { best: Infinity, keepUnscored: true, minReward: rows[0].reward === null ? undefined : 0 };
  const sft = (await exported(out, all)).rows.map(({ prompt, completion, tools }) => ({
    messages: [...prompt, ...completion],
    tools,
  }));
  expect(await scoredTexts(sft, QWEN)).toEqual(texts);

  const { batches } = watchUpdates();
  await train(offline(data, { steps: 1 }));
  const trained = batches()[0].map(({ promptIds, completionIds }) => `${promptIds} ${completionIds}`);
  expect(trained.sort()).toEqual(rows.map((row) => `${row.prompt_ids} ${row.completion_ids}`).sort());
});

test.for([
  ['content-parts.jsonl', [asked('Name a tree.')]],
  ['ultrafeedback-layout.jsonl', [asked('Name a tree.')]],
  ['rollout-tools-column.jsonl', [TOOL_TEXTS[0][0]]],
  ['tools-rows.parquet', TOOL_TEXTS.map(([prompt]) => prompt)],
] as const)('a rollout of %s, and its export', async ([name, prompts]) => {
  const flags = job({ ...QWEN, data: caseFile(name), n: 1 });
  await rollout(flags);
  expect((await textsOf(await rowsOf(flags.out))).map(([prompt]) => prompt)).toEqual(prompts);
  const { rows } = await exported(flags.out, { keepTruncated: true });
  const render = ({ prompt, tools }: (typeof rows)[0]) =>
    tokenizer.render(prompt, { tools: tools && JSON.parse(tools) });
  expect(await Promise.all(rows.map(render))).toEqual(prompts);
});

test('rollout() and online training read parts and tools as the command does', async () => {
  const [{ messages }] = caseRows('content-parts.jsonl');
  const tasks = [{ prompt: messages.slice(0, 1) }, ...caseRows('rollout-tools-column.jsonl')];
  const expected = [TOOL_TEXTS[0][0], asked('Name a tree.')];
  const decoded = async (episodes: readonly { promptIds?: ArrayLike<number> | null }[]) => {
    const texts = episodes.map(({ promptIds }) => tokenizer.decode(Array.from(promptIds ?? [])));
    return [...new Set(await Promise.all(texts))].sort();
  };
  const groups = await collect(rolloutOf({ policy: await scriptedPolicy(() => 'Oak.'), tasks }));
  expect(await decoded(groups.flatMap(({ episodes }) => episodes))).toEqual(expected);

  const { batches } = watchUpdates();
  const env = join(ROOT, 'tests/fixtures/training/reward.mjs');
  await train(offline(tasks, { env, n: 4, 'max-tokens': 8, steps: 1, 'batch-size': 2 }));
  expect(await decoded(batches()[0])).toEqual(expected);
});

test('an image is refused wherever a model would miss it', async () => {
  const [text, ...images] = caseRows('image-parts.jsonl');
  const { code, stderr } = await tryRollout(job({ data: caseFile('image-parts.jsonl') }));
  expect([code, stderr]).toEqual([2, expect.stringMatching(/line 2: .*content\[0\].*no vision/)]);
  const policy = await scriptedPolicy(() => '2');
  for (const row of images) {
    const log = [{ ...row, completion: '2' }];
    await expectRefusal(collect(rolloutOf({ policy, tasks: [row] })), 'INVALID_INPUT', 'no vision');
    await expectRefusal(score(log, QWEN), 'INVALID_INPUT', 'no vision');
    await expectRefusal(train(offline(log)), 'INVALID_INPUT', 'no vision');
    // A reward alone needs no eyes.
    const judged = await score(log, { env: envOf('reward: () => 1') });
    expect(judged.rows).toMatchObject([{ reward: 1 }]);
    await expectRefusal(score(judged.out, QWEN), 'INVALID_INPUT', 'no vision');
  }
  expect(await scoredTexts([{ ...text, completion: '5' }], QWEN)).toEqual([
    [asked('What is 2 + 3?'), '5<|im_end|>'],
  ]);
});

test("verl-sft's Parquet gives the template the text of the scored rows", async () => {
  const run = (await score(caseFile('tools-rows.jsonl'), QWEN)).out;
  const out = join(scratchFolder(), 'sft.parquet');
  await exported(run, { as: 'verl-sft', keepUnscored: true, out });
  const records = await collect((await DataSource.open(out, { maxRowBytes: 2 ** 26 })).records());
  const rows = records.flatMap((record) => ('row' in record ? [record.row] : []));
  // With these fields alone, no struct has anything to pad.
  expect(rows.map(({ messages, tools }) => [messages, tools])).toEqual(
    TOOL_TEXTS.map(([prompt, reply]) => [
      [
        { role: 'system', content: /<tools>.*<\/tools>/s.exec(prompt)?.[0] },
        user('go'),
        assistant(reply.replace('<|im_end|>', '')),
      ],
      undefined,
    ]),
  );
  const unchecked = exported(run, { as: 'verl-sft', keepUnscored: true, out, tokenizer: false });
  await expectRefusal(unchecked, 'INVALID_INPUT', "Parquet's structs");
});

test('the last turn keeps its reasoning in a template that drops it', async () => {
  const on = withTemplate(
    "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}" +
      '{% if add_generation_prompt %}assistant: <think>\n{% endif %}',
  );
  const expected = ['Good', 'Bad'].map((kind) => [
    'user: 2+2?<|im_end|>assistant: <think>\n',
    `${kind} reasoning.\n</think>\n4<|im_end|>`,
  ]);
  expect(await scoredTexts(caseFile('r1-pair.jsonl'), on)).toEqual(expected);
  const [{ chosen, rejected }] = caseRows('r1-pair.jsonl');
  const asText = { prompt: '2+2?', chosen: chosen[0].content, rejected: rejected[0].content };
  expect(await scoredTexts([asText], on)).toEqual(expected);
});

test('a template that knows no tools is given them, and the calls, as text', async () => {
  const on = withTemplate(
    '{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}' +
      '{% if add_generation_prompt %}assistant: {% endif %}',
  );
  const [{ messages, tools }] = caseRows('tools-rows.jsonl');
  const call = '<tool_call>{"name":"weather","arguments":{"city":"x"}}</tool_call><|im_end|>';
  const [[prompt, learnt]] = await scoredTexts([{ messages, tools }], on);
  expect([prompt, learnt.trim()]).toEqual([expect.stringContaining(JSON.stringify(tools[0])), call]);
  const run = (await score([{ messages, tools }])).out;
  const { rows } = await exported(run, { as: 'verl-sft', keepUnscored: true, tokenizer: on.model });
  expect(await scoredTexts(rows, on)).toEqual([[prompt, learnt]]);

  const row = { prompt: [...messages, { role: 'tool', content: 'rain' }] };
  const expected = `user: go<|im_end|>assistant: ${call}tool: rain<|im_end|>assistant: `;
  expect((await scoredTexts([{ ...row, completion: 'a' }], on))[0][0]).toBe(expected);
  const policy = await scriptedPolicy(() => 'a', on.model);
  const [{ episodes }] = await collect(rolloutOf({ policy, tasks: [row] }));
  expect(await tokenizer.decode(episodes[0].promptIds ?? [])).toBe(expected);
});

test("a turn without an end token stops before the tool's result", async () => {
  const on = withTemplate(
    "{% for m in messages %}{{ '\n[result]' if m.role == 'tool' else '\n' + m.role + ':\n' }}{{ m.content }}{% endfor %}" +
      '{% if add_generation_prompt %}{{ "\nassistant:\n" }}{% endif %}',
  );
  const messages = [user('q'), assistant('a'), { role: 'tool', content: 'x' }, assistant('b')];
  const spaced = messages.with(2, { role: 'tool', content: '  x' });
  const texts = await scoredTexts([{ messages }, { messages: spaced }], on);
  expect(texts.map(([, learnt]) => learnt)).toEqual(['ab', 'ab']);
});

test('the text that is rendered and tokenized grows as the conversation does', async () => {
  const spies = (['render', 'encode', 'encodeWithEnds'] as const).map((name) =>
    vi.spyOn(Tokenizer.prototype, name),
  );
  onTestFinished(() => spies.forEach((spy) => void spy.mockRestore()));
  const on = { ...QWEN, model: copyOf('qwen3', { max_position_embeddings: 8192 }) };
  const workFor = async (turns: number) => {
    for (const spy of spies) spy.mockClear();
    const replies = Array.from({ length: turns }, (_, i) => `${i}`);
    const messages = replies.flatMap((reply) => [user('?'), assistant(reply)]);
    const [[, learnt]] = await scoredTexts([{ messages }], on);
    expect(learnt).toBe(replies.map((reply) => `${reply}<|im_end|>`).join(''));
    return JSON.stringify(spies.map((spy) => spy.mock.calls)).length;
  };
  expect((await workFor(100)) / (await workFor(10))).toBeLessThan(11);
});

test.for<[string, object, string[]]>([
  [
    'ShareGPT',
    {
      conversations: [
        { from: 'human', value: 'q' },
        { from: 'gpt', value: 'a' },
      ],
    },
    [asked('q'), 'a<|im_end|>'],
  ],
  ['Alpaca', { instruction: 'Add.', input: '1 2', output: '3' }, [asked('Add.\n\n1 2'), '3<|im_end|>']],
  ['Alpaca without an input', { instruction: 'q', input: '', output: 'a' }, [asked('q'), 'a<|im_end|>']],
  [
    "OpenAI's weights",
    { messages: [user('q'), { ...assistant('a'), weight: 0 }, user('r'), assistant('b')] },
    [asked('q'), 'b<|im_end|>'],
  ],
  [
    'arguments that are not JSON',
    {
      messages: [
        user('q'),
        { role: 'assistant', tool_calls: [{ function: { name: 'f', arguments: '{a' } }] },
      ],
    },
    [asked('q'), '\nf "{a"<|im_end|>'],
  ],
  [
    'reasoning in a field of its own',
    { messages: [user('q'), { ...assistant('a'), reasoning_content: 'hm' }] },
    [asked('q'), '<think>hm</think>a<|im_end|>'],
  ],
  [
    'turns of the assistant in a row',
    { messages: [user('q'), assistant('a'), assistant('b')] },
    [asked('q'), 'a<|im_end|>b<|im_end|>'],
  ],
  [
    'a transcript as the prompt',
    { prompt: '\n\nHuman: q\n\nAssistant:', completion: ' a' },
    [asked('q'), 'a<|im_end|>'],
  ],
])('%s', async ([, row, texts]) => {
  expect(await scoredTexts([row], QWEN)).toEqual([texts]);
  expect(await scoredTexts((await score([row])).out, QWEN)).toEqual([texts]);
});

test("KTO's label is the reward, and chooses the objective", async () => {
  const log = logOf([true, false].map((label) => ({ prompt: 'q', completion: `${label}`, label })));
  expect((await score(log)).rows.map(({ reward }) => reward)).toEqual([1, 0]);
  const { batches, spy } = watchUpdates();
  await train(offline(log, { steps: 1 }));
  expect(batches()[0]).toHaveLength(2);
  expect(JSON.stringify(spy.mock.calls[0][1])).toContain('kto');

  const classes = [0, 1, 2].map((label) => ({ prompt: 'q', completion: 'a', label }));
  await expectRefusal(score(classes), 'INVALID_INPUT', '--map reward=');
});
