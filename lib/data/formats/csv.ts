// CSV and TSV files, as programs and spreadsheets save them.
import { parse } from 'csv-parse/sync';
import { describe } from '../../core/errors.js';
import { readText } from '../../text/decode.js';
import type { InputFile } from '../../text/file.js';
import { badInput, type Reader, type SourceRecord } from '../../text/record.js';
import { inferRole } from '../columns.js';
import { type Dialect, LENIENT, OPEN_QUOTE, parseRecord, readRecords } from './csv-records.js';
import type { ReaderOptions } from './reader-options.js';
import { columnName, findHeader, HEAD_RECORDS, type Header, isFilled, recordMaker } from './table.js';

const DELIMITERS = [',', '\t', ';', '|'];
/** A cell of the line under a Markdown table's header. */
const RULE = /^\s*(:?-{2,}:?)?\s*$/;

/** `head` is the start of the file's text. */
export function openCsv(file: InputFile, head: string, options: ReaderOptions): Reader {
  const header = inferHeader(file.name, head, options);
  if (!header) return async function* () {};
  // Spaces around the header's separators show that they are padding. Otherwise they belong to the text.
  const later = header.cells.slice(1);
  const ltrim = later.every((cell) => /^( |$)/.test(cell)) && later.some(isFilled);
  const { delimiter } = header;
  const dialect = { delimiter, ltrim, rtrim: ltrim && header.cells.some((cell) => /\S $/.test(cell)) };
  const toRecord = recordMaker(`${file.name}, line ${header.at + 1}`, header, { ...options, delimiter });

  return async function* () {
    let line = 1;
    let row = -header.at - 1; // the header's is 0
    for await (const batch of readRecords(readText(file, options.encoding), dialect, options.maxRowBytes)) {
      const records: SourceRecord[] = [];
      for (const found of batch) {
        const where = `${file.name}, line ${line++}`;
        row++;
        if ('problem' in found) {
          if (found.isFatal || row <= 0) {
            yield records;
            throw badInput(`${where}: ${found.problem}`);
          }
          records.push({ where, problem: found.problem });
          continue;
        }
        const { raw, cells } = found;
        line += raw.match(/\r\n?|\n/g)?.length ?? 0;
        if (row <= 0 || (row === 1 && cells.every((cell) => RULE.test(cell)))) continue;
        const isOpen = hasStrayQuote(cells, raw, dialect) || holdsWholeRows(raw, header);
        const record = isOpen ? { where, problem: OPEN_QUOTE } : toRecord(cells, where);
        if (record) records.push(record);
      }
      yield records;
    }
  };
}

/**
 * The separator is the one that gives the best header. csv-parse's `delimiter_auto` throws on text that is not ASCII,
 * and splits a file of one column at a letter. Undefined for a file without cells.
 */
function inferHeader(name: string, head: string, { delimiter, map }: ReaderOptions) {
  const declared = /^"?sep=(.)/i.exec(head)?.[1];
  const given = delimiter ?? declared;
  const [best] = (given === undefined ? DELIMITERS : [given])
    .flatMap((delimiter) => {
      // The head may end inside a quoted cell.
      const records = parse(head, { ...LENIENT, delimiter, to: HEAD_RECORDS, skip_records_with_error: true });
      const header = findHeader(records, declared === undefined ? 0 : 1, map);
      return header ? { ...header, delimiter } : [];
    })
    .sort((a, b) => b.roles - a.roles || b.regularity - a.regularity || b.cells.length - a.cells.length);
  if (!best && head.includes('"')) throw badInput(`${name}: a quote in the header is never closed`);
  if (!best || best.roles > 0 || given !== undefined) return best as typeof best | undefined;

  const [only, ...others] = best.cells.filter(isFilled);
  const inner = DELIMITERS.find((each) => only.split(each).some((cell) => inferRole(columnName(cell), map)));
  if (others.length > 0 || inner === undefined) return best;
  const problem = `the whole header is one quoted cell, ${describe(only)}, as when a spreadsheet has the file in one column`;
  const fix = `split that column at ${describe(inner)} (Text to Columns), and save it again`;
  throw badInput(`${name}, line ${best.at + 1}: ${problem}; ${fix}`);
}

/**
 * The parser lets a cell such as `"Hi" he said` pass, and leaves its first quote in. That is harmless, unless the
 * quote swallowed the next lines or was escaped with a backslash.
 */
function hasStrayQuote(cells: string[], raw: string, dialect: Dialect): boolean {
  const isSuspect = cells.some((cell) => cell.startsWith('"')) && /[\r\n]|\\"/.test(raw);
  return isSuspect && !parseRecord(raw, { ...dialect, relax_quotes: false });
}

/** Many TSV files are written without quoting. In those, a quote at the start of a cell swallows the next rows. */
function holdsWholeRows(raw: string, { cells, delimiter }: Header & { delimiter: string }): boolean {
  if (delimiter !== '\t' || cells.length < 2) return false;
  const lines = raw.split(/[\r\n]/).filter(isFilled);
  const isWholeRow = (line: string) => line[0] !== '\t' && line.split('\t').length === cells.length;
  return lines.length > 1 && lines.every(isWholeRow);
}
