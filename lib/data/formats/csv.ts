// CSV and TSV files, as programs and spreadsheets save them.
import { isUtf8 } from 'node:buffer';
import { parse } from 'csv-parse/sync';
import { CoppiceError, describe } from '../../core/errors.js';
import { NOT_UTF8, utf8Chunks } from '../../text/bytes.js';
import type { InputFile } from '../../text/file.js';
import type { Reader, SourceRecord } from '../../text/record.js';
import { blocksOf, OPEN_QUOTE } from './csv-blocks.js';
import { type Dialect, dialectOf, isFilled, nameIn } from './csv-dialect.js';
import { parseBlock } from './csv-records.js';
import { rowMaker } from './csv-row.js';
import type { ReaderOptions } from './reader-options.js';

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
    let line = 1;
    let count = 0;
    const fatal = (problem: string) =>
      new CoppiceError('INVALID_INPUT', `${file.name}, line ${line}: ${problem}`);
    for await (const block of blocksOf(
      utf8Chunks(file, options.encoding),
      dialect.parsing,
      options.maxRowBytes,
    )) {
      if ('problem' in block) {
        if (block.isFatal || count++ <= headerAt) throw fatal(block.problem);
        yield [{ where: `${file.name}, line ${line++}`, problem: block.problem }];
        continue;
      }
      // The parser turns bad bytes into U+FFFD, which a sound file may hold too.
      const isDamaged = !isUtf8(block);
      const { batch, isWhole } = parseBlock(block, dialect.parsing);
      const records: SourceRecord[] = [];
      for (const { record: cells, raw } of batch) {
        const where = `${file.name}, line ${line}`;
        const breaks = lineBreaksIn(cells);
        const at = count++ - headerAt;
        if (isDamaged && at >= 0 && raw.includes('\ufffd')) {
          if (at === 0) throw fatal(NOT_UTF8);
          records.push({ where, problem: NOT_UTF8 });
        } else if (
          at > 0 &&
          cells.some(isFilled) &&
          !(at === 1 && isRule(cells)) &&
          !isHeader(cells, where)
        ) {
          const isOpen =
            hasStrayQuote(cells, raw, breaks, dialect) || (breaks > 0 && holdsWholeRows(raw, dialect));
          const row = isOpen ? OPEN_QUOTE : toRow(cells);
          records.push(typeof row === 'string' ? { where, problem: row } : { where, row });
        }
        line += 1 + breaks;
      }
      yield records;
      if (!isWhole) throw fatal(OPEN_QUOTE);
    }
  };
}

/** The function knows the header in any letter case, and throws if its columns come in another order. */
export function headerMatcher(header: string[]): (cells: string[], where: string) => boolean {
  const spelling = (cell = '') => nameIn(cell).toLowerCase();
  const names = header.map(spelling);
  const named = names.filter(isFilled);
  const known = new Set(names);
  return (cells, where) => {
    if (cells.length < 2 || !known.has(spelling(cells[0]))) return false;
    const given = cells.map(spelling);
    if (names.every((name, i) => name === (given[i] ?? ''))) return true;
    const present = new Set(given);
    if (named.length < 2 || !named.every((name) => present.has(name))) return false;
    const problem = `a second header puts the columns in another order, ${describe(cells)}`;
    throw new CoppiceError('INVALID_INPUT', `${where}: ${problem}; give each table a file of its own`);
  };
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
    parse(raw, { ...parsing, relax_quotes: false });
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
