import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { type Flags, model, newFolder, ROOT, start } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { exported, toolRun } from './support.js';

async function scored(flags: Flags): Promise<string> {
  const out = newFolder();
  const { code, stderr } = await start('score', { ...flags, out }).exit;
  expect(code, stderr).toBe(0);
  return out;
}

const WITH_MODEL = { model: model('qwen3'), threads: 1 };

test('a scored log is text, or messages if a template was applied', async () => {
  const data = scratchFile(
    'log.csv',
    'id,Question,Response,reward\n007,Why?,So.,0\n8,How?,Thus.,1\n007,Why?,Because.,1\n',
  );
  const pair = { task_id: '007', prompt: 'Why?', chosen: 'Because.', rejected: 'So.' };
  expect((await exported(await scored({ data }), { as: 'dpo' })).rows).toMatchObject([pair]);
  expect(await exported(await scored({ data, ...WITH_MODEL }), { as: 'dpo' })).toMatchObject({
    rows: [
      { prompt: [{ role: 'user', content: 'Why?' }], chosen: [{ role: 'assistant', content: 'Because.' }] },
    ],
    warnings: [],
  });
});

test('a log that only a reference model read is checked with its tokenizer', async () => {
  const data = scratchFile('log.csv', 'Question,Response,reward\nWhy?,So.,1\n');
  const run = await scored({ data, 'ref-model': model('qwen3'), threads: 1 });
  expect(await exported(run)).toMatchObject({ count: 1, warnings: [] });
});

test.for([{}, WITH_MODEL])('a logged conversation comes back as it was: %#', async (flags) => {
  const tools = [{ type: 'function', function: { name: 'add', parameters: { type: 'object' } } }];
  const call = { id: 'c', type: 'function', function: { name: 'add', arguments: { a: 1 } } };
  const messages = [
    { role: 'user', content: '1 + 1?' },
    { role: 'assistant', content: 'Wait.', tool_calls: [call] },
    { role: 'tool', tool_call_id: 'c', content: '2' },
    { role: 'assistant', content: '2' },
  ];
  const data = scratchFile('log.jsonl', jsonl([{ messages, tools, reward: 1 }]));
  const [row] = (await exported(await scored({ data, ...flags }))).rows;
  expect([row.prompt, row.completion, JSON.parse(row.tools)]).toEqual([
    messages.slice(0, 1),
    messages.slice(1),
    tools,
  ]);
});

test('a rollout that is scored again, without a model, exports as before', async () => {
  const { run } = await toolRun();
  expect((await exported(await scored({ data: run }))).rows).toEqual((await exported(run)).rows);
});

test("a shell's expanded glob of TRL files is rolled out, and gives verl their completions as answers", async () => {
  const files = ['5', '6'].map((completion) =>
    scratchFile('trl.jsonl', jsonl([{ prompt: 'Sum?', completion }])),
  );
  const out = newFolder();
  const flags = [
    '--model',
    model('qwen3'),
    '--threads',
    '1',
    '--max-tokens',
    '2',
    '--env',
    'math',
    '--out',
    out,
  ];
  await promisify(execFile)(process.execPath, [
    join(ROOT, 'dist/cli/main.js'),
    'rollout',
    '--data',
    ...files,
    ...flags,
  ]);
  const { rows } = await exported(out, { as: 'verl' });
  expect(rows.map((row) => row.reward_model.ground_truth)).toEqual(['5', '6']);
  await expect(exported(out, { as: 'verl', groundTruth: 'gold' })).rejects.toThrow(
    /`groundTruth`: no column 'gold'.*prompt, completion/,
  );
});
