import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { inPrefixOrder } from '../../lib/data/tasks/prefix-order.js';
import { job, manifestOf, newFolder, rollout, rowsOf, start, tryRollout } from '../cli/coppice.js';
import { collect, jsonl, scratchFile } from '../data/scratch.js';
import { type InputOptions, scanInput } from './scan.js';

const turn = (role: string) => (content: string) => ({ role, content });
const [system, user, assistant] = ['system', 'user', 'assistant'].map(turn);

/** The prompt and answer of the one row, for a reward that needs an answer. */
async function taskOf(row: object, flags: Partial<InputOptions> = {}) {
  const data = scratchFile('tasks.jsonl', jsonl([row]));
  const checkAnswer = (answer: unknown) => (answer === undefined ? 'an answer' : undefined);
  const input = await scanInput({ data, ...flags }, { needsPrompt: true, checkAnswer });
  const [{ prompt, answer }] = await collect(input.tasks());
  return [prompt, answer];
}

describe('conventions', () => {
  const verl = {
    data_source: 'gsm8k',
    prompt: [user('q')],
    reward_model: { ground_truth: '4' },
    extra_info: { answer: 'x' },
  };

  test.each<[string, object, unknown]>([
    ['verl', verl, [user('q')]],
    ['verl with the original columns', { ...verl, question: 'x', answer: 'x' }, [user('q')]],
    ["TRL's prompt and completion", { Prompt: 'q', Completion: '4' }, 'q'],
    ['the same as conversations', { prompt: [user('q')], completion: [assistant('4')] }, [user('q')]],
    [
      "TRL's messages",
      { messages: [user('a'), assistant('b'), user('q'), assistant('4')] },
      [user('a'), assistant('b'), user('q')],
    ],
    ['messages beside an answer', { messages: [user('q'), assistant('x')], answer: '4' }, [user('q')]],
    [
      'a prompt that ends with the assistant',
      { prompt: [user('q'), assistant('x')], answer: '4' },
      [user('q'), assistant('x')],
    ],
  ])('%s', async (_, row, prompt) => {
    expect(await taskOf(row)).toEqual([prompt, '4']);
  });

  test('a logged completion does not stand in for a missing answer', async () => {
    await expect(taskOf({ prompt: 'q', completion: '5', answer: null })).rejects.toThrow(/no answer/);
  });
});

describe('the shape of a prompt', () => {
  const row = { Question: 'q $& {answer}', meta: { level: 2 }, answer: '4' };
  const examples = () => scratchFile('shots.csv', 'problem,answer\na,1\nb,2\nc,3\n');

  test.each([
    [
      '{question} ({meta.level}) in \\boxed{answer} or {"a": 1}',
      'q $& {answer} (2) in \\boxed{answer} or {"a": 1}',
    ],
    ['{{ prompt }} for x^{n}', 'q $& {answer} for x^{n}'],
  ])('the template %s', async (promptTemplate, prompt) => {
    expect(await taskOf(row, { promptTemplate })).toEqual([prompt, '4']);
  });

  test('a template needs no prompt column, and may come from a file', async () => {
    const promptTemplate = `@${scratchFile('template.txt', '\ufeff{a}\r\n{b}\r\n')}`;
    expect(await taskOf({ a: 'x', b: [1], answer: 1 }, { promptTemplate })).toEqual(['x\n[1]', 1]);
  });

  test('examples are turns, or plain text without chat', async () => {
    const flags = { system: 'S', promptTemplate: 'Q: {prompt}\nA:', fewShot: examples(), shots: 2 };
    const shots = [user('Q: a\nA:'), assistant('1'), user('Q: b\nA:'), assistant('2')];
    const [turns] = await taskOf({ messages: [system('own'), user('q')], answer: 1 }, flags);
    expect(turns).toEqual([system('S'), ...shots, user('Q: q\nA:')]);
    const [text] = await taskOf({ prompt: 'q', answer: 1 }, { ...flags, chat: false });
    expect(text).toBe('S\n\nQ: a\nA: 1\n\nQ: b\nA: 2\n\nQ: q\nA:');
  });

  test('what cannot be shaped is refused', async () => {
    await expect(taskOf(row, { promptTemplate: '{topic}' })).rejects.toThrow(
      /line 1: .*\{topic\}.*\[Question/,
    );
    await expect(taskOf(row, { promptTemplate: 'Solve.' })).rejects.toThrow(/names a column/);
    await expect(taskOf(row, { fewShot: examples(), shots: 4 })).rejects.toThrow(/at least 4 rows/);
    await expect(taskOf(row, { shots: 1 })).rejects.toThrow(/needs `fewShot`/);
    await expect(taskOf({ prompt: [1] }, { system: 'S' })).rejects.toThrow(/token ids/);
  });

  test('resume refuses a change of it', async () => {
    const flags = job({ system: 'S', 'few-shot': examples(), limit: 1 });
    await rollout(flags);
    writeFileSync(flags['few-shot'] as string, 'problem,answer\nz,1\n');
    const { code, stderr } = await tryRollout({ ...flags, system: 'T', 'prompt-template': '{prompt}!' });
    expect(code).toBe(2);
    expect(stderr).toMatch(
      /--system was S, now T.*--prompt-template.*--shots was 3.*\(--few-shot\).*has changed/,
    );
  });
});

test('a run whose manifest has no lastTurn took the last turn as context', async () => {
  const data = scratchFile(
    'chats.jsonl',
    jsonl([1, 2].map(() => ({ messages: [user('q'), assistant('a')] }))),
  );
  const flags = job({ data, n: 1 });
  await rollout({ ...flags, limit: 1, 'last-turn': 'context' });
  const manifest = manifestOf(flags.out);
  const { lastTurn, ...settings } = manifest.settings;
  writeFileSync(join(flags.out, '_manifest.json'), JSON.stringify({ ...manifest, settings }));

  expect(await tryRollout(flags)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('--last-turn was context, now reference'),
  });
  await rollout({ ...flags, 'last-turn': 'context' });
  const [before, after] = await rowsOf(flags.out);
  expect(after.prompt_ids).toEqual(before.prompt_ids);
});

test('rows from stdin resume from the same bytes in a file', async () => {
  const flags = job({ data: scratchFile('tasks.csv', 'question\na\nb\n') });
  const { child, exit } = start('rollout', { ...flags, data: '-', limit: 1 });
  child.stdin?.end(readFileSync(flags.data));
  expect(await exit).toMatchObject({ code: 0 });
  expect(await rollout(flags)).toMatchObject({ storedTasks: 1, tasks: 2 });
});

describe('the order of work', () => {
  const documents = [...'abcdef'].map((letter) => `${letter} 1 2 3 4 5 6 7 8 9 0. `.repeat(4));

  test('brings shared prefixes into a small cache together, and changes no row', async () => {
    const prompts = [0, 1, 2, 3].flatMap((question) =>
      documents.map((text) => ({ prompt: `${text}${question}?` })),
    );
    const data = scratchFile('tasks.jsonl', jsonl(prompts));
    const flags = job({ data, n: 1, 'max-tokens': 2, 'no-chat': true, concurrency: 1, 'cache-size': '128K' });
    const plain = { ...flags, out: newFolder(), 'order-window': 1 };
    expect((await rollout(plain)).promptTokensSaved).toBeLessThan(0.1);
    expect((await rollout(flags)).promptTokensSaved).toBeGreaterThan(0.6);
    expect(await rowsOf(flags.out)).toEqual(await rowsOf(plain.out));
  });

  async function order(batches: string[][], window: number) {
    let read = 0;
    async function* source() {
      for (const prompts of batches) yield { at: read++, tasks: prompts.map((prompt) => ({ prompt })) };
    }
    const found: number[] = [];
    for await (const { at } of inPrefixOrder(source(), window)) {
      expect(read - found.length).toBeLessThanOrEqual(window);
      found.push(at);
    }
    return found;
  }

  test('stays within its window, and leaves batches and unrelated tasks as they come', async () => {
    const [a, b] = documents;
    expect(await order([[b], [a], [b], [a], [b], [a], [b]], 4)).toEqual([0, 2, 1, 3, 4, 6, 5]);
    expect(
      await order(
        [
          [b, b],
          [a, a],
          [b, b],
        ],
        4,
      ),
    ).toEqual([0, 1, 2]);
    expect(await order([[`${a}z`], [`${a}y`], [`${a}x`]], 4)).toEqual([0, 1, 2]);
  });
});
