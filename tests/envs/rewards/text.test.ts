import { expect, test } from 'vitest';
import { exactMatch, format, tokenF1 } from '../../../lib/envs/rewards/index.js';
import { expectError } from '../../expect.js';
import { rewardOf } from './support.js';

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
])('%j against %j', (text, answer, exact, f1) => {
  expect([rewardOf(exactMatch(), text, answer), rewardOf(tokenF1(), text, answer)]).toEqual([exact, f1]);
});

test.each([
  [{ answerTag: true }, '<answer>Lyon</answer> no, <answer>\nParis\n</answer> <answer>Nice', 1],
  [{ answerTag: true }, '<answer>Paris</answer> <answer>Lyon</answer>', 0],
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
    expect(tokenF1.builtIn.checkAnswer?.(answer, {})).toMatch(/a string or a number/);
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

test.each<[() => unknown, string]>([
  [() => format({} as never), 'pattern: expected the source'],
  [() => format({ pattern: /a/ as never }), 'as a string, got /a/'],
  [() => format({ pattern: '(' }), 'Unterminated group'],
  [() => format({ pattern: 'a', flags: 'g' }), 'flags: expected some of'],
  [() => exactMatch({ pattern: 'a', answerTag: true }), 'got both'],
  [() => exactMatch({ flags: 'i' }), 'flags: expected none without a pattern'],
])('bad options %#', (make, message) => expectError(make, message));
