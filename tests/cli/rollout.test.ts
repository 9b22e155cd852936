import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { Engine } from '../../lib/engine/engine.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { type Flags, job, model, newFolder, rollout, rowsOf, start, tryRollout } from './coppice.js';

async function withEngine(name: string, use: (engine: Engine) => Promise<void>): Promise<void> {
  const engine = await Engine.load(model(name), { threads: 1 });
  await use(engine).finally(() => engine.close());
}

const BY_FIRST_TOKEN = `
  import { defineEnvironment } from 'coppice';
  export default defineEnvironment<{ answer: number }>({
    weights: { answer: 0 },
    reward({ task, tokens }) {
      console.log('noise');
      return { odd: tokens[0] % 2, answer: task.answer };
    },
  });`;

test('writes rows that the engine confirms, the same in both formats', async () => {
  const flags = job({ env: scratchFile('reward.ts', BY_FIRST_TOKEN), n: 4, temperature: 0.7, 'top-k': 20 });
  // In a process of its own, whose standard output must hold the summary alone.
  const summary = await rollout(flags, {});
  const rows = await rowsOf(flags.out);
  expect(rows.map((row) => `${row.task_id}.${row.sample}`).slice(3, 6)).toEqual(['0.3', '1.0', '1.1']);
  expect(new Set(rows.map((row) => String(row.completion_ids))).size).toBe(24);

  await withEngine('llama', async (engine) => {
    for (const row of rows) {
      const prompt = await engine.tokenizer.chat([{ role: 'user', content: `What is ${row.task_id} + 1?` }]);
      const [score] = await engine.score({ prompt, completions: [row.completion_ids], temperature: 0.7 });
      const [odd, answer] = [row.completion_ids[0] % 2, Number(row.task_id) + 1];
      const group = rows.filter(({ task_id }) => task_id === row.task_id).map(({ reward }) => Number(reward));
      const mean = group.reduce((a, b) => a + b) / 4;
      expect(row).toMatchObject({
        prompt_ids: prompt,
        logprobs: [...score.logprobs],
        loss_mask: row.completion_ids.map(() => 1),
        reward: odd,
        reward_parts: { odd, answer },
        advantage: expect.closeTo((odd - mean) / (Math.sqrt((mean * (1 - mean) * 4) / 3) + 1e-6), 5),
        answer,
        error: null,
      });
      expect(row.sampling_logprobs?.[0]).toBeGreaterThan(score.logprobs[0]);
    }
  });

  const meanReward = rows.filter(({ reward }) => reward === 1).length / 24;
  expect(summary).toMatchObject({ status: 'finished', tasks: 6, samples: 24, errors: 0, meanReward });
  expect(summary.passAtK[1]).toBeCloseTo(meanReward, 12);
  expect(summary.promptTokensSaved).toBeGreaterThan(0.7);

  const other = { ...flags, out: newFolder(), format: 'jsonl', threads: 2, concurrency: 3 };
  await rollout(other, {});
  expect(await rowsOf(other.out)).toEqual(rows);
});

test.each<[string, Flags]>([
  ['gpt2', {}],
  ['qwen3', { 'no-chat': true }],
])('%s with %j gets the prompt as raw text', async (name, flags) => {
  const all = job({ model: model(name), limit: 1, keep: 'none', ...flags });
  await rollout(all);
  const [row] = await rowsOf(all.out);
  await withEngine(name, async (engine) =>
    expect(row.prompt_ids).toEqual(await engine.tokenizer.encode('What is 0 + 1?')),
  );
  expect(row).toMatchObject({ reward: null, advantage: null });
  expect(row).not.toHaveProperty('question');
});

test('prints progress to stderr and a summary to stdout', async () => {
  const flags = job({ env: 'math' });
  const { stdout, stderr } = await start('rollout', flags).exit;
  expect(stderr).toMatch(/^(rollout \d\/6 tasks[\w ,./]*\n+)+$/);
  for (const line of [
    /^Finished: /,
    /mean reward +0\.\d{3}/,
    /pass@3 +\d/,
    /\d tokens\/s/,
    /prompt tokens saved +\d/,
    /errors +0/,
  ]) {
    expect(stdout).toMatch(line);
  }
  expect((await start('rollout', flags).exit).stdout).toBe(stdout.replace('Finished', 'Already finished'));
});

test('a prompt longer than the context gives error rows; skipped rows are counted', async () => {
  const tasks = [
    { key: 'long', text: 'x y '.repeat(600) },
    { key: 'bad' },
    { key: 'fine', text: 'hi', tags: ['a'] },
  ];
  const data = scratchFile('tasks.jsonl', jsonl(tasks));
  const flags = job({ data, n: 1, map: 'prompt=text,id=key', keep: 'all', 'skip-bad-rows': true });
  const summary = await rollout(flags);
  expect(summary).toMatchObject({
    tasks: 2,
    errors: 1,
    skippedRows: 1,
    stderr: expect.stringMatching(/skipped .*line 2/),
  });
  expect(await rowsOf(flags.out)).toMatchObject([
    { task_id: 'fine', input_text: 'hi', tags: ['a'], error: null },
    {
      task_id: 'long',
      completion_ids: [],
      finish_reason: 'error',
      error: expect.stringMatching(/^CONTEXT_LENGTH/),
    },
  ]);
});

describe('exit 2', () => {
  const data = (content: string) => () => ({ data: scratchFile('bad.jsonl', content) });

  // The model does not exist, so each of these messages came before it was looked for.
  test.each<[RegExp, () => Flags]>([
    [/required option '--out/, () => ({ out: undefined })],
    [/unknown option '--max-token'/, () => ({ 'max-token': 3 })],
    [/--top-p.*'1.5'.*from 0 to 1/, () => ({ 'top-p': 1.5 })],
    [/--n: .*4096 \(--max-n\)/, () => ({ n: 5000 })],
    [/advantage: 'bnpo' takes statistics over the whole batch/, () => ({ advantage: 'bnpo' })],
    [/unknown option 'k'/, () => ({ 'advantage-options': '{"k":4}' })],
    [/--advantage-options.*a JSON object/, () => ({ 'advantage-options': 'k=4' })],
    [/--keep: no column 'level'/, () => ({ keep: 'level' })],
    [/bad.jsonl has no rows/, data('\n')],
    [
      /bad.jsonl, line 2: field 'answer'.*'Add 2 and 3'/,
      data(
        jsonl([
          { prompt: 'a', answer: 1 },
          { prompt: 'b', answer: 'Add 2 and 3' },
        ]),
      ),
    ],
    [/cannot load .*broken.js: oops/, () => ({ env: scratchFile('broken.js', 'throw new Error("oops")') })],
    [/no-such-model.*neither a folder/, () => ({})],
    [
      /no chat template/,
      () => ({ model: model('gpt2'), ...data('{"messages":[{"role":"user","content":"a"}],"answer":1}')() }),
    ],
  ])('%s', async (message, flags) => {
    const out = newFolder();
    const exit = await tryRollout(job({ model: './no-such-model', env: 'math', out, ...flags() }));
    expect(exit).toEqual({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
    expect(existsSync(out)).toBe(false);
  });
});

describe('doctor', () => {
  test('reports the addon and the model cache', async () => {
    const { code, stdout } = await start('doctor', { json: true }, { env: { HF_HUB_CACHE: '/models' } }).exit;
    const { addon, ...rest } = JSON.parse(stdout);
    expect(code).toBe(0);
    expect(addon.available).toContain(addon.instructionSet);
    expect(rest).toMatchObject({
      node: process.versions.node,
      modelCache: { folder: '/models', offline: true },
    });
  });

  test('fails with the reason when the kernels cannot run', async () => {
    const exit = await start('doctor', {}, { env: { COPPICE_ISA: 'abacus' } }).exit;
    expect(exit).toMatchObject({ code: 1, stdout: expect.stringMatching(/addon .*abacus/) });
  });
});

test('a refused input leaves no folder, nor those above it', async () => {
  const top = newFolder();
  const flags = job({ data: scratchFile('tasks.jsonl', '{"question": "q"}\n{'), out: join(top, 'a', 'b') });
  expect(await tryRollout(flags)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('INVALID_INPUT'),
  });
  expect([existsSync(top), existsSync(join(top, '..'))]).toEqual([false, true]);
});
