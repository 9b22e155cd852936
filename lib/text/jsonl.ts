import { isUtf8 } from 'node:buffer';
import { describe, messageOf } from '../core/errors.js';
import { NOT_UTF8, utf8Chunks } from './bytes.js';
import type { InputFile } from './file.js';
import { lineBatches } from './lines.js';
import { parseJson, TooDeep } from './literal.js';
import { isRow, type SourceRecord, tooLarge } from './record.js';

/** One record for each line that is not blank. */
export async function* readJsonl(
  file: InputFile,
  { maxRowBytes, encoding }: { maxRowBytes: number; encoding?: string },
): AsyncGenerator<SourceRecord[]> {
  let line = 0;
  for await (const lines of lineBatches(utf8Chunks(file, encoding), maxRowBytes)) {
    const records: SourceRecord[] = [];
    for (const bytes of lines) {
      const where = `${file.name}, line ${++line}`;
      if (bytes === null) records.push({ where, problem: tooLarge(maxRowBytes) });
      else if (!isUtf8(bytes)) records.push({ where, problem: NOT_UTF8 });
      else {
        // trim() also drops a byte-order mark, which joined files have in the middle too.
        const text = bytes.toString().trim();
        if (text !== '') records.push(parseLine(where, text));
      }
    }
    yield records;
  }
}

function parseLine(where: string, text: string): SourceRecord {
  let reason = '';
  try {
    const row = parseJson(text);
    if (isRow(row)) return { where, row };
  } catch (error) {
    if (error instanceof TooDeep) return { where, problem: error.message };
    reason = ` (${messageOf(error)})`;
  }
  if (text.startsWith('[')) reason = "; jq -c '.[]' turns a JSON array into lines";
  return { where, problem: `expected one JSON object on each line, got ${describe(text)}${reason}` };
}
