// The cells of a block of CSV. csv-parse goes byte by byte, so it gets only what is not written as RFC 4180 has it.
import { CsvError, parse } from 'csv-parse/sync';
import type { Dialect } from './csv-dialect.js';

const QUOTE = 0x22;

interface Parsed {
  record: string[];
  raw: string;
}

/** The records of a block, up to its first fault. */
export function parseBlock(
  block: Buffer,
  parsing: Dialect['parsing'],
): { batch: Parsed[]; isWhole: boolean } {
  const batch = parsing.ltrim ? undefined : regularRecords(block, parsing.delimiter);
  if (batch) return { batch, isWhole: true };
  const options = { ...parsing, bom: false, raw: true };
  try {
    return { batch: parse(block, options) as unknown as Parsed[], isWhole: true };
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const to = Number(error.records);
    return { batch: to > 0 ? (parse(block, { ...options, to }) as unknown as Parsed[]) : [], isWhole: false };
  }
}

/** Undefined if a quoted cell is not closed, or goes on after its closing quote. */
function regularRecords(block: Buffer, separator: string): Parsed[] | undefined {
  // Searched as text of a character a byte. Cells are decoded singly: a slice, such as an id, would keep all of it alive.
  const bytes = Buffer.from(separator);
  const [text, delimiter] = [block.toString('latin1'), bytes.toString('latin1')];
  const cellEnd = new RegExp(`${bytes.toString('hex').replace(/../g, '\\x$&')}|\r|\n`, 'g');
  const batch: Parsed[] = [];
  for (let at = 0; at < text.length; ) {
    const start = at;
    const record: string[] = [];
    for (; ; at += delimiter.length) {
      const isQuoted = text[at] === '"';
      const from = isQuoted ? closingQuote(text, at) + 1 : at;
      cellEnd.lastIndex = from;
      const end = cellEnd.exec(text)?.index ?? text.length;
      if (isQuoted && end !== from) return undefined;
      record.push(isQuoted ? unescaped(block.subarray(at + 1, end - 1)) : block.toString('utf8', at, end));
      at = end;
      if (!text.startsWith(delimiter, at)) break;
    }
    at += text.startsWith('\r\n', at) ? 2 : 1;
    batch.push({ record, raw: block.toString('utf8', start, at) });
  }
  return batch;
}

/** The text's length if there is none. */
function closingQuote(text: string, start: number): number {
  let at = text.indexOf('"', start + 1);
  while (at >= 0 && text[at + 1] === '"') at = text.indexOf('"', at + 2);
  return at < 0 ? text.length : at;
}

/** Its quotes come in pairs. `replaceAll` would take 50 bytes for each. */
function unescaped(cell: Buffer): string {
  if (!cell.includes(QUOTE)) return cell.toString();
  const single = Buffer.allocUnsafe(cell.length);
  let length = 0;
  for (let at = 0; at < cell.length; at += cell[at] === QUOTE ? 2 : 1) single[length++] = cell[at];
  return single.toString('utf8', 0, length);
}
