// Cuts CSV text where records end. The parser would take seconds, and gigabytes, to find that one is too large.
import { tooLarge } from '../../text/record.js';
import type { Dialect } from './csv-dialect.js';

export const OPEN_QUOTE =
  'a quote that opens a cell is not closed; inside a quoted cell, write a quote as ""';

/** Whole records, or what is wrong with the next. After a fatal problem no line can be trusted to start a record. */
export type Block = Buffer | { problem: string; isFatal: boolean };

const [LF, CR, QUOTE, SPACE] = Buffer.from('\n\r" ');
const BYTE_ORDER_MARK = Buffer.from('\ufeff');
const MOST_CELLS = 2 ** 20;
/** After a quote inside quotes, a second one is text, and anything else is outside them. */
const [CELL_START, UNQUOTED, QUOTED, AFTER_QUOTE] = [0, 1, 2, 3];

export async function* blocksOf(
  chunks: AsyncIterable<Buffer>,
  parsing: Dialect['parsing'],
  maxRowBytes: number,
): AsyncGenerator<Block> {
  const cutter = new Cutter(parsing, maxRowBytes);
  let isFirst = true;
  for await (const chunk of chunks) {
    const hasMark = isFirst && BYTE_ORDER_MARK.equals(chunk.subarray(0, 3));
    isFirst = false;
    yield* cutter.cut(hasMark ? chunk.subarray(3) : chunk);
  }
  yield Buffer.concat(cutter.held);
}

class Cutter {
  /** The start of the current record, from earlier chunks. */
  held: Buffer[] = [];
  #record = { size: 0, cells: 1, hasBreaks: false, isRefused: false };
  #state = CELL_START;
  #afterCr = false;
  /** Its last byte. */
  readonly #delimiter: number | undefined;

  constructor(
    private readonly parsing: Dialect['parsing'],
    private readonly maxRowBytes: number,
  ) {
    this.#delimiter = Buffer.from(parsing.delimiter).at(-1);
  }

  cut(chunk: Buffer): Block[] {
    const blocks: Block[] = [];
    let from = 0; // the records in [from, start) are whole, and not yet in a block
    let start = 0;
    const flush = () => {
      if (start > from) blocks.push(Buffer.concat([...this.held.splice(0), chunk.subarray(from, start)]));
    };
    while (start < chunk.length) {
      const record = this.#record;
      if (this.#afterCr && chunk[start] === LF) {
        this.#afterCr = false;
        if (from === start++) from++; // its line has gone out already
        continue;
      }
      const end = this.#scan(chunk, start);
      const next = Math.min(end + 1, chunk.length);
      record.size += end - start;
      if (record.size > this.maxRowBytes || record.cells > MOST_CELLS) {
        flush();
        const problem =
          record.cells > MOST_CELLS
            ? `the row has more than ${MOST_CELLS} cells`
            : tooLarge(this.maxRowBytes);
        if (record.hasBreaks) blocks.push({ problem: `${problem}, or ${OPEN_QUOTE}`, isFatal: true });
        else if (!record.isRefused) blocks.push({ problem, isFatal: false });
        record.isRefused = true;
        this.held = [];
        from = next;
      }
      this.#afterCr = chunk[end] === CR;
      if (end === chunk.length) break;
      this.#record = { size: 0, cells: 1, hasBreaks: false, isRefused: false };
      start = next;
    }
    flush();
    if (!this.#record.isRefused) this.held.push(chunk.subarray(start));
    return blocks;
  }

  /** Where the current record's line break is. The chunk's length if it goes on. */
  #scan(chunk: Buffer, start: number): number {
    const { ltrim } = this.parsing;
    const delimiter = this.#delimiter;
    const record = this.#record;
    let state = this.#state;
    let at = start;
    for (; at < chunk.length; at++) {
      const byte = chunk[at];
      const isBreak = byte === LF || byte === CR;
      if (state === QUOTED) {
        if (byte === QUOTE) state = AFTER_QUOTE;
        else if (isBreak) record.hasBreaks = true;
      } else if (isBreak) break;
      else if (byte === delimiter) {
        state = CELL_START;
        record.cells++;
      } else if (byte === QUOTE && state !== UNQUOTED) state = QUOTED;
      else if (!(ltrim && state === CELL_START && byte <= SPACE)) state = UNQUOTED;
    }
    this.#state = at < chunk.length ? CELL_START : state;
    return at;
  }
}
