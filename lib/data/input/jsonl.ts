import { isUtf8 } from 'node:buffer';
import { describe, messageOf } from '../../errors.js';
import { utf8Chunks } from './bytes.js';
import { splitLines } from './lines.js';
import { parseJson } from './literal.js';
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
