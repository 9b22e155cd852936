// JSON files: an array of rows, objects one after another, a wrapper around the rows, or one of pandas' orients.
import { describe, messageOf } from '../../core/errors.js';
import { readText } from '../../text/decode.js';
import type { InputFile } from '../../text/file.js';
import { parseJson, parseLiteral, TooDeep } from '../../text/literal.js';
import { isMessage } from '../../text/messages.js';
import { shellWord } from '../../text/printable.js';
import { badInput, isRow, type Reader, type SourceRecord, tooLarge, withCell } from '../../text/record.js';
import { inferRole } from '../columns.js';
import { JsonScanner } from './json-scanner.js';
import type { ReaderOptions } from './reader-options.js';

type Layout =
  | { kind: 'values' } // objects and arrays of objects, one after another
  | { kind: 'wrapper'; key: string; columns?: string[] } // {"data": [...]}; with `columns`, its rows are lists
  | { kind: 'index' } // {"a1": {"prompt": ...}, ...}
  | { kind: 'columns' }; // {"prompt": {"0": ...}, ...} or {"prompt": [...], ...}

/** A member of the outermost object, by its first character and its first few entries. */
type Member = { key: string; opener: string; keys: string[]; values: unknown[] };

const BATCH_CHARS = 2 ** 16;
const MAX_KEYS_SEEN = 1000;

export async function openJson(file: InputFile, options: ReaderOptions): Promise<Reader> {
  const start = readText(file, options.encoding);
  const members = await outline(new JsonScanner(file.name, start), options).finally(() =>
    start.return(undefined),
  );
  const layout = inferLayout(file.name, members, options);
  return async function* () {
    const texts = readText(file, options.encoding);
    try {
      const scanner = new JsonScanner(file.name, texts);
      if (layout.kind === 'columns') yield await readColumns(file.name, scanner, options);
      else yield* readRows(scanner, layout, options);
    } finally {
      await texts.return(undefined);
    }
  };
}

/** A wrapper may have an id or a score of its own, but none of these. */
function belongsToRow(key: string, { map }: ReaderOptions): boolean {
  return ['prompt', 'answer', 'completion'].includes(inferRole(key, map) ?? '');
}

function holdsRows({ opener, values: [first] }: Member): boolean {
  return opener === '[' && isRow(first) && !('role' in first || isMessage(first));
}

/** The members of a file that is one object. None for any other file, or an object that is plainly a row. */
async function outline(scanner: JsonScanner, options: ReaderOptions): Promise<Member[]> {
  if ((await scanner.peek()) !== '{') return [];
  const members: Member[] = [];
  for await (const key of scanner.entries()) {
    // The object's end may lie gigabytes beyond a row that stops the job.
    const take = async (part: 'value' | 'rest') => {
      const text = await scanner[part](options.maxRowBytes);
      if (text !== null || options.skipBadRows) return text ?? '';
      throw badInput(`${scanner.where}: field '${key}': ${tooLarge(options.maxRowBytes)}`);
    };
    const member: Member = { key, opener: await scanner.peek(), keys: [], values: [] };
    const isSeen = members.length < MAX_KEYS_SEEN && members.push(member) > 0;
    if (!isSeen || !'[{'.includes(member.opener)) {
      if (isSeen && belongsToRow(key, options)) return [];
      await take('value');
      continue;
    }
    for await (const inner of scanner.entries()) {
      if (member.keys.length < MAX_KEYS_SEEN) member.keys.push(inner);
      else if (!holdsRows(member) && key !== 'data' && key !== 'columns') {
        await take('rest'); // it is a row, a part of one or a column, and will be held whole
        break;
      }
      const isWanted = member.values.length === 0 || key === 'columns';
      // A row that is too large or malformed is still a row, for the reader to report.
      const standIn = isWanted && (await scanner.peek()) === '[' ? [] : {};
      const text = await take('value');
      if (isWanted) member.values.push(Object(parseLiteral(`[${text}]`))[0] ?? standIn);
    }
  }
  return (await scanner.peek()) === '' ? members : [];
}

function inferLayout(name: string, members: Member[], options: ReaderOptions): Layout {
  if (members.length === 0) return { kind: 'values' };
  const hasRole = (key: string) => ![undefined, 'id'].includes(inferRole(key, options.map));
  const isNumber = (key: string) => /^\d+$/.test(key);
  const named = (wanted: string) => members.find(({ key }) => key === wanted);
  const isRowItself = members.some((member) => belongsToRow(member.key, options) && !holdsRows(member));

  if (members.every(({ opener }) => opener === '{')) {
    const [outer, inner] = [members.map(({ key }) => key), members[0].keys];
    if (!outer.some(hasRole) && inner.some(hasRole)) return { kind: 'index' };
    const areAlike = members.every(({ keys }) => String(keys) === String(inner));
    if (areAlike && (isRowItself || inner.every(isNumber))) return { kind: 'columns' };
    if (outer.every(isNumber)) return { kind: 'index' };
  }
  // No prompt is a list of texts or of lists, so these are the prompts of many rows.
  const prompt = members.find(({ key }) => inferRole(key, options.map) === 'prompt')?.values[0];
  const arePrompts = typeof prompt === 'string' || Array.isArray(prompt);
  if (arePrompts && members.every(({ opener }) => opener === '[')) return { kind: 'columns' };
  if (isRowItself) return { kind: 'values' };

  const [columns, data] = [named('columns')?.values.map(String), named('data')];
  if (columns && Array.isArray(data?.values[0])) return { kind: 'wrapper', key: 'data', columns };
  const lists = members.filter(holdsRows).map(({ key }) => key);
  if (lists.includes('data') || (lists.length === 0 && data?.opener === '['))
    return { kind: 'wrapper', key: 'data' };
  if (lists.length <= 1) return lists.length === 1 ? { kind: 'wrapper', key: lists[0] } : { kind: 'values' };
  const filter = `.${/^\w+$/.test(lists[0]) ? lists[0] : JSON.stringify(lists[0])}`;
  const fix = `pipe one in with jq ${shellWord(filter)} ${shellWord(name)} | coppice ... --data -`;
  throw badInput(`${name} holds several lists of rows (${lists.join(', ')}); ${fix}`);
}

async function* readRows(scanner: JsonScanner, layout: Layout, { maxRowBytes, map }: ReaderOptions) {
  const columns = layout.kind === 'wrapper' ? layout.columns : undefined;
  const toRow = (key: string, value: unknown) => {
    if (columns && Array.isArray(value) && value.length === columns.length)
      return Object.fromEntries(columns.map((name, i) => [name, value[i]]));
    if (layout.kind !== 'index' || !isRow(value)) return value;
    return Object.keys(value).some((name) => inferRole(name, map) === 'id') ? value : { id: key, ...value };
  };

  const records: SourceRecord[] = [];
  let [count, size] = [0, 0];
  try {
    for await (const key of rowStarts(scanner, layout)) {
      const where = `${scanner.where} (row ${++count})`; // a whole file may be on one line
      const text = await scanner.value(maxRowBytes);
      if (text === null) records.push({ where, problem: tooLarge(maxRowBytes) });
      else records.push(parseRow(where, () => toRow(key, parseJson(text, columns))));
      size += text?.length ?? BATCH_CHARS;
      if (size < BATCH_CHARS) continue;
      size = 0;
      yield records.splice(0);
    }
  } catch (error) {
    yield records; // an earlier row may hold the fault that threw the scanner off
    throw error;
  }
  yield records;
}

/** Stops before each row, with its key if it has one. */
async function* rowStarts(scanner: JsonScanner, layout: Layout): AsyncGenerator<string> {
  if (layout.kind === 'index') return yield* scanner.entries();
  if (layout.kind === 'wrapper') {
    for await (const key of scanner.entries()) {
      if (key === layout.key) yield* scanner.entries();
      else await scanner.value(0);
    }
    return;
  }
  for (let next = await scanner.peek(); next !== ''; next = await scanner.peek()) {
    if (next === '[') yield* scanner.entries();
    else if (next === '{') yield '';
    else throw scanner.unexpected('an object or an array of objects');
    await scanner.take(',');
  }
}

function parseRow(where: string, parse: () => unknown): SourceRecord {
  try {
    const row = parse();
    if (isRow(row)) return { where, row };
    const hint = Array.isArray(row) ? "; in pandas, write orient='records'" : '';
    return { where, problem: `expected an object with named columns, got ${describe(row)}${hint}` };
  } catch (error) {
    if (error instanceof TooDeep) return { where, problem: error.message };
    return { where, problem: `not valid JSON: ${messageOf(error).replace(/\s+/g, ' ')}` };
  }
}

/** A table stored column by column, which has to be held whole. */
async function readColumns(name: string, scanner: JsonScanner, { maxRowBytes }: ReaderOptions) {
  const text = await scanner.value(maxRowBytes);
  if (text === null) {
    const problem = `a table stored by column is read whole, and this one is larger than ${maxRowBytes} bytes`;
    throw badInput(`${name}: ${problem} (\`maxRowSize\`); in pandas, write orient='records'`);
  }
  // Cell by cell, since JSON.parse would sort the index of a shuffled table, and fail for all rows at once.
  const table = new JsonScanner(name, [text].values());
  const records = new Map<string, SourceRecord>();
  let first: string | undefined;
  for await (const column of table.entries()) {
    first ??= column;
    const mismatch = `${name}: the columns '${first}' and '${column}' differ in length or in their index`;
    const isList = (await table.peek()) === '[';
    let count = 0;
    for await (const index of table.entries()) {
      const key = isList ? String(count) : index;
      count++;
      if (column === first) records.set(key, { where: `${name}, row ${count}`, row: {} });
      const [record, cell] = [records.get(key), String(await table.value(Infinity))];
      if (!record) throw badInput(mismatch);
      if ('problem' in record) continue;
      const withColumn = () => withCell(record.row, column, parseJson(cell, column));
      records.set(key, parseRow(record.where, withColumn));
    }
    if (count !== records.size) throw badInput(`${mismatch}, or repeat an index`);
  }
  return [...records.values()];
}
