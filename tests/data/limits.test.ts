// Rows that are too deep or too large: each is reported with its place, and its neighbours are read.
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { parseJson, parseLiteral } from '../../lib/text/literal.js';
import { scratchFile } from './scratch.js';
import { outcomesIn, rowsOfText } from './sources.js';

const nested = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);
const NEIGHBOURS = ['b', 'c'].map((prompt) => ({ prompt, extra_info: [] }));

/** Three rows, of which the first has `cell`. */
function layoutsWith(cell: string): [name: string, content: string, place: string][] {
  const rows = [`{"prompt": "a", "extra_info": ${cell}}`, ...NEIGHBOURS.map((row) => JSON.stringify(row))];
  const quoted = `"${cell.replaceAll('"', '""')}"`;
  return [
    ['lines.jsonl', rows.join('\n'), 'line 1'],
    ['lines', rows.join('\n'), 'line 1'],
    ['array.json', `[\n${rows.join(',\n')}]`, 'line 2 (row 1)'],
    ['wrapper.json', `{"data": [\n${rows.join(',\n')}]}`, 'line 2 (row 1)'],
    [
      'split.json',
      `{"columns": ["prompt", "extra_info"], "data": [["a", ${cell}], ["b", []], ["c", []]]}`,
      'line 1 (row 1)',
    ],
    ['table.csv', `prompt,extra_info\r\na,${quoted}\r\nb,[]\r\nc,[]`, 'line 2'],
  ];
}

describe('a cell nested 10,000 deep', () => {
  const problem = "field 'extra_info': lists and objects are nested deeper than the limit of 128";
  test.each([
    ...layoutsWith(nested(10_000)),
    ['columns.json', `{"prompt": ["a", "b", "c"], "extra_info": [${nested(10_000)}, [], []]}`, 'row 1'],
    ['python.csv', `prompt,extra_info\na,${"{'k': ".repeat(1e4)}1${'}'.repeat(1e4)}\nb,[]\nc,[]`, 'line 2'],
  ])('in %s', async (name, content, place) => {
    expect(await outcomesIn(scratchFile(name, content))).toEqual([
      `${name}, ${place}: ${problem}`,
      ...NEIGHBOURS,
    ]);
  });
});

test('128 levels are read, and brackets in text are no levels', () => {
  expect(JSON.stringify(parseJson(nested(128)))).toBe(nested(128));
  expect(() => parseJson(nested(129))).toThrow('limit of 128');
  expect(parseJson(`["\\"${nested(999)}"]`)).toEqual([`"${nested(999)}`]);
  expect(parseLiteral(`['${nested(999)}', (1,)]`, 'x')).toEqual([nested(999), [1]]);
});

describe('a row beyond --max-row-size', () => {
  test.each(layoutsWith(`"${'x'.repeat(200_000)}"`))('in %s', async (name, content, place) => {
    const options = { maxRowBytes: 1000 };
    expect(await outcomesIn(scratchFile(name, gzipSync(content)), options)).toEqual([
      `${name}, ${place}: the row is larger than 1000 bytes (\`maxRowSize\`)`,
      ...NEIGHBOURS,
    ]);
    // The end of the file is missing, and is never asked for.
    const endless = gzipSync(content.replace('x'.repeat(99), 'x'.repeat(2 ** 21))).subarray(0, -40);
    await expect(rowsOfText(endless, options)).rejects.toThrow(/line \d.*`maxRowSize`/);
  });
});

test('a header and a stretch of white space have limits too', async () => {
  await expect(rowsOfText('a,'.repeat(2 ** 18))).rejects.toThrow('header in line 1, which is longer');
  const gap = (mebibytes: number) => Array(mebibytes).fill(gzipSync(' '.repeat(2 ** 20)));
  const around = (parts: Buffer[]) =>
    Buffer.concat([gzipSync('[{"a": 1},'), ...parts, gzipSync('{"a": 2}]')]);
  expect(await rowsOfText(around(gap(1)))).toEqual([{ a: 1 }, { a: 2 }]);
  await expect(rowsOfText(around(gap(65)))).rejects.toThrow('white space in one stretch');
});
