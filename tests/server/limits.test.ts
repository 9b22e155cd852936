// Requests that are small to send and would be large to parse, tokenize or answer.
import { expect, test, vi } from 'vitest';
import { JsonMeter } from '../../lib/server/json-meter.js';
import { DEFAULT_BODY_SIZE } from '../../lib/server/options.js';
import { MESSAGES, PROMPT, serveHere } from './harness.js';

const listOf = (item: string, count: number) => `[${`${item},`.repeat(count - 1)}${item}]`;

test('24 MB of empty messages are refused at the first, and the body is never parsed whole', async () => {
  const { send, get } = await serveHere();
  const parse = vi.spyOn(JSON, 'parse');
  const good = JSON.stringify(MESSAGES[0]);
  for (const [path, body, expected] of [
    ['/v1/chat/completions', `{"messages":${listOf('{}', 8e6)}}`, 'messages[0]: expected a message'],
    ['/tokenize', `{"messages":[${good},${listOf('{}', 3e5).slice(1)}}`, 'messages[1]: expected a message'],
    ['/v1/completions', `{"prompt":${listOf('{}', 3e5)}}`, 'prompt[0]: expected text or token ids'],
    ['/coppice/generate', `{"prompt":${listOf(good, 1e5)}}`, '--max-body-size'],
    ['/generate', `{"text":"${'a '.repeat(5e6)}"}`, 'context length'],
    ['/pause', '['.repeat(2e6), '128 deep'],
  ]) {
    const response = await send(path, {}, { body });
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining(expected)]);
  }
  expect(Math.max(...parse.mock.calls.map(([text]) => text.length))).toBeLessThan(1e5);
  parse.mockRestore();
  await get('/health');
});

function measure(body: string, chunkSize: number, maxBodySize = DEFAULT_BODY_SIZE): string {
  const [meter, bytes] = [new JsonMeter(maxBodySize), Buffer.from(body)];
  for (let at = 0; at < bytes.length; at += chunkSize) {
    const excess = meter.add(bytes.subarray(at, at + chunkSize));
    if (excess) return excess.message;
  }
  return 'fits';
}

test.each([65_537, 2 ** 30])('a batch may hold what one prompt may not: chunks of %i', (size) => {
  const conversation = listOf('{"role":"user","content":"\\"\\\\"}', 30_001);
  expect(measure(`{"prompts":${listOf(conversation, 3)}}`, size)).toBe('fits');
  expect(measure(`{"prompts":${listOf(conversation, 7)}}`, size)).toContain('more than 1048576 strings');
  const joined = `{"messages":${conversation.slice(0, -1)},${conversation.slice(1)},"n":1}`;
  expect(measure(joined, size)).toContain('in one prompt');
  expect(measure(joined, size, 2 * DEFAULT_BODY_SIZE)).toBe('fits');
  // A call's arguments are parsed in their turn.
  expect(measure(`{"messages":[{"arguments":"${listOf('[]', 3e5)}"}]}`, size)).toContain('in one prompt');
  expect(measure(`{${'"a":1,'.repeat(256)}"a":1}`, size)).toContain('256 fields');
});

test('a request whose reply or copies would be too large never reaches the engine', async () => {
  const { engine, refusal } = await serveHere();
  const calls = [vi.spyOn(engine, 'generate'), vi.spyOn(engine, 'score')];
  const many = (count: number, length: number) => Array(count).fill(Array(length).fill(5));
  const stop = Array(301).fill('a long stop string');
  for (const [path, body, expected] of [
    ['/coppice/generate', { prompt: PROMPT, n: 4096, max_tokens: 401, top_logprobs: 128 }, '256 MiB'],
    ['/coppice/score', { prompt: PROMPT, completions: many(301, 401), top_logprobs: 128 }, '256 MiB'],
    ['/v1/completions', { prompt: many(3, 501), n: 4096, echo: true, logprobs: 0 }, '256 MiB'],
    [
      '/generate',
      { input_ids: many(7, 501), sampling_params: { n: 4096 }, return_logprob: true, logprob_start_len: 0 },
      '256 MiB',
    ],
    ['/coppice/generate', { prompt: PROMPT, n: 4096, stop }, 'stop strings'],
    ['/v1/completions', { prompt: PROMPT, n: 4096, stop }, 'stop strings'],
    ['/generate', { input_ids: PROMPT, rid: 'r'.repeat(257) }, 'rid'],
  ] as const) {
    expect(await refusal(path, body)).toContain(expected);
  }
  for (const call of calls) expect(call).not.toHaveBeenCalled();
});

test('a text that is too long is found before the rest of its batch is tokenized', async () => {
  const { engine, refusal } = await serveHere();
  const encode = vi.spyOn(engine.tokenizer, 'encodeInput');
  const texts = ['a', 'b', 'c d '.repeat(1001)];
  for (const [path, body] of [
    ['/v1/completions', { prompt: texts }],
    ['/generate', { text: texts }],
    ['/coppice/generate', { prompts: texts }],
    ['/coppice/score', { prompt: PROMPT, completions: texts }],
  ] as const) {
    expect(await refusal(path, body)).toMatch(/^CONTEXT_LENGTH .*context length/);
    expect(encode).toHaveBeenCalledOnce();
    encode.mockClear();
  }
});
