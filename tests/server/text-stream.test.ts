import { expect, test } from 'vitest';
import { type TextOptions, TextStream, Vocabulary } from '../../lib/server/text.js';
import { open } from '../engine/support.js';
import { fixture } from '../model/support.js';

const PLAIN = { stop: [], stopTokens: new Set<number>(), includesStop: false, skipsSpecialTokens: true };

/** What each token releases. Tokens in brackets are special. */
function released(tokens: (string | number[])[], end: 'stop' | 'length', options: Partial<TextOptions> = {}) {
  const specialIds = new Set([...tokens.keys()].filter((id) => tokens[id][0] === '['));
  const vocabulary = { bytes: (id: number) => Buffer.from(tokens[id]), specialIds } as unknown as Vocabulary;
  const stream = new TextStream(vocabulary, { ...PLAIN, ...options });
  return tokens.map((_, id) => stream.push([id], id === tokens.length - 1 ? end : null).text);
}

test('no part of a stop is released, and a false start is', () => {
  const stop = ['</a>'];
  expect(released(['x</', 'a', '>y'], 'stop', { stop })).toEqual(['x', '', '']);
  expect(released(['x</', 'a', '>y'], 'stop', { stop, includesStop: true })).toEqual(['x', '', '</a>']);
  expect(released(['x</', 'b<', '/'], 'length', { stop })).toEqual(['x', '</b', '</']);
  expect(released(['a', 'a', 'a', 'b'], 'stop', { stop: ['aab'] })).toEqual(['', '', 'a', '']);
  expect(released(['xa', 'bcd'], 'stop', { stop: ['c', 'abcd'] })).toEqual(['x', '']);
});

test('a stop that min_tokens let pass is text, and a skipped token can be part of one', () => {
  expect(released(['a;', 'b', ';c'], 'stop', { stop: [';'] })).toEqual(['a;', 'b', '']);
  expect(released(['a', '[x]', 'b', '[y]', '!'], 'stop', { stop: ['[y]!'] })).toEqual(['a', '', 'b', '', '']);
});

test('a character is released whole', () => {
  expect(released([[0x61, 0xf0], [0x9f], [0x8c, 0xb3, 0xc3], [0xa9]], 'length')).toEqual([
    'a',
    '',
    '🌳',
    'é',
  ]);
  expect(released([[0xc3], [0xa8, 0xc3], [0xa9]], 'stop', { stop: ['é'] })).toEqual(['', 'è', '']);
  expect(
    released(
      [
        [0xef, 0xbb, 0xbf],
        [0xe2, 0x82],
      ],
      'length',
    ),
  ).toEqual(['\ufeff', '\ufffd']);
});

test.each(['gpt2', 'llama', 'qwen3'])("%s: token by token, it gives the engine's text", async (family) => {
  const engine = await open(fixture(family), { threads: 1 });
  const vocabulary = await Vocabulary.of(engine.tokenizer);
  const stop = ['e t', 'in'];
  const options = { ...PLAIN, stop, stopTokens: new Set(engine.model.eosTokens), skipsSpecialTokens: false };
  const samples = await engine.generate({ prompt: [1], n: 61, maxTokens: 43, temperature: 3, seed: 0, stop });
  for (const { tokens, text, finishReason } of samples) {
    const stream = new TextStream(vocabulary, options);
    const parts = [...tokens].map(
      (id, i) => stream.push([id], i === tokens.length - 1 ? finishReason : null).text,
    );
    expect(parts.join('')).toBe(text);
  }
});
