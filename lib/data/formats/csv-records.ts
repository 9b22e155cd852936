// Cuts CSV text into records and cells. csv-parse alone reads a third as fast, and takes seconds and gigabytes to find
// that a record is too large. So it gets only the records that are not written as RFC 4180 has it.
import { CsvError, type Options, parse } from 'csv-parse/sync';
import { exceeds, skip } from '../../text/lines.js';
import { tooLarge } from '../../text/record.js';

export type Dialect = Pick<Options, 'ltrim' | 'rtrim' | 'relax_quotes'> & { delimiter: string };

/** `raw` lacks its last line break. After a fatal problem, no line can be trusted to start a record. */
type CsvRecord = { raw: string; cells: string[] } | { problem: string; isFatal: boolean };

export const OPEN_QUOTE =
  'a quote that opens a cell is not closed; inside a quoted cell, write a quote as ""';
export const LENIENT: Options = {
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  relax_quotes: true,
};

const QUOTED_TEXT = /[^"\r\n]*/y;
const MAX_CELLS = 2 ** 20;
const [LF, CR, QUOTE, SPACE] = Buffer.from('\n\r" ');
/** After a quote inside quotes, a second one is text, and anything else is outside them. */
const [CELL_START, UNQUOTED, QUOTED, AFTER_QUOTE] = [0, 1, 2, 3];

const newRecord = () => ({ text: '', state: CELL_START, cells: 1, hasBreaks: false, isRefused: false });

/** The records that end in each piece of text. One that is too large is refused before its end is read. */
export async function* readRecords(
  texts: AsyncIterable<string>,
  dialect: Dialect,
  maxBytes: number,
): AsyncGenerator<CsvRecord[]> {
  let record = newRecord();
  let afterCr = false;
  for await (const text of texts) {
    const records: CsvRecord[] = [];
    for (let start = 0; start < text.length; ) {
      if (afterCr && text[start] === '\n') start++;
      const end = scanRecord(text, start, record, dialect);
      const isWhole = end < text.length;
      if (!record.isRefused) record.text += text.slice(start, end);
      const isLarge = isWhole ? exceeds(record.text, maxBytes) : record.text.length > maxBytes;
      if (isLarge || record.cells > MAX_CELLS) {
        const problem = isLarge ? tooLarge(maxBytes) : `the row has more than ${MAX_CELLS} cells`;
        if (record.hasBreaks) records.push({ problem: `${problem}, or ${OPEN_QUOTE}`, isFatal: true });
        else if (!record.isRefused) records.push({ problem, isFatal: false });
        record.isRefused = true;
      } else if (isWhole && !record.isRefused) records.push(toCsvRecord(record.text, dialect));
      if (isWhole) record = newRecord();
      afterCr = text[end] === '\r';
      start = end + 1;
    }
    yield records;
  }
  if (record.isRefused || record.text === '') return;
  yield [
    exceeds(record.text, maxBytes)
      ? { problem: tooLarge(maxBytes), isFatal: false }
      : toCsvRecord(record.text, dialect),
  ];
}

/** Where the record's line break is. The text's length if the record goes on. */
function scanRecord(
  text: string,
  start: number,
  record: ReturnType<typeof newRecord>,
  dialect: Dialect,
): number {
  const delimiter = dialect.delimiter.charCodeAt(dialect.delimiter.length - 1);
  let { state } = record;
  let at = start;
  for (; at < text.length; at++) {
    const code = text.charCodeAt(at);
    const isBreak = code === LF || code === CR;
    if (state === QUOTED) {
      if (code === QUOTE) state = AFTER_QUOTE;
      else if (isBreak) record.hasBreaks = true;
      else at = skip(QUOTED_TEXT, text, at) - 1;
    } else if (isBreak) break;
    else if (code === delimiter) {
      state = CELL_START;
      record.cells++;
    } else if (code === QUOTE && state !== UNQUOTED) state = QUOTED;
    else if (!(dialect.ltrim && state === CELL_START && code <= SPACE)) state = UNQUOTED;
  }
  record.state = state;
  return at;
}

function toCsvRecord(raw: string, dialect: Dialect): CsvRecord {
  const cells = splitRecord(raw, dialect);
  return cells ? { raw, cells } : { problem: OPEN_QUOTE, isFatal: true };
}

/** Undefined if csv-parse refuses the record. */
export function parseRecord(raw: string, dialect: Dialect): string[] | undefined {
  try {
    return parse(raw, { ...LENIENT, ...dialect })[0] ?? [''];
  } catch (error) {
    if (error instanceof CsvError) return undefined;
    throw error;
  }
}

/** `parseRecord`, faster. Unescaping takes many times a cell's size, so a long record is left to csv-parse too. */
function splitRecord(raw: string, dialect: Dialect): string[] | undefined {
  const { delimiter, ltrim, rtrim } = dialect;
  if (raw.length > 2 ** 22) return parseRecord(raw, dialect);
  const cells: string[] = [];
  for (let at = 0, end = 0; at <= raw.length; at = end + delimiter.length) {
    while (ltrim && raw[at] === ' ') at++;
    const isQuoted = raw[at] === '"';
    const from = isQuoted ? closingQuote(raw, at) + 1 : at;
    end = raw.indexOf(delimiter, from);
    if (end < 0) end = raw.length;
    if (isQuoted && end !== from) return parseRecord(raw, dialect);
    const cell = isQuoted ? raw.slice(at + 1, end - 1).replaceAll('""', '"') : raw.slice(at, end);
    const isPadded = ltrim && !isQuoted && cell !== (rtrim ? cell.trim() : cell.trimStart());
    if (isPadded) return parseRecord(raw, dialect);
    // Copied, since a slice that is kept, such as an id, would keep all the text around it alive.
    cells.push(` ${cell}`.slice(1));
  }
  return cells;
}

/** The text's length if there is none. */
function closingQuote(text: string, start: number): number {
  let at = text.indexOf('"', start + 1);
  while (at >= 0 && text[at + 1] === '"') at = text.indexOf('"', at + 2);
  return at < 0 ? text.length : at;
}
