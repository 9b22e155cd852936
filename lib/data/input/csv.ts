// CSV and TSV files, as programs and spreadsheets save them.
import { finished } from 'node:stream/promises';
import { CsvError, parse } from 'csv-parse';
import { parse as parseWhole } from 'csv-parse/sync';
import { CoppiceError, describe } from '../../errors.js';
import { NOT_UTF8, utf8Chunks } from '../../text/bytes.js';
import type { InputFile } from '../../text/file.js';
import { type Reader, type SourceRecord, tooLarge } from '../../text/record.js';
import { type Dialect, dialectOf, isFilled, nameIn } from './csv-dialect.js';
import { rowMaker } from './csv-row.js';
import type { ReaderOptions } from './reader-options.js';

const OPEN_QUOTE = 'a quote that opens a cell is not closed; inside a quoted cell, write a quote as ""';

interface Parsed {
  record: string[];
  raw: string;
}

/** `head` is the start of the file's text. */
export function openCsv(file: InputFile, head: string, options: ReaderOptions): Reader {
  const dialect = dialectOf(file.name, head, options);
  if (!dialect) return async function* () {};
  const { header, headerAt } = dialect;
  const toRow = rowMaker(`${file.name}, line ${headerAt + 1}`, dialect, options);
  // Files that were joined repeat their header, and a Markdown table has a rule under it.
  const isHeader = headerMatcher(header);
  const isRule = (cells: string[]) => cells.every((cell) => /^\s*(:?-{2,}:?)?\s*$/.test(cell));

  return async function* () {
    const text = { isDamaged: false };
    const chunks = watched(utf8Chunks(file, options.encoding), text);
    let line = 1;
    let count = 0;
    try {
      for await (const batch of parsed(chunks, dialect, options.maxRowBytes)) {
        const records: SourceRecord[] = [];
        for (const { record: cells, raw } of batch) {
          const where = `${file.name}, line ${line}`;
          const breaks = lineBreaksIn(cells);
          line += 1 + breaks;
          const at = count++ - headerAt;
          if (text.isDamaged && at >= 0 && raw.includes('\ufffd')) {
            if (at === 0) throw new CoppiceError('INVALID_INPUT', `${where}: ${NOT_UTF8}`);
            records.push({ where, problem: NOT_UTF8 });
          } else if (at > 0 && cells.some(isFilled) && !(at === 1 && isRule(cells))) {
            if (isHeader(cells, where)) continue;
            const isOpen =
              hasStrayQuote(cells, raw, breaks, dialect) || (breaks > 0 && holdsWholeRows(raw, dialect));
            const row = isOpen ? OPEN_QUOTE : toRow(cells);
            records.push(typeof row === 'string' ? { where, problem: row } : { where, row });
          }
        }
        yield records;
      }
    } catch (cause) {
      if (!(cause instanceof CsvError)) throw cause;
      const problem =
        cause.code === 'CSV_MAX_RECORD_SIZE'
          ? `${tooLarge(options.maxRowBytes)}, or ${OPEN_QUOTE}`
          : OPEN_QUOTE;
      throw new CoppiceError('INVALID_INPUT', `${file.name}, line ${line}: ${problem}`, { cause });
    }
  };
}

/** The function knows the header in any letter case, and throws if its columns come in another order. */
function headerMatcher(header: string[]): (cells: string[], where: string) => boolean {
  const spelling = (cell = '') => nameIn(cell).toLowerCase();
  const names = header.map(spelling);
  const named = names.filter(isFilled);
  return (cells, where) => {
    if (cells.length < 2 || !names.includes(spelling(cells[0]))) return false;
    const given = cells.map(spelling);
    if (names.every((name, i) => name === (given[i] ?? ''))) return true;
    if (named.length < 2 || !named.every((name) => given.includes(name))) return false;
    const problem = `a second header puts the columns in another order, ${describe(cells)}`;
    throw new CoppiceError('INVALID_INPUT', `${where}: ${problem}; give each table a file of its own`);
  };
}

/** The records that each chunk completes. Those before a fault come before it is thrown. */
async function* parsed(
  chunks: AsyncIterable<Buffer>,
  { parsing }: Dialect,
  maxRowBytes: number,
): AsyncGenerator<Parsed[]> {
  const batch: Parsed[] = [];
  const parser = parse({ ...parsing, raw: true, max_record_size: maxRowBytes });
  parser.on('data', (record) => batch.push(record));
  const end = finished(parser).catch((error: Error) => error);
  for await (const chunk of chunks) {
    if (await new Promise((resolve) => parser.write(chunk, resolve))) break;
    yield batch.splice(0);
  }
  parser.end();
  const fault = await end;
  yield batch;
  if (fault) throw fault;
}

/** The parser turns bad bytes into U+FFFD, which a sound file may hold too. */
async function* watched(chunks: AsyncIterable<Buffer>, text: { isDamaged: boolean }): AsyncGenerator<Buffer> {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  const check = (chunk?: Buffer) => {
    try {
      if (!text.isDamaged) decoder.decode(chunk, { stream: chunk !== undefined });
    } catch {
      text.isDamaged = true;
    }
  };
  for await (const chunk of chunks) {
    check(chunk);
    yield chunk;
  }
  check();
}

function lineBreaksIn(cells: string[]): number {
  let count = 0;
  for (const cell of cells) count += cell.match(/\r\n?|\n/g)?.length ?? 0;
  return count;
}

/**
 * The parser lets a cell such as `"Hi" he said` pass, and leaves its first quote in. That is harmless, unless the
 * quote swallowed the next lines or was escaped with a backslash.
 */
function hasStrayQuote(cells: string[], raw: string, breaks: number, { parsing }: Dialect): boolean {
  if (!cells.some((cell) => cell.startsWith('"')) || (breaks === 0 && !raw.includes('\\"'))) return false;
  try {
    parseWhole(raw, { ...parsing, relax_quotes: false });
    return false;
  } catch {
    return true;
  }
}

/** Many TSV files are written without quoting. In those, a quote at the start of a cell swallows the next rows. */
function holdsWholeRows(raw: string, { header, parsing }: Dialect): boolean {
  if (parsing.delimiter !== '\t' || header.length < 2) return false;
  const lines = raw.split(/[\r\n]+/).filter(isFilled);
  return (
    lines.length > 1 && lines.every((line) => line[0] !== '\t' && line.split('\t').length === header.length)
  );
}
