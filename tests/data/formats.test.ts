import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { parquetWriteBuffer } from 'hyparquet-writer';
import { describe, expect, test } from 'vitest';
import { booleanIn, listIn, numberIn } from '../../lib/data/cells.js';
import { JsonScanner } from '../../lib/data/formats/json-scanner.js';
import type { SourceOptions } from '../../lib/data/sources/source.js';
import { jsonl } from './scratch.js';
import { rowsOfText } from './sources.js';

const ROWS = [
  { id: '007', question: 'Café, 3 €; “two” "each" [}?', answer: '1.50' },
  { id: '9007199254740993', question: 'two\nlines \\', answer: '[1, 2]' },
];
type Case = [name: string, content: string | Uint8Array, options?: Partial<SourceOptions>];

function refuses(content: string | Uint8Array, message: RegExp, options?: Partial<SourceOptions>) {
  const refusal = { code: 'INVALID_INPUT', message: expect.stringMatching(message) };
  return expect(rowsOfText(content, options)).rejects.toMatchObject(refusal);
}

describe('invalid bytes', () => {
  const objects = ['a', 'caf\xe9'].map((prompt) => JSON.stringify({ prompt }));

  test.each([
    objects.join('\n'),
    `[${objects}]`,
    'prompt\na\ncaf\xe9\n',
    'prompt,caf\xe9\na,b',
    'prompt\na\xef\xbf',
  ])('stop the reading of %j', (content) =>
    refuses(Buffer.from(content, 'latin1'), /not valid UTF-8.*`encoding: windows-1252`/),
  );

  test("are told from a file's own U+FFFD", async () => {
    expect(await rowsOfText('prompt\na\ufffd\n')).toEqual([{ prompt: 'a\ufffd' }]);
  });
});

describe('CSV', () => {
  const lineOf = (cells: string[], by: string) =>
    cells.map((cell) => (/[",;\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell)).join(by);
  const linesOf = (by: string) =>
    [Object.keys(ROWS[0]), ...ROWS.map(Object.values)].map((row) => lineOf(row, by));
  const [header, first, second] = linesOf(',');
  const clean = `${header}\n${first}\n${second}\n`;
  const windows = Buffer.from(clean.replace('€', '\x80').replace('“', '\x93').replace('”', '\x94'), 'latin1');

  test.each<Case>([
    ['clean', clean],
    ...[';', '\t', '|', ', '].map((by): Case => [`separated by '${by}'`, linesOf(by).join('\r\n')]),
    ['with a sep= line', `\ufeffsep=:\r\n${linesOf(':').join('\r\n')}`],
    ['with --delimiter', linesOf('~').join('\r'), { delimiter: '~' }],
    ['under a title', `Answer\nTasks, as of May,\nid,12,\n,,\n\n${clean}`],
    ['joined with another letter case', `${header}\n${first}\n${header.toUpperCase()}\n${second}`],
    ['under notes with usual names', `Prompt,v2,\n,,\n${clean}`],
    ['right under such a note', `Score,exact match,\n${clean}`],
    ['with empty rows', `${header}\n\n${first}\n,,\n \n${second}\n\n`],
    ['with trailing separators', `${header},,\n${first},\n${second},,,\n`],
    ['joined from two files', `\ufeff${header}\n${first}\n\ufeff${header}\n${second}`],
    ['as UTF-16 in gzip', gzipSync(Buffer.from(`\ufeff${linesOf('\t').join('\r\n')}`, 'utf16le'))],
    ['as Windows-1252', windows, { encoding: 'windows-1252' }],
    ['with a mark that overrules --encoding', `\ufeff${clean}`, { encoding: 'windows-1252' }],
  ])('%s', async (_, content, options) => {
    expect(await rowsOfText(content, options)).toEqual(ROWS);
  });

  test.each<[string, object[], Partial<SourceOptions>?]>([
    ['prompt\na; b\n"c, d"', [{ prompt: 'a; b' }, { prompt: 'c, d' }]],
    ['prompt\tanswer\n"Hi" he said, 5" tall\t1,000', [{ prompt: '"Hi" he said, 5" tall', answer: '1,000' }]],
    [',prompt,x,x,y\n0,  p\ufffd,1,', [{ column_1: '0', prompt: '  p\ufffd', x: '1', x_2: null, y: null }]],
    ['prompt,completion\n{"a": 1},', [{ prompt: '{"a": 1}', completion: '' }]],
    [
      'Notes\n\nfoo;bar;baz\na;b;c\nd;e;f',
      [
        { foo: 'a', bar: 'b', baz: 'c' },
        { foo: 'd', bar: 'e', baz: 'f' },
      ],
    ],
    [
      'prompt;answer;x\n1,5;-1.234,5;1.000',
      [{ prompt: '1,5', answer: '-1234.5', x: '1000' }],
      { decimalMark: 'comma' },
    ],
    ['prompt,opposite\nproblem,solution', [{ prompt: 'problem', opposite: 'solution' }]],
    [
      'prompt,answer,,\np,1,,\nq,2,,check',
      [
        { prompt: 'p', answer: '1' },
        { prompt: 'q', answer: '2', column_4: 'check' },
      ],
    ],
    ['id\tprompt\n1\t"def f():\n\treturn 1"', [{ id: '1', prompt: 'def f():\n\treturn 1' }]],
    ['prompt;answer\np;3,5', [{ prompt: 'p', answer: '3,5' }], { decimalMark: 'point' }],
    [
      `prompt,reward_model\n"[{'role': 'user', 'content': ""it's\\n"", 'name': None}]",{'ground_truth': '4'}`,
      [{ prompt: [{ role: 'user', content: "it's\n", name: null }], reward_model: { ground_truth: '4' } }],
    ],
  ])('reads %j', async (content, rows, options) => {
    expect(await rowsOfText(content, options)).toEqual(rows);
  });

  test.each<[string | Uint8Array, RegExp]>([
    [windows, /lines 1 to .*`encoding: windows-1252`/],
    [`${clean}3,a, b,4\n`, /line 5: expected 3 cells .* got 4.*double quotes/],
    [`${clean}Exported in May\n`, /line 5: expected 3 cells/],
    [`${clean}3,"open,4\n4,b,5\n`, /line 5: a quote .* not closed/],
    [`${clean}3,"open,4\n4,say "b",5\n`, /line 5: a quote .* not closed/],
    [`${clean}3,"say \\"b\\" now",5\n`, /line 5: .*write a quote as ""/],
    ['prompt,answer,\np,1,\nq,2\nr, s,3', /line 4: expected 2 cells/],
    [`${clean}id,answer,question\n3,4,a\n`, /line 5: a second header .* another order/],
    ['prompt\tanswer\n"Hi there\t1\nHow?\t2\n5 ft 3"\t3\n', /line 2: a quote .* not closed/],
    ['"question,answer"\r\n"Why?,5"\r\n', /line 1: the whole header is one quoted cell.*Text to Columns/],
    [`question,answer\nWhy?,1\n\n${clean}`, /line 4: expected 2 cells/],
    [`${clean}Total,,12\n`, /line 5: .*total/],
    [',prompt,answer\n,p,1\n,Total,1', /line 3: .*total/],
    ['prompt;answer\np;3,5', /line 2: field 'answer'.*`decimalMark: /],
    ['prompt,answer,answer\np,1,2', /columns 2 and 3 are both called 'answer'/],
    ['Add 2 and 3,5\nAdd 1 and 1,2', /line 1: expected a header/],
    [`prompt\n"[{'role': 'user', 'content': 'cut"`, /line 2: field 'prompt': expected a list of messages/],
    [`\`\`\`csv\n${clean}\`\`\``, /Markdown code fence/],
  ])('refuses %#', (content, message) => refuses(content, message));

  test('limits the size of a row', () =>
    refuses(`prompt\na\n${'b'.repeat(99)}\n`, /line 3: .*`maxRowSize`/, { maxRowBytes: 50 }));
});

describe('JSON', () => {
  const pretty = (value: unknown) => JSON.stringify(value, null, 2);
  const columns = Object.keys(ROWS[0]) as (keyof (typeof ROWS)[0])[];
  const byColumn = (cells: (values: string[]) => string) =>
    `{${columns.map((name) => `"${name}":${cells(ROWS.map((row) => JSON.stringify(row[name])))}`)}}`;

  test.each<Case>([
    ['an array', JSON.stringify(ROWS)],
    ['an array, indented, from Windows', `\ufeff${pretty(ROWS).replaceAll('\n', '\r\n')}`],
    ['an array with a row on each line', `[\n${ROWS.map((row) => JSON.stringify(row)).join(',\n')}\n]`],
    ['an array with a 64-bit number', JSON.stringify(ROWS).replace('"9007199254740993"', '9007199254740993')],
    ['indented objects', ROWS.map(pretty).join('\n')],
    ['objects with nothing between', jsonl(ROWS).replaceAll('\n', '')],
    ['a wrapper', JSON.stringify({ version: 1, tags: ['a'], data: ROWS, authors: [{ name: 'x' }] })],
    ['a wrapper with its own name', pretty({ id: 'set', score: 0.5, problems: ROWS })],
    ['rows by id', `{${ROWS.map(({ id, ...row }) => `"${id}":${pretty(row)}`)}}`],
    ["pandas' split", JSON.stringify({ columns, index: [0, 1], data: ROWS.map(Object.values) })],
    ["pandas' columns, shuffled", byColumn(([a, b]) => `{"1":${a},"0":${b}}`)],
    ['columns as lists', byColumn((values) => `[${values}]`)],
  ])('%s', async (_, content) => {
    expect(await rowsOfText(content)).toEqual(ROWS);
  });

  test.each([
    { messages: [{ role: 'user', content: 'hi' }] },
    { prompt: 'p', tests: [{ input: '1' }] },
    { prompt: [1, 2], answer: [3, 4] },
    { numbers: [1, 2], target: 3 },
  ])('%j alone is a row', async (row) => {
    expect(await rowsOfText(pretty(row))).toEqual([row]);
  });

  test.each<[string, RegExp]>([
    [pretty(ROWS).slice(0, -9), /line 7: .*ends inside/],
    [pretty(ROWS).slice(0, -1), /expected ',' or ']', got the end of the file/],
    [pretty(ROWS).replace('},', '}'), /line 7: .*expected ','/],
    [pretty(ROWS).replace('"1.50"', '1,50'), /line 2 \(row 1\): not valid JSON/],
    [`// tasks\n${pretty(ROWS)}`, /no comments/],
    [JSON.stringify({ train: ROWS, test: ROWS }), /several lists of rows \(train, test\)/],
    ['[["a", 1], ["b", 2]]', /row 1\): .*orient='records'/],
    ['{"prompt": ["a", "b"], "answer": [1]}', /differ in length/],
  ])('refuses %#', (content, message) => refuses(content, message));

  test('the size limit is for a row, and not for the array', async () => {
    const many = Array.from({ length: 3000 }, () => ROWS).flat();
    expect(await rowsOfText(JSON.stringify({ data: many }), { maxRowBytes: 100 })).toEqual(many);
    await refuses(JSON.stringify(ROWS), /row 1\): .*`maxRowSize`/, { maxRowBytes: 20 });
  });

  test('values do not depend on where chunks end', async () => {
    const values = [...ROWS, -12.5, 'a"', null, [[]]];
    const scanner = new JsonScanner('data', pretty(values).split('').values());
    const found: unknown[] = [];
    for await (const _ of scanner.entries()) found.push(JSON.parse(String(await scanner.value(999))));
    expect(found).toEqual(values);
  });

  test('--input-format overrules the content', async () => {
    expect(await rowsOfText(JSON.stringify({ data: ROWS }), { inputFormat: 'jsonl' })).toEqual([
      { data: ROWS },
    ]);
  });
});

test('Parquet is read plain or in gzip, and refused when cut short', async () => {
  const columnData = [
    { name: 'id', data: [7n, 2n ** 53n + 1n], type: 'INT64' as const },
    { name: 'prompt', data: ['Größe', null], type: 'STRING' as const },
  ];
  const bytes = Buffer.from(parquetWriteBuffer({ columnData, rowGroupSize: 1 }));
  const rows = [
    { id: 7, prompt: 'Größe' },
    { id: '9007199254740993', prompt: null },
  ];
  expect(await rowsOfText(bytes)).toEqual(rows);
  expect(await rowsOfText(gzipSync(bytes))).toEqual(rows);
  await refuses(bytes.subarray(0, -20), /not a whole, sound Parquet file/);
});

describe('Arrow', () => {
  // By Polars' write_ipc(compression='lz4'), whose blocks have checksums.
  const bytes = readFileSync(new URL('../fixtures/polars-lz4.arrow', import.meta.url));

  test('is read plain or in gzip', async () => {
    for (const content of [bytes, gzipSync(bytes)]) {
      expect(await rowsOfText(content)).toEqual([
        { prompt: 'a', k: 'x', l: [1], s: { a: 1 } },
        { prompt: 'a long text over twelve bytes', k: 'y', l: [], s: null },
      ]);
    }
  });

  test('is refused if its footer counts billions of batches', () => {
    const footer = bytes.length - 10 - bytes.readInt32LE(bytes.length - 10);
    const table = footer + bytes.readInt32LE(footer);
    const batches = table + bytes.readInt16LE(table - bytes.readInt32LE(table) + 10);
    // The list moves to four new bytes at the footer's end, which hold its length.
    const end = bytes.length - 10;
    const changed = Buffer.concat([
      bytes.subarray(0, end),
      Buffer.from('ffffff7f', 'hex'),
      bytes.subarray(end),
    ]);
    changed.writeInt32LE(end - batches, batches);
    changed.writeInt32LE(end + 4 - footer, end + 4);
    return refuses(changed, /its metadata is damaged/);
  });
});

describe('zstd', () => {
  // By the zstd program: 20,000 equal lines, and the same with --long=31.
  const frame = Buffer.from(
    'KLUv/QRY7AAAqHsicHJvbXB0IjoiR3LDtsOfZSJ9CgEA0f8xn0xMAAAIRwEA/P85EAJMAAAIIgEA/P85EAJFAAAIcgEAnOgOhK8NRDc=',
    'base64',
  );
  const long = Buffer.from(
    'KLUv/QSo7AAAqHsicHJvbXB0IjoiR3LDtsOfZSJ9CgEA0f8xn0xMAAAIRwEA/P85EAJMAAAIIgEA/P85EAJFAAAIcgEAnOgOhK8NRDc=',
    'base64',
  );

  test('frames follow one another, and one may be to skip', async () => {
    const skipped = Buffer.from('502a4d180100000000', 'hex');
    expect(await rowsOfText(Buffer.concat([skipped, frame, frame]))).toEqual(
      Array(40_000).fill({ prompt: 'Größe' }),
    );
  });

  test('damage is refused', async () => {
    await refuses(frame.subarray(0, -5), /zstd data is cut short/);
    const changed = Buffer.from(frame);
    changed[frame.indexOf('Gr')] ^= 1;
    await refuses(changed, /zstd data is damaged/);
    await refuses(long, /window is over 128 MiB.*zstdcat --long=31/);
  });
});

test.each([
  ['HDF5', '\x89HDF\r\n\x1a\n\0\0'],
  ['NumPy', '\x93NUMPY\x01\0'],
  ['pickle', '\x80\x04\x95'],
  ['SQLite', 'SQLite format 3\0'],
  ['.xls', '\xd0\xcf\x11\xe0'],
  ['safetensors', '\x40\0\0\0\0\0\0\0{"a"'],
  ['tar', `${'a.jsonl'.padEnd(257, '\0')}ustar\0`],
  ['Git LFS', 'version https://git-lfs.github.com/spec/v1\n'],
  ['bzip2', 'BZh91AY&SY\x01\x02'],
  ['image/gif', 'GIF89a\x01\0\x01\0'],
  ['binary data', `\x07\x01\n${'\xfe\0'.repeat(9)}`],
])('a file that is not read is named: %s', async (format, start) => {
  const bytes = Buffer.from(start, 'latin1');
  for (const content of [bytes, gzipSync(bytes)]) await refuses(content, new RegExp(`: it .*${format}`));
});

test('a header that starts as a signature does is text', async () => {
  for (const name of ['ORCID', 'BMI'])
    expect(await rowsOfText(`${name},prompt\n1,a`)).toEqual([{ [name]: '1', prompt: 'a' }]);
});

test('typed values come from text, or are refused by field', () => {
  const cell = (value: unknown) => ({ path: ['x'], value });
  expect([' 1.5 ', '0,125', '−2E3', 'TRUE', 4].map((value) => numberIn(cell(value)))).toEqual([
    1.5, 0.125, -2000, 1, 4,
  ]);
  for (const value of ['', '1,234', '1,234.5', '0x10', '50%', 'Infinity', Number.NaN, [1]]) {
    expect(() => numberIn(cell(value))).toThrow(/field 'x'/);
  }
  expect(['False', 1, 'yes'].map((value) => booleanIn(cell(value)))).toEqual([false, true, true]);
  expect(() => booleanIn(cell('2'))).toThrow(/field 'x'/);
  for (const value of [
    '[-1, 0.5]',
    '[-1.   0.5]',
    '[np.float32(-1.0), np.float32(5.e-01)]',
    Float32Array.of(-1, 0.5),
  ]) {
    expect(listIn(cell(value))).toEqual([-1, 0.5]);
  }
  expect(() => listIn(cell('[1 2 ... 8 9]'))).toThrow(/cut short/);
});
