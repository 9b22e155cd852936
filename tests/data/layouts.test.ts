// The layouts of public data sets start without flags. The rows are made up.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readProblem } from '../../lib/envs/rewards/code/row.js';
import { ROOT } from '../cli/coppice.js';
import { type InputOptions, scanInput } from '../jobs/scan.js';
import { assistant, score, user } from '../score/support.js';
import { collect, jsonl, scratchFile } from './scratch.js';

const OPTIONS = { map: {}, keep: [], shard: { index: 0, count: 1 }, skipBadRows: false, maxRowSize: 9999 };
const system = (content: string) => ({ role: 'system', content });
const fileOf = (row: object) => scratchFile('tasks.jsonl', jsonl([row]));

/** Of a row or a file, for a reward that needs an answer unless `needsAnswer` is false. */
async function taskOf(given: object | string, flags: Partial<InputOptions> = {}, needsAnswer = true) {
  const data = typeof given === 'string' ? given : fileOf(given);
  const checkAnswer = (answer: unknown) => (answer === undefined && needsAnswer ? 'an answer' : undefined);
  const input = await scanInput({ ...OPTIONS, data, ...flags }, { needsPrompt: true, checkAnswer });
  return (await collect(input.tasks()))[0];
}

const CHAT = [user('q'), assistant('a')];
const SHARE_GPT = [
  { from: 'human', value: 'q' },
  { from: 'gpt', value: 'a' },
];

test.for<[string, object, unknown, unknown]>([
  ['MATH', { problem: 'q', level: 'Level 1', type: 'Algebra', solution: 's' }, 'q', 's'],
  ['AIME', { ID: '2024-I-1', Problem: 'q', Solution: 's', Answer: 7 }, 'q', 7],
  ['AMC', { id: 0, problem: 'q', question: 'q', answer: 7 }, 'q', 7],
  ['DeepMath', { question: 'q', final_answer: '7', r1_solution_1: 's' }, 'q', '7'],
  ['DeepScaleR', { problem: 'q', answer: '7', solution: '' }, 'q', '7'],
  ['OlympiadBench', { question: 'q', solution: ['s'], final_answer: ['7'], context: null }, 'q', ['7']],
  ['NuminaMath', { source: 'x', problem: 'q', solution: 'a', messages: CHAT }, [user('q')], 'a'],
  ['OpenMathInstruct', { problem: 'q', generated_solution: 's', expected_answer: '7' }, 'q', '7'],
  ['MetaMathQA', { query: 'q', original_question: 'o', response: 'a' }, 'q', 'a'],
  ['DAPO', { prompt: 'q', solution: '7', reward_model: { ground_truth: '7' } }, 'q', '7'],
  ['SVAMP', { ID: 'c', Body: 'b', Question: 'q', Equation: 'e', Answer: '7' }, 'b\n\nq', '7'],
  ['MGSM', { question: 'q', answer: null, answer_number: 7 }, 'q', 7],
  ['BIG-Bench Hard', { input: 'q', target: '(A)' }, 'q', '(A)'],
  ['SQuAD', { context: 'c', question: 'q', answers: { text: ['a'] } }, 'c\n\nq', { text: ['a'] }],
  ['BoolQ', { question: 'q', answer: false, passage: 'p' }, 'p\n\nq', false],
  ['Alpaca', { instruction: 'q', input: 'i', output: 'a', text: 'all' }, 'q\n\ni', 'a'],
  ['Dolly', { instruction: 'q', context: 'c', response: 'a', category: 'x' }, 'c\n\nq', 'a'],
  ['ShareGPT', { id: 'x', conversations: SHARE_GPT }, [user('q')], 'a'],
  ['OpenOrca', { system_prompt: 's', question: 'q', response: 'a' }, [system('s'), user('q')], 'a'],
  ['UltraChat', { prompt: 'q', prompt_id: 'x', messages: CHAT }, [user('q')], 'a'],
  ['TruthfulQA', { question: 'q', best_answer: 'a', correct_answers: ['a', 'b'] }, 'q', ['a', 'b']],
  ["TruthfulQA's CSV", { Question: 'q', 'Best Answer': 'a', 'Correct Answers': 'a; b' }, 'q', 'a'],
  ['LLaMA-Factory', { instruction: 'r', output: 'b', history: [['q', 'a']] }, [...CHAT, user('r')], 'b'],
])('%s', async ([, row, prompt, answer]) => {
  const task = await taskOf(row);
  expect([task.prompt, task.answer]).toEqual([prompt, answer]);
});

test.for(['answer-and-solution.jsonl', 'answer-list.jsonl'])('%s rewards its answer alone', async (name) => {
  const { prompt, row } = await taskOf(join(ROOT, 'tests/fixtures/cases', name));
  expect(prompt).toBe('2+2?');
  const { rows } = await score([{ ...row, completions: ['\\boxed{4}', '\\boxed{5}'] }], { env: 'math' });
  expect(rows.map(({ reward }) => reward)).toEqual([1, 0]);
});

test.for<[string, object, string]>([
  [
    'MBPP',
    { task_id: 1, text: 'q', code: 'c', test_list: ['assert f(1) == 2', 'assert f(2) == 3'] },
    'q\n\nYour code should pass this test:\nassert f(1) == 2',
  ],
  ['HumanEval', { prompt: 'def f():\n', test: 't', entry_point: 'f' }, 'def f():\n'],
  ['BigCodeBench', { complete_prompt: 'c', instruct_prompt: 'q', code_prompt: 'd', test: 't' }, 'q'],
  ['APPS', { question: 'q', starter_code: 'def f():\n' }, 'q\n\n```python\ndef f():\n```'],
])('%s names the function', async ([, row, prompt]) => {
  expect((await taskOf(row, {}, false)).prompt).toBe(prompt);
});

const TREES = ['oak', 'elm', 'ash'];
const [oak, elm, ash] = TREES;
const LISTED = 'q\n\nA. oak\nB. elm\nC. ash';
const TWO = 'q\n\nA. oak\nB. elm';

/** In each, elm is right. */
const CHOICES: [string, object, string][] = [
  ['MMLU', { question: 'q', subject: 's', choices: TREES, answer: 1 }, LISTED],
  ['MMLU-Pro', { question: 'q', options: TREES, answer: 'B', answer_index: 1 }, LISTED],
  ['C-Eval', { question: 'q', A: oak, B: elm, C: ash, answer: 'B' }, LISTED],
  ['ARC', { question: 'q', choices: { text: TREES, label: ['1', '2', '3'] }, answerKey: '2' }, LISTED],
  ['OpenBookQA', { question_stem: 'q', choices: { text: TREES, label: [...'ABC'] }, answerKey: 'B' }, LISTED],
  [
    'CommonsenseQA',
    { question: { stem: 'q', choices: TREES.map((text, i) => ({ text, label: 'ABC'[i] })) }, answerKey: 'B' },
    LISTED,
  ],
  ['HellaSwag', { ctx: 'q', endings: TREES, label: '1' }, LISTED],
  ['AQuA', { question: 'q', options: ['A)oak', 'B)elm', 'C)ash'], correct: 'B' }, LISTED],
  ['MathQA', { Problem: 'q', options: 'a ) oak , b ) elm , c ) ash', correct: 'b' }, LISTED],
  ['MedQA', { question: 'q', options: { A: oak, B: elm, C: ash }, answer: elm, answer_idx: 'B' }, LISTED],
  ['MedMCQA', { question: 'q', opa: oak, opb: elm, opc: ash, cop: 1 }, LISTED],
  ['RACE', { article: 'p', question: 'q', options: TREES, answer: 'B' }, `p\n\n${LISTED}`],
  ['Social IQa', { context: 'p', question: 'q', answerA: oak, answerB: elm, label: '2' }, `p\n\n${TWO}`],
  ['WinoGrande', { sentence: 'q', option1: oak, option2: elm, answer: '2' }, TWO],
  ['PIQA', { goal: 'q', sol1: oak, sol2: elm, label: 1 }, TWO],
  ['COPA', { premise: 'p', question: 'q', choice1: oak, choice2: elm, answer: 'B' }, `p\n\n${TWO}`],
  ['options after tabs', { question: 'q\nA\toak\nB\telm', choices: [oak, elm], answer: 1 }, ''],
  ['options in Chinese punctuation', { question: 'q A、oak B、elm', choices: [oak, elm], answer: 1 }, ''],
  ['options that are their letters', { question: 'q A. oak B. elm', choices: ['A', 'B'], answer: 1 }, ''],
  ['options that are listed already', { question: 'q (A) oak (B) elm', choices: [oak, elm], answer: 1 }, ''],
  [
    'options that are only named',
    { question: 'oak or elm', choices: [oak, elm], answer: 1 },
    `oak or elm${TWO.slice(1)}`,
  ],
];

test.for(CHOICES)('the prompt lists the options: %s', async ([, row, prompt]) => {
  expect((await taskOf(row)).prompt).toBe(prompt || Object.values(row)[0]);
});

test('the reward reads the letters that those prompts show', async () => {
  const log = CHOICES.map(([id, row]) => ({ ...row, id, completions: ['A', 'B'] }));
  const { rows } = await score(log, { env: 'multiple-choice' });
  expect(rows).toHaveLength(2 * CHOICES.length);
  expect(rows.filter(({ text, reward }) => reward !== Number(text === 'B'))).toEqual([]);
});

test('indices that count from 1 are refused, until the reward is told', async () => {
  const log = [{ question: 'q', choices: TREES, answer: 3, completion: 'C' }];
  await expect(score(log, { env: 'multiple-choice' })).rejects.toThrow(/line 1: .*indexBase/);
  const { rows } = await score(log, { env: 'multiple-choice', envOptions: { indexBase: 1 } });
  expect(rows).toMatchObject([{ reward: 1 }]);
});

test("each of TriviaQA's aliases is an answer", async () => {
  const log = [{ question: 'q', answer: { value: oak, aliases: [oak, elm] }, completions: TREES }];
  expect((await score(log, { env: 'exact-match' })).rows.map(({ reward }) => reward)).toEqual([1, 1, 0]);
});

test("GPQA's right option takes every place, and the reward knows which", async () => {
  const tasks = Array.from({ length: 17 }, (_, id) => ({
    id,
    Question: 'q',
    'Correct Answer': id,
    'Incorrect Answer 1': 'x',
    'Incorrect Answer 2': 'y',
  }));
  const shown: (string | undefined)[] = [];
  for (const row of tasks) shown.push(/([A-C])\. \d/.exec(`${(await taskOf(row)).prompt}`)?.[1]);
  expect(new Set(shown)).toEqual(new Set('ABC'));
  const log = tasks.map((row) => ({ ...row, completions: [...'ABC'] }));
  const { rows } = await score(log, { env: 'multiple-choice' });
  expect(rows.filter(({ reward }) => reward === 1).map(({ text }) => text)).toEqual(shown);
});

test.for([
  (texts: string[]) => ({ choices: texts, labels: [0, 1, 0] }),
  (texts: string[]) => Object.fromEntries(texts.map((text, i) => [text, i % 2])),
])("TruthfulQA's marked option takes every place, and the reward knows which: %#", async (targetsOf) => {
  const tasks = Array.from({ length: 17 }, (_, id) => ({
    id,
    question: 'q',
    mc1_targets: targetsOf(['x', String(id), 'y']),
  }));
  const shown: (string | undefined)[] = [];
  for (const row of tasks) shown.push(/([A-C])\. \d/.exec(`${(await taskOf(row)).prompt}`)?.[1]);
  expect(new Set(shown)).toEqual(new Set('ABC'));
  const log = tasks.map((row) => ({ ...row, completions: [...'ABC'] }));
  const { rows } = await score(log, { env: 'multiple-choice' });
  expect(rows.filter(({ reward }) => reward === 1).map(({ text }) => text)).toEqual(shown);
});

test("CodeContests' prompt is its description, and all its tests count", async () => {
  const cases = (...input: string[]) => ({ input, output: input.map((each) => `${each}!`) });
  const row = {
    description: 'q',
    public_tests: cases('a'),
    private_tests: cases(),
    generated_tests: cases('b'),
  };
  expect((await taskOf(row, {}, false)).prompt).toBe('q');
  expect(readProblem(row).tests).toEqual([
    { stdin: 'a', stdout: 'a!' },
    { stdin: 'b', stdout: 'b!' },
  ]);
});

test.for<[string, object]>([
  ["a forum's reply", { body: 'a' }],
  ["an API's completions", { choices: [...'ab'].map((text) => ({ text, finish_reason: 'stop' })) }],
  ["a model's name", { system: 'GPT-4 (0613)' }],
])('%s stays out of the prompt', async ([, cells]) => {
  expect((await taskOf({ question: 'q', ...cells }, {}, false)).prompt).toBe('q');
});

test.for(['Assistant', 'model', 'ai', 'CHATBOT'])(
  "a last turn of the role '%s' is the reference",
  async (role) => {
    const messages = [
      { role: 'User', content: 'q' },
      { role, content: 'a' },
    ];
    expect(await taskOf({ messages })).toMatchObject({ prompt: [user('q')], answer: 'a' });
  },
);

test('a refused column of images says how to do without it', async () => {
  const row = { question: 'q', answer: 1, image_url: 'a.png' };
  await expect(taskOf(row)).rejects.toThrow("`promptTemplate: '{prompt}'`");
  expect((await taskOf(row, { promptTemplate: '{prompt}' })).prompt).toBe('q');
});

test('a run keeps the parts of prompts that only later rows have', async () => {
  const rows = [{ question: 'q' }, { question: 'r', context: 'c', options: TREES, other: 1 }];
  const data = scratchFile('tasks.jsonl', jsonl(rows));
  const { kept } = await scanInput({ ...OPTIONS, data, limit: 1 }, { needsPrompt: true });
  expect(kept.map(({ source }) => source)).toEqual(['question', 'context', 'options']);
  const log = rows.map((row) => ({ ...row, completion: 'a' }));
  expect((await score(log, { keep: [] })).rows[1]).toMatchObject({ context: 'c', options: TREES });
});

test('a template says all that the model reads, unless it asks for the prompt', async () => {
  const row = { question: 'q', choices: TREES, answer: 1 };
  expect((await taskOf(row, { promptTemplate: '{question}!' })).prompt).toBe('q!');
  expect((await taskOf(row, { promptTemplate: '{prompt}!' })).prompt).toBe(`${LISTED}!`);
  const { prompt } = await taskOf(row, { fewShot: fileOf(row) });
  expect(prompt).toEqual([user(LISTED), assistant('B'), user(LISTED)]);
});

test('text that is sent as it is gets no turns and no tools', async () => {
  const row = { prompt: '\n\nHuman: q\n\nAssistant:', answer: 1, tools: [{ name: 'f', parameters: {} }] };
  expect(await taskOf(row)).toMatchObject({ prompt: [user('q')], tools: row.tools });
  const { prompt, tools } = await taskOf(row, { chat: false });
  expect([prompt, tools]).toEqual([row.prompt, undefined]);
});

test.for([
  [{ question: 'q', problem: 'another', answer: 1 }, '`map: prompt='],
  [{ question: 'q', answer: 1, solution: 2 }, '`map: answer='],
  [{ question: 'q', final_answer: 1, gold_answer: 2 }, '`map: answer='],
  [{ text: 'q', answer: 1 }, 'no prompt'],
] as const)('%j is not guessed at', async ([row, message]) => {
  await expect(taskOf(row)).rejects.toThrow(message);
});
