import { isUtf8 } from 'node:buffer';
import { describe, messageOf } from '../../errors.js';
import { utf8Chunks } from './bytes.js';
import { splitLines } from './lines.js';
import { type InputRecord, isRow } from './record.js';

/** One record for each line that is not blank. */
export async function* readJsonl(path: string, maxRowBytes: number): AsyncGenerator<InputRecord> {
  let line = 0;
  for await (const bytes of splitLines(utf8Chunks(path), maxRowBytes)) {
    line++;
    if (bytes === null) {
      yield { line, problem: `the row is larger than ${maxRowBytes} bytes (--max-row-size)` };
    } else if (!isUtf8(bytes)) {
      yield { line, problem: 'the text is not valid UTF-8; save the file as UTF-8' };
    } else {
      // trim() also drops a byte-order mark, which joined files have in the middle too.
      const text = bytes.toString().trim();
      if (text !== '') yield parseLine(line, text);
    }
  }
}

function parseLine(line: number, text: string): InputRecord {
  let reason = '';
  try {
    const row = parseJson(text);
    if (isRow(row)) return { line, row };
  } catch (error) {
    reason = ` (${messageOf(error)})`;
  }
  if (text.startsWith('[')) reason = "; jq -c '.[]' turns a JSON array into lines";
  return { line, problem: `expected one JSON object on each line, got ${describe(text)}${reason}` };
}

/**
 * JSON.parse, for what Python writes too. NaN, its missing value, becomes null. Infinity, and an integer too
 * large for a double, become strings.
 */
function parseJson(text: string): unknown {
  if (!/\d{16}|NaN|Infinity/.test(text)) return JSON.parse(text);
  let inString = false;
  const exact = text.replace(/\\.|"|NaN|-?Infinity|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    if (inString) return token;
    if (token === 'NaN') return 'null';
    return /^-?(\d+|Infinity)$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;
  });
  return JSON.parse(exact);
}
