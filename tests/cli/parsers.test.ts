import { expect, test } from 'vitest';
import * as parse from '../../lib/cli/parsers.js';

test('sizes are in powers of 1024', () => {
  expect(['100', '2k', '1.5 MiB', '2GB'].map(parse.size)).toEqual([100, 2048, 1.5 * 2 ** 20, 2 ** 31]);
  for (const text of ['', '0', '-1G', 'G', '2X']) expect(() => parse.size(text)).toThrow(/a size/);
});

test('numbers are decimal, whole and in range', () => {
  expect(['0', '-0', '1e3'].map(parse.integer(0))).toEqual([0, 0, 1000]);
  for (const text of ['', ' ', '0x10', '1.5', '8x', '-1', 'NaN', '9007199254740993']) {
    expect(() => parse.integer(0)(text)).toThrow(/an integer/);
  }
});

test('shards count from 0', () => {
  expect(parse.shard('3/4')).toEqual({ index: 3, count: 4 });
  for (const text of ['4/4', '0/0', '1', '-1/4']) expect(() => parse.shard(text)).toThrow(/from 0 to N-1/);
});

test('repeated lists add up', () => {
  expect(parse.columnMap('Prompt = my text, id=a.b', { answer: 'x' })).toEqual({
    answer: 'x',
    prompt: 'my text',
    id: 'a.b',
  });
  expect(parse.keep('b, c', ['a'])).toEqual(['a', 'b', 'c']);
  expect(() => parse.columnMap('problem=prompt', {})).toThrow(/one of id, prompt, answer/);
});
