// One table, written whole or not at all, in the format that its name ends with.
import { mkdir, realpath } from 'node:fs/promises';
import { dirname } from 'node:path';
import { invalid } from '../../core/errors.js';
import { attempt, writeAtomically } from '../../core/files.js';
import { EXTENSIONS, encode } from '../../data/export/encode.js';
import type { Struct } from '../../data/export/shape.js';
import { readManifest } from '../../data/run/manifest.js';
import type { Row } from '../../text/record.js';

const TABLE_EXTENSIONS = [...EXTENSIONS, '.csv'] as const;
const CHUNK_CHARS = 2 ** 20;
const FORMULA = /^(\s*[=+@＝＋＠－-]|[\t\r])/;
/** As text too, which 64-bit ids, decimals and the cells of a CSV input are. */
const NEGATIVE_NUMBER = /^ *-([.,]?\d[\d.,]*(e[+-]?\d+)?|inf(inity)?) *$/i;

export type WriteTable = (rows: AsyncIterable<Row>, shape: Struct) => Promise<void>;

/** Checks the path at once, before the input is read. */
export async function tableWriter(path: string, inputs: readonly string[]): Promise<WriteTable> {
  const extension = TABLE_EXTENSIONS.find((each) => path.toLowerCase().endsWith(each));
  if (!extension) throw invalid('--out', `a file name that ends in ${TABLE_EXTENSIONS.join(', ')}`, path);
  const [target, ...sources] = await Promise.all(
    [path, ...inputs].map((each) => realpath(each).catch(() => {})),
  );
  if (target && sources.includes(target)) throw invalid('--out', 'another file than the input', path);
  // pandas would take it for one of the parts.
  if (await readManifest(dirname(path))) throw invalid('--out', 'a file outside any run folder', path);

  return async (rows, shape) => {
    await attempt('write', path, () => mkdir(dirname(path), { recursive: true }));
    const bytes =
      extension === '.csv' ? csvBytes(rows, [...shape.fields.keys()]) : encode(rows, shape, extension);
    await writeAtomically(path, bytes, undefined, `.${process.pid}`);
  };
}

async function* csvBytes(rows: AsyncIterable<Row>, names: string[]): AsyncGenerator<Uint8Array> {
  let text = csvLine(names);
  for await (const row of rows) {
    text += csvLine(names.map((name) => row[name]));
    if (text.length < CHUNK_CHARS) continue;
    yield Buffer.from(text);
    text = '';
  }
  yield Buffer.from(text);
}

function csvLine(values: unknown[]): string {
  const cells = values.map((value) => {
    const given = value == null ? '' : typeof value === 'object' ? JSON.stringify(value) : String(value);
    // Quotes do not stop a spreadsheet from running a formula; an apostrophe does.
    const text = FORMULA.test(given) && !NEGATIVE_NUMBER.test(given) ? `'${given}` : given;
    return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  });
  return `${cells.join(',')}\n`;
}
