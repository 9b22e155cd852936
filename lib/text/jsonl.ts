import { describe, messageOf } from '../core/errors.js';
import { readText } from './decode.js';
import type { InputFile } from './file.js';
import { lineBatches } from './lines.js';
import { parseJson, TooDeep } from './literal.js';
import { isRow, type SourceRecord, tooLarge } from './record.js';

/** One record for each line that is not blank. */
export async function* readJsonl(
  file: InputFile,
  { maxRowBytes, encoding }: { maxRowBytes: number; encoding?: string },
): AsyncGenerator<SourceRecord[]> {
  let count = 0;
  for await (const lines of lineBatches(readText(file, encoding), maxRowBytes)) {
    const records: SourceRecord[] = [];
    for (const line of lines) {
      const where = `${file.name}, line ${++count}`;
      // trim() also drops the byte-order marks in the middle of files that were joined.
      const text = line?.trim();
      if (text === undefined) records.push({ where, problem: tooLarge(maxRowBytes) });
      else if (text !== '') records.push(parseLine(where, text));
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
