import { expect, test } from 'vitest';
import { exactMatch, format, tokenF1 } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { checksOf } from '../support.js';
import { rewardOf } from './support.js';

// Once loaded, they give their rewards without a promise.
await Promise.all([exactMatch(), format({ pattern: 'a' })].map((each) => each.setUp?.()));

const tokenF1Checks = checksOf('tokenF1');

test.each<[text: string, answer: unknown, exact: number, f1: number]>([
  ['  The Eiffel\nTower!', 'eiffel tower', 1, 1],
  ['U.S.A.', 'USA', 1, 1],
  ['tower Eiffel', 'Eiffel Tower', 0, 1],
  ['in Paris, France', 'Paris', 0, 0.5],
  ['go go go', 'go go home now', 0, 4 / 7],
  ['theatre', 'atre', 0, 0],
  ['aé', 'é', 0, 0],
  ['', 'Paris', 0, 0],
  ['NYC', ['New York', 'nyc'], 1, 1],
  ['New York', ['York', 'New York City'], 0, 0.8],
  ['1969.', 1969, 1, 1],
  ['Paris', { text: ['Paris'], answer_start: [3] }, 1, 1],
  ['Paris', { target: ['Lyon', 'Paris'] }, 1, 1],
  ['a', 'A', 1, 1],
  ['', 'A', 0, 0],
  ['', ['', 'Paris'], 0, 0],
  // Signs that change the meaning
  ['-5', '5', 0, 0],
  ['−5', '-5', 1, 1],
  ['3.14', '314', 0, 0],
  ['.5', '5', 0, 0],
  ['1/2', '12', 0, 0],
  ['1-2', '12', 0, 0],
  ['3:45', '345', 0, 0],
  ['1e-5', '1e5', 0, 0],
  ['10²', '102', 0, 0],
  ['$1,000.', '1000', 1, 1],
  ['C++', 'C#', 0, 0],
  ['C', 'C++', 0, 0],
  ['**C#**.', 'c#', 1, 1],
  ['B-', 'B+', 0, 0],
  ['x > 5', 'x < 5', 0, 2 / 3],
  ['vitamin', 'vitamin A', 0, 2 / 3],
  ['“Paris”', 'Paris', 1, 1],
  ['Paris.', 'Paris', 1, 1],
  ['Jean-Paul', 'JeanPaul', 1, 1],
  // Reasoning and hedges
  ['<think>Lyon?</think>Paris', 'Paris', 1, 1],
  ['<think>Paris', 'Paris', 0, 0],
  ['Lyon or Paris', 'Paris', 0, 0],
  ['not Paris', 'Paris', 0, 0],
  ['yes no', 'yes', 0, 0],
  ['to be or not', 'To Be or Not to Be', 0, 0.8],
  ['*Malcolm X*', 'Malcolm X', 1, 1],
  ['The Beatles', 'Beatles, The', 1, 1],
  ['= 42', '42', 1, 1],
  ['No, they are not.', 'no', 0, 0.4],
  ['Yes, that is true.', 'yes', 0, 0.4],
  ['Paris, not Lyon', 'Paris', 0, 0.5],
  ['Paris is not it', 'Paris', 0, 0],
  ['Portland, OR', 'Portland', 0, 2 / 3],
])('%j against %j', (text, answer, exact, f1) => {
  expect([rewardOf(exactMatch(), text, answer), rewardOf(tokenF1(), text, answer)]).toEqual([exact, f1]);
});

test.each([
  [{ answerTag: true }, '<answer>Lyon</answer> no, <answer>\nParis\n</answer> <answer>Nice', 1],
  [{ answerTag: true }, '<answer>Paris</answer> <answer>Lyon</answer>', 0],
  [{ answerTag: true }, '<answer>Lyon</answer> <answer>Paris</answer>', 0],
  [{ answerTag: true }, '<answer>Lyon</answer>, or perhaps <answer>Paris</answer>', 0],
  [{ answerTag: true }, '<answer>paris</answer> <answer>Paris.</answer>', 1],
  [{ answerTag: true }, '<think><answer>Paris</answer></think>Hm.', 0],
  [{ pattern: 'city: (\\w+)' }, '<think>city: Paris', 0],
  [{ pattern: '</think>(.*)' }, '<think>Lyon</think>Paris', 1],
  [{ answerTag: true }, 'Paris', 0],
  [{ pattern: 'city: (.*)', flags: 'i' }, 'City: Lyon\nCITY: Paris\nbye', 1],
  [{ pattern: 'is (\\w+)|: (\\w+)' }, 'city: Paris', 1],
  [{ pattern: '\\w*$' }, 'it is Paris', 1],
  [{ pattern: 'city: (.*)' }, 'Paris', 0],
])('%j extracts from %j', (options, text, reward) =>
  expect(rewardOf(exactMatch(options), text, 'Paris')).toBe(reward),
);

test.each([[undefined], [null], [''], [[' ']], [[]], [['a', null]], [{}], [NaN]])(
  'the answer %j is an error',
  (answer) => {
    expect(tokenF1Checks.checkAnswer?.(answer, {})).toMatch(/a string or a number/);
    expectError(() => rewardOf(tokenF1(), 'x', answer), 'answer: expected a string', 'INVALID_INPUT');
  },
);

test('format matches across lines, and remembers nothing', () => {
  const pattern = '^<think>.*</think>\\s*\\S';
  const environment = format({ pattern });
  const texts = ['<think>a\nb</think> c', '<think>a\nb</think> c', 'x <think></think> c'];
  expect(texts.map((text) => rewardOf(environment, text))).toEqual([1, 1, 0]);
  expect(rewardOf(format({ pattern, flags: '' }), texts[0])).toBe(0);
});

test('format counts the tag that the template opened, and pays for no cut reasoning', () => {
  const opened = (pattern: string, text: string) =>
    rewardOf(format({ pattern }), text, undefined, { startsInReasoning: true });
  expect(opened('^<think>.*</think>\\d+$', 'Hm.</think>18')).toBe(1);
  expect(opened('\\d+$', 'Let me try 18')).toBe(0);
  expect(rewardOf(format({ pattern: '\\d+$' }), '<think>Let me try 18')).toBe(0);
});

test.each<[() => unknown, string]>([
  [() => format({} as never), 'pattern: expected the source'],
  [() => format({ pattern: /a/ as never }), 'as a string, got /a/'],
  [() => format({ pattern: '(' }), 'Unterminated group'],
  [() => format({ pattern: 'a', flags: 'g' }), 'flags: expected some of'],
  [() => exactMatch({ pattern: 'a', answerTag: true }), 'got both'],
  [() => exactMatch({ flags: 'i' }), 'flags: expected none without a pattern'],
])('bad options %#', (make, message) => expectError(make, message));
