// Sorts more values than memory holds: sorted segments go to one file, and are merged on the way back.
import type { FileHandle } from 'node:fs/promises';
import { attempt, openNameless } from '../../core/files.js';
import { decodeText } from '../../text/decode.js';
import { splitLines } from '../../text/lines.js';

const SEGMENT_BYTES = 16 * 2 ** 20;
const ENTRY_OVERHEAD_BYTES = 96;
const READ_BYTES = { least: 2 ** 12, most: 2 ** 18 };

type Entry<T> = [key: string, value: T];

export class Spool<T> {
  #waiting: Entry<string>[] = [];
  #waitingBytes = 0;
  #file: FileHandle | undefined;
  /** Segment i of the file runs from offsets[i] to offsets[i + 1]. */
  readonly #offsets = [0];

  constructor(
    private readonly folder: string,
    private readonly segmentBytes = SEGMENT_BYTES,
  ) {}

  /** `value` is JSON data. */
  async add(value: T, key = ''): Promise<void> {
    const line = JSON.stringify([key, value]);
    this.#waiting.push([key, line]);
    this.#waitingBytes += line.length + ENTRY_OVERHEAD_BYTES;
    if (this.#waitingBytes >= this.segmentBytes) await this.#spill();
  }

  /** By key, and for equal keys in the order of `add`. */
  async *sorted(): AsyncGenerator<Entry<T>> {
    if (!this.#file) {
      for (const line of this.#takeSorted()) yield JSON.parse(line);
      return;
    }
    await this.#spill();
    yield* this.#merged(0, this.#offsets.length - 1);
  }

  async close(): Promise<void> {
    await this.#file?.close();
  }

  #takeSorted(): string[] {
    const entries = this.#waiting.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
    this.#waiting = [];
    this.#waitingBytes = 0;
    return entries.map(([, line]) => line);
  }

  #spill(): Promise<void> {
    return attempt('write a temporary file in', this.folder, async () => {
      if (this.#waiting.length === 0) return;
      this.#file ??= await openNameless(this.folder);
      const bytes = Buffer.from(`${this.#takeSorted().join('\n')}\n`);
      await this.#file.appendFile(bytes);
      this.#offsets.push(this.#offsets[this.#offsets.length - 1] + bytes.length);
    });
  }

  async *#merged(first: number, end: number): AsyncGenerator<Entry<T>> {
    if (end - first === 1) {
      for await (const line of splitLines(decodeText('a spool', this.#readSegment(first))))
        yield JSON.parse(String(line));
      return;
    }
    const middle = (first + end) >> 1;
    const halves = [this.#merged(first, middle), this.#merged(middle, end)];
    const heads = [await halves[0].next(), await halves[1].next()];
    while (!heads[0].done || !heads[1].done) {
      const side = heads[0].done || (!heads[1].done && heads[1].value[0] < heads[0].value[0]) ? 1 : 0;
      yield heads[side].value;
      heads[side] = await halves[side].next();
    }
  }

  /** All segments are read at once, so they share a segment's worth of memory. */
  async *#readSegment(segment: number): AsyncGenerator<Buffer> {
    const share = Math.floor(this.segmentBytes / this.#offsets.length);
    const size = Math.min(Math.max(share, READ_BYTES.least), READ_BYTES.most);
    const end = this.#offsets[segment + 1];
    for (let at = this.#offsets[segment]; at < end; ) {
      const buffer = Buffer.allocUnsafe(Math.min(size, end - at));
      const { bytesRead } = await (this.#file as FileHandle).read(buffer, 0, buffer.length, at);
      at += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }
}
