// The text readers against JSON.parse and against csv-parse on a whole file, with seeded input.
import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LENIENT, readRecords } from '../../lib/data/formats/csv-records.js';
import { JsonScanner } from '../../lib/data/formats/json-scanner.js';
import { parseJson, parseLiteral } from '../../lib/text/literal.js';
import { rowsOfText } from './sources.js';

const seeded = (numRuns: number) => ({ seed: 20, numRuns: Number(process.env.FUZZ_SCALE ?? 1) * numRuns });
const strings = (...pieces: string[]) => fc.string({ unit: fc.constantFrom(...pieces), maxLength: 12 });

const text = strings(...'"\\[]{},: \n\r\'aé🌳\ufeff\u2028', 'NaN', '-Infinity', '12345678901234567890');
/** Integers beyond 2^53 are the one place where the readers mean to differ. */
const number = fc
  .double({ noNaN: true, noDefaultInfinity: true })
  .filter((each) => !/^-?\d{16,}$/.test(String(each)) && !Object.is(each, -0));
const { value } = fc.letrec<{ value: unknown }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(text, number, fc.maxSafeInteger(), fc.boolean(), fc.constant(null)),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.dictionary(fc.oneof(text, fc.constant('__proto__')), tie('value'), { maxKeys: 3 }),
  ),
}));
const indent = fc.constantFrom('', ' ', '\t');
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(2), fc.constantFrom('', ...'"\\[]{},:0-.e \n\x01')), {
  maxLength: 2,
});

/** The text of a list, damaged in up to two places after its first bracket. */
const damaged = fc.tuple(fc.array(value, { maxLength: 3 }), indent, edits).map(([items, space, changes]) => {
  const characters = [...JSON.stringify(items, null, space)];
  for (const [at, removed, added] of changes) characters.splice(1 + (at % characters.length), removed, added);
  return characters.join('');
});

/** As text, in which key order and `__proto__` show. */
async function outcomeOf(read: () => unknown): Promise<string> {
  try {
    return JSON.stringify(await read());
  } catch (error) {
    if (error instanceof SyntaxError || Object(error).code === 'INVALID_INPUT') return 'refused';
    throw error;
  }
}

async function* inChunks(content: string, size: number): AsyncGenerator<string> {
  for (let at = 0; at < content.length; at += size) yield content.slice(at, at + size);
}

test('the parser and the scanner accept and refuse what JSON.parse does, wherever chunks end', () =>
  fc.assert(
    fc.asyncProperty(damaged, fc.integer({ min: 1, max: 40 }), async (content, size) => {
      // An edit may make a long integer of a fraction.
      const hasLongInteger = /(?<![\d.])\d{16,}(?![\d.e])/.test(
        content.replaceAll('12345678901234567890', ''),
      );
      const expected = await outcomeOf(() => JSON.parse(content));
      fc.pre(expected === 'refused' || !hasLongInteger);
      expect(await outcomeOf(() => parseJson(content))).toBe(expected);
      if (expected !== 'refused') expect(JSON.stringify(parseLiteral(content))).toBe(expected);
      const scanned = await outcomeOf(async () => {
        const scanner = new JsonScanner('data', inChunks(content, size));
        const items: unknown[] = [];
        for await (const _ of scanner.entries()) items.push(parseJson(String(await scanner.value(1e6))));
        if ((await scanner.peek()) !== '') throw scanner.unexpected('the end');
        return items;
      });
      // A comma may follow the last row.
      const isLenient = expected === 'refused' && scanned !== expected;
      expect(scanned).toBe(
        isLenient ? JSON.stringify(JSON.parse(content.replace(/,\s*\]\s*$/, ']'))) : expected,
      );
    }),
    seeded(2000),
  ));

test('every layout gives the rows that JSON.parse finds in the array', () =>
  fc.assert(
    fc.asyncProperty(
      fc.array(fc.record({ id: text, prompt: text, extra: value }), { minLength: 1, maxLength: 4 }),
      indent,
      async (rows, space) => {
        const write = (data: unknown) => JSON.stringify(data, null, space);
        const columns = ['id', 'prompt', 'extra'] as const;
        const layouts = [
          write(rows),
          rows.map((row) => JSON.stringify(row)).join('\r\n'),
          rows.map(write).join(space),
          write({ version: 1, data: rows }),
          write({ columns, data: rows.map((row) => columns.map((name) => row[name])) }),
          write({ ...rows }),
          write(Object.fromEntries(columns.map((name) => [name, rows.map((row) => row[name])]))),
          write(Object.fromEntries(columns.map((name) => [name, { ...rows.map((row) => row[name]) }]))),
        ];
        for (const content of layouts)
          expect(JSON.stringify(await rowsOfText(content)), content).toBe(
            JSON.stringify(JSON.parse(layouts[0])),
          );
      },
    ),
    seeded(20),
  ));

test('CSV has the cells that csv-parse finds in the whole, wherever chunks end', () =>
  fc.assert(
    fc.asyncProperty(
      fc.array(strings(...'"",,;\t \n\ra🌳^', '"a"'), { maxLength: 3 }),
      fc.record({ delimiter: fc.constantFrom(...',,,;\t ^🌳'), ltrim: fc.boolean() }),
      fc.integer({ min: 1, max: 9 }),
      async (parts, dialect, size) => {
        fc.pre(!(dialect.ltrim && dialect.delimiter.trim() === ''));
        const records: (string[] | undefined)[] = [];
        for await (const batch of readRecords(inChunks(parts.join(''), size), dialect, 999))
          records.push(...batch.map((record) => ('cells' in record ? record.cells : undefined)));
        const filled = (all: typeof records) => all.filter((cells) => String(cells) !== '');
        const whole = () => filled(parse(parts.join(''), { ...LENIENT, ...dialect }));
        if (records.includes(undefined)) expect(whole).toThrow();
        else expect(filled(records)).toEqual(whole());
      },
    ),
    seeded(4000),
  ));
