// JSON.parse cannot be interrupted, and needs thirty times the bytes of `[{},{},...]`. So a body is measured as it arrives.
import { CoppiceError } from '../core/errors.js';
import { DEFAULT_BODY_SIZE } from './options.js';

/**
 * At the default `maxBodySize`. They grow with it. Parts are strings, lists and objects. A unit is the value of one
 * field, or a text or list directly inside that: so one prompt, one conversation, or the tools.
 */
const LIMITS = { items: 2 ** 23, parts: 2 ** 20, text: 2 ** 26, unitBytes: 2 ** 23, unitParts: 2 ** 18 };
const MAX_DEPTH = 128;
const MAX_FIELDS = 256;
/** The head of a body ends after so many items. */
const HEAD_ITEMS = 4096;
/** What a token id may take without counting as text. */
const ITEM_BYTES = 8;

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

export class JsonMeter {
  /** The first `length` bytes and then `ending` are the body cut between two items of an outermost list. */
  head: { length: number; ending: string } | undefined;
  readonly #scale: number;
  #bytes = 0;
  #fields = 1;
  #items = 0;
  /** Brackets count inside strings too, since a tool call's arguments are JSON in a string. */
  #parts = 0;
  /** The totals where the latest unit began, and the most that any unit has held. */
  readonly #unitStart = { bytes: 0, parts: 0 };
  readonly #largest = { bytes: 0, parts: 0 };
  #place: 'outside' | 'string' | 'escape' = 'outside';
  readonly #open: number[] = [];

  constructor(maxBodySize: number) {
    this.#scale = Math.max(maxBodySize / DEFAULT_BODY_SIZE, 1);
  }

  /** Returns the limit that the body has passed, if it has. */
  add(chunk: Uint8Array): CoppiceError | undefined {
    this.#scan(chunk);
    this.#measureUnit(this.#bytes);
    if (this.#open.length > MAX_DEPTH || this.#fields > MAX_FIELDS) {
      const expected = `at most ${MAX_FIELDS} fields, nested at most ${MAX_DEPTH} deep`;
      return new CoppiceError('LIMIT_EXCEEDED', `body: expected ${expected}`);
    }
    const measures = [
      [this.#largest.bytes, LIMITS.unitBytes, 'bytes in one prompt or option'],
      [this.#largest.parts, LIMITS.unitParts, 'strings, lists and objects in one prompt or option'],
      [this.#items, LIMITS.items, 'items'],
      [this.#parts, LIMITS.parts, 'strings, lists and objects'],
      [this.#bytes - ITEM_BYTES * this.#items, LIMITS.text, 'bytes of text'],
    ] as const;
    const passed = measures.find(([count, limit]) => count > limit * this.#scale);
    if (!passed) return undefined;
    return new CoppiceError(
      passed === measures[0] ? 'CONTEXT_LENGTH' : 'LIMIT_EXCEEDED',
      `the body has more than ${Math.floor(passed[1] * this.#scale)} ${passed[2]}; ` +
        'keep each prompt within the context length and send fewer at once, or raise `maxBodySize`',
    );
  }

  #scan(chunk: Uint8Array): void {
    const open = this.#open;
    for (let i = 0; i < chunk.length && open.length <= MAX_DEPTH; i++) {
      const byte = chunk[i];
      const opens = byte === OPEN_LIST || byte === OPEN_OBJECT;
      if (this.#place === 'string') {
        if (byte === QUOTE) this.#place = 'outside';
        else if (byte === BACKSLASH) this.#place = 'escape';
        else if (opens) this.#parts++;
      } else if (this.#place === 'escape') {
        this.#place = 'string';
      } else if (byte === COMMA) {
        if (open.length === 1) this.#fields++;
        if (++this.#items > HEAD_ITEMS && !this.head) this.#cutAt(this.#bytes + i);
      } else if (opens || byte === QUOTE) {
        const isInField = open.length === 2 && open[1] === OPEN_LIST && byte !== OPEN_OBJECT;
        if (open.length === 1 || isInField) this.#startUnit(this.#bytes + i);
        this.#parts++;
        if (opens) open.push(byte);
        else this.#place = 'string';
      } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
        open.pop();
      }
    }
    this.#bytes += chunk.length;
  }

  #startUnit(at: number): void {
    this.#measureUnit(at);
    this.#unitStart.bytes = at;
    this.#unitStart.parts = this.#parts;
  }

  #measureUnit(end: number): void {
    this.#largest.bytes = Math.max(this.#largest.bytes, end - this.#unitStart.bytes);
    this.#largest.parts = Math.max(this.#largest.parts, this.#parts - this.#unitStart.parts);
  }

  #cutAt(length: number): void {
    const objects = this.#open.indexOf(OPEN_LIST);
    if (objects >= 0 && objects === this.#open.length - 1)
      this.head = { length, ending: `]${'}'.repeat(objects)}` };
  }
}
