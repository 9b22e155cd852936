import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { DataSource, type SourceOptions } from '../../lib/data/sources/source.js';
import { type ReadOptions, TaskFile, type TaskFileOptions } from '../../lib/data/tasks/task-file.js';
import { splitLines } from '../../lib/text/lines.js';
import { collect, jsonl, scratchFile, scratchFolder } from './scratch.js';

type Options = Partial<TaskFileOptions & SourceOptions> & ReadOptions;

async function read(content: string | Uint8Array, options: Options = {}) {
  const source = await DataSource.open(scratchFile('tasks.jsonl', content), {
    maxRowBytes: 2 ** 20,
    ...options,
  });
  const file = new TaskFile(source, { map: {}, needsPrompt: true, ...options });
  return (await collect(file.batches(options))).flat().map(({ row, rowNumber, ...task }) => task);
}

const refusal = (message: RegExp) => ({ code: 'INVALID_INPUT', message: expect.stringMatching(message) });

describe('however the file was saved', () => {
  const clean = jsonl([
    { id: 'a', question: 'Größe 🌳\u2028?', answer: 1 },
    { id: 'b', question: 'two\nlines', answer: '2' },
  ]);
  const utf16 = (text: string) => Buffer.from(text, 'utf16le');

  test.each<[string, string | Uint8Array]>([
    ['clean', clean],
    ['with a byte-order mark', `\ufeff${clean}`],
    ['joined from files with marks', clean.replaceAll('{', '\ufeff{')],
    ['with CRLF', clean.replaceAll('\n', '\r\n')],
    ['with CR', clean.replaceAll('\n', '\r')],
    ['with blank lines', `\n \t\n${clean.replaceAll('\n', '\n\n')}`],
    ['without the last newline', clean.trimEnd()],
    ['as UTF-16LE', utf16(`\ufeff${clean}`)],
    ['as UTF-16BE', utf16(`\ufeff${clean}`).swap16()],
    ['as gzip, under any name', gzipSync(clean)],
    ['as gzip in two members', Buffer.concat([gzipSync(clean.slice(0, 20)), gzipSync(clean.slice(20))])],
    ['as UTF-16 in gzip', gzipSync(utf16(`\ufeff${clean}`))],
    ['with other letter case', clean.replace(/"(id|question|answer)"/g, (key) => key.toUpperCase())],
  ])('%s', async (_, content) => {
    expect(await read(content)).toEqual([
      { id: 'a', group: 'a', prompt: 'Größe 🌳\u2028?', answer: 1 },
      { id: 'b', group: 'b', prompt: 'two\nlines', answer: '2' },
    ]);
  });

  test.each([
    ['utf-16le', utf16(clean)],
    ['utf-16be', utf16(clean).swap16()],
  ])('as %s without a mark, if the encoding is named', async (encoding, content) => {
    await expect(read(content)).rejects.toMatchObject(
      refusal(new RegExp(`without a byte-order mark.*${encoding}`)),
    );
    expect(await read(content, { encoding })).toEqual(await read(clean));
  });

  test('lines do not depend on where chunks end', async () => {
    const pieces = fc.array(fc.string({ unit: fc.constantFrom('a', 'b', '\r', '\n'), maxLength: 6 }));
    await fc.assert(
      fc.asyncProperty(pieces, async (chunks) => {
        const lines = chunks.join('').split(/\r\n|\r|\n/);
        if (lines.at(-1) === '') lines.pop();
        const found = await collect(splitLines(chunks, 3));
        expect(found).toEqual(lines.map((line) => (line.length > 3 ? null : line)));
      }),
      { seed: 1, numRuns: 300 },
    );
  });
});

describe('columns', () => {
  const messages = [{ role: 'user', content: 'hi' }];

  test.each<[object, unknown, unknown]>([
    [{ problem: 'p', solution: 's' }, 'p', 's'],
    [{ Prompt: 'p', 'Ground Truth': 's' }, 'p', 's'],
    [{ messages }, messages, undefined],
    [{ prompt: messages, reward_model: { ground_truth: '4' }, extra_info: { answer: 'x' } }, messages, '4'],
    [{ prompt: [5, 6], 'reward_model.ground_truth': 0 }, [5, 6], 0],
    [{ prompt: null, question: 'q', answer: false }, 'q', false],
  ])('finds the usual names in %j', async (row, prompt, answer) => {
    expect((await read(jsonl([row])))[0]).toEqual({ id: '0', group: expect.any(String), prompt, answer });
  });

  test('asks for --map when two could be meant, and follows it', async () => {
    const content = jsonl([{ problem: 'p', ground_truth: 'work', answer: '4', meta: { Key: 9 } }]);
    await expect(read(content)).rejects.toMatchObject(
      refusal(/line 1: .*'answer' or 'ground_truth'.*`map: answer=/),
    );
    expect(await read(content, { map: { answer: 'GROUND_TRUTH', id: 'meta.key' } })).toMatchObject([
      { id: '9', answer: 'work' },
    ]);
    expect(await read(content, { map: { prompt: 'ground_truth' } })).toMatchObject([
      { prompt: 'work', answer: '4' },
    ]);
    await expect(read(content, { map: { answer: 'label' } })).rejects.toMatchObject(
      refusal(/no answer.*'label'/),
    );
  });

  test('without ids, a task is its row number and its group is its prompt', async () => {
    const tasks = await read('{"prompt":"x"}\n\n{"prompt":"y"}\n{"prompt":"x"}\n');
    expect(tasks.map(({ id }) => id)).toEqual(['0', '1', '2']);
    expect(tasks.map(({ group }) => group === tasks[0].group)).toEqual([true, false, true]);
  });

  test('64-bit integers survive, and strings are left alone', async () => {
    const prompt = 'say "12345678901234567890" \\ NaN';
    const line = (id: string) =>
      `{"prompt":${JSON.stringify(prompt)},"id":${id},"answer":0.12345678901234567,"x":NaN}\n`;
    const ids = ['9007199254740993', '9007199254740992', '-9223372036854775808'];
    expect(await read(ids.map(line).join(''))).toEqual(
      ids.map((id) => ({ id, group: id, prompt, answer: 0.12345678901234566 })),
    );
  });

  test("Python's NaN is a missing value, and its Infinity is kept as text", async () => {
    const tasks = await read('{"prompt":"a","answer":NaN}\n{"prompt":"b","answer":-Infinity}');
    expect(tasks.map(({ answer }) => answer)).toEqual([undefined, '-Infinity']);
  });

  test('a repeated id is refused with both lines, even when skipping', async () => {
    const content = jsonl([
      { id: 7, prompt: 'a' },
      { id: 8, prompt: 'b' },
      { id: '7', prompt: 'c' },
    ]);
    await expect(read(content, { onBadRow() {} })).rejects.toMatchObject(
      refusal(/line 3: the id '7' .* line 1/),
    );
  });
});

describe('a malformed row', () => {
  const between = (line: string | Buffer) =>
    Buffer.concat(['{"prompt":"a"}\r\n\r\n', line, '\n{"prompt":"b"}\n'].map((part) => Buffer.from(part)));

  test.each<[string | Buffer, RegExp]>([
    ['{"prompt": "cut', /one JSON object/],
    ['[{"prompt":"x"}]', /one JSON object.*JSON array/],
    ['{"text":"x"}', /no prompt.*\[text\].*`map: prompt=/],
    ['{"prompt":12}', /field 'prompt'.*got 12/],
    ['{"prompt":" "}', /field 'prompt'/],
    ['{"prompt":[1,-2]}', /field 'prompt\[1\]': expected a token id/],
    ['{"messages":[{"from":"human"}]}', /field 'messages\[0\]': expected a message/],
    ['{"prompt":"x","ID":{}}', /field 'ID'/],
    ['{"prompt":"x","id":1e19}', /field 'id'/],
    [`{"prompt":"${'x'.repeat(100)}"}`, /`maxRowSize`/],
  ])('%s is refused with its place, or skipped on request', async (line, problem) => {
    const message = new RegExp(`tasks.jsonl, line 3: .*${problem.source}`);
    await expect(read(between(line), { maxRowBytes: 80 })).rejects.toMatchObject(refusal(message));

    const problems: string[] = [];
    const tasks = await read(between(line), { maxRowBytes: 80, onBadRow: (text) => problems.push(text) });
    expect(tasks.map(({ id }) => id)).toEqual(['0', '2']);
    expect(problems).toEqual([expect.stringMatching(message)]);
  });

  test('with bytes of another encoding stops the job, even when skipping', async () => {
    const content = between(Buffer.from('{"prompt":"café"}', 'latin1'));
    await expect(read(content, { onBadRow() {} })).rejects.toMatchObject(
      refusal(/within lines 1 to \d+ is not valid UTF-8.*`encoding: windows-1252`/),
    );
    expect((await read(content, { encoding: 'windows-1252' }))[1].prompt).toBe('café');
  });

  test('beyond the limit is not looked at', async () => {
    expect(await read(between('nonsense'), { limit: 1 })).toHaveLength(1);
  });

  test('may be one whose answer the reward cannot use', async () => {
    const checkAnswer = (answer: unknown) => (answer === 1 ? undefined : 'one');
    await expect(read('{"prompt":"a","Answer":2}', { checkAnswer })).rejects.toMatchObject(
      refusal(/field 'Answer': expected one, got 2/),
    );
    await expect(read('{"prompt":"a"}', { checkAnswer })).rejects.toMatchObject(refusal(/no answer/));
  });
});

test('an unreadable file is refused with the cause', async () => {
  const options = { map: {}, maxRowBytes: 1 };
  await expect(DataSource.open(`${scratchFolder()}/none`, options)).rejects.toMatchObject(
    refusal(/none: ENOENT/),
  );
  await expect(DataSource.open(scratchFolder(), options)).rejects.toMatchObject(refusal(/a folder/));
  await expect(read('PAR1\0\0')).rejects.toMatchObject(refusal(/Parquet/));
  await expect(read(gzipSync('{"prompt":"a"}\n').subarray(0, -6))).rejects.toMatchObject(
    refusal(/gzip data is damaged/),
  );
});
