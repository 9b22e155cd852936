// Finds where JSON values start and end in a stream, so that JSON.parse can take them one at a time.
import { CoppiceError, describe } from '../../core/errors.js';

const [LF, CR, SPACE, TAB, QUOTE, BACKSLASH, COMMA, COLON] = Buffer.from('\n\r \t"\\,:');
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('[]{}');
const BYTE_ORDER_MARK = Buffer.from('\ufeff');
const MOST_KEY_BYTES = 2 ** 16;

/** How far into a value the scanner is. */
interface Place {
  /** Of the value's start. */
  where: string;
  depth: number;
  inString: boolean;
  isEscaped: boolean;
}

export class JsonScanner {
  #line = 1;
  #chunk: Buffer = Buffer.alloc(0);
  #at = 0;
  #afterCr = false;
  /** Inside a value that was too long. Its rest is passed over only if the caller goes on. */
  #unfinished: Place | undefined;
  readonly #chunks: AsyncIterator<Buffer>;

  constructor(
    private readonly name: string,
    chunks: AsyncIterable<Buffer>,
  ) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  get where(): string {
    return `${this.name}, line ${this.#line}`;
  }

  /** The next character that is not white space, without taking it. Empty at the end. */
  async peek(): Promise<string> {
    while (this.#unfinished) await this.#scan(this.#unfinished, MOST_KEY_BYTES);
    do {
      for (; this.#at < this.#chunk.length; this.#at++) {
        const byte = this.#chunk[this.#at];
        this.#countLine(byte);
        if (!isSpace(byte) && !BYTE_ORDER_MARK.includes(byte)) return String.fromCharCode(byte);
      }
    } while (await this.#refill());
    return '';
  }

  /** Takes the next character if it is this one. */
  async take(character: string): Promise<boolean> {
    if ((await this.peek()) !== character) return false;
    this.#at++;
    return true;
  }

  /** Takes one value. One longer than `maxBytes` comes as null, as soon as that is known. */
  async value(maxBytes: number): Promise<Buffer | null> {
    if (/^[,:\]}/#]?$/.test(await this.peek())) throw this.unexpected('a value');
    const pieces: Buffer[] = [];
    if (!(await this.#scan(this.#place(0), maxBytes, pieces))) return null;
    return pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
  }

  /** Passes over the rest of the list or object that is open. False if that is longer than `maxBytes`. */
  async leave(maxBytes: number): Promise<boolean> {
    await this.peek();
    return this.#scan(this.#place(1), maxBytes);
  }

  #place(depth: number): Place {
    return { where: this.where, depth, inString: false, isEscaped: false };
  }

  /** To the end of a value, or about `maxBytes` further. True if it ended within them. */
  async #scan(place: Place, maxBytes: number, pieces?: Buffer[]): Promise<boolean> {
    this.#unfinished = undefined;
    let size = 0;
    do {
      const start = this.#at;
      const isWhole = this.#scanChunk(place);
      size += this.#at - start;
      pieces?.push(this.#chunk.subarray(start, this.#at));
      if (isWhole) return size <= maxBytes;
      if (size > maxBytes) {
        this.#unfinished = place;
        return false;
      }
    } while (await this.#refill());
    if (place.depth > 0 || place.inString)
      throw this.#broken(place.where, 'the file ends inside the value that starts here');
    return true;
  }

  /** True if the value ends in this chunk. */
  #scanChunk(place: Place): boolean {
    const chunk = this.#chunk;
    let { depth, inString, isEscaped } = place;
    let isWhole = false;
    let at = this.#at;
    for (; at < chunk.length && !isWhole; at++) {
      const byte = chunk[at];
      if (inString) {
        if (isEscaped) isEscaped = false;
        else if (byte === BACKSLASH) isEscaped = true;
        else if (byte === QUOTE) {
          inString = false;
          isWhole = depth === 0;
        } else if (byte === LF) throw this.#broken(this.where, 'a string is not closed on its line');
      } else if (byte === QUOTE) inString = true;
      else if (byte === OPEN_LIST || byte === OPEN_OBJECT) depth++;
      else if (depth > 0) {
        if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) isWhole = --depth === 0;
        else this.#countLine(byte);
      } else if (
        isSpace(byte) ||
        byte === COMMA ||
        byte === COLON ||
        byte === CLOSE_LIST ||
        byte === CLOSE_OBJECT
      ) {
        isWhole = true; // a number or a word ends before this byte
        at--;
      }
    }
    this.#at = at;
    place.depth = depth;
    place.inString = inString;
    place.isEscaped = isEscaped;
    return isWhole;
  }

  /** Stops before each value of the list or object that comes next, with its key. The caller takes the value. */
  async *entries(): AsyncGenerator<string> {
    const isObject = (await this.peek()) === '{';
    const closer = isObject ? '}' : ']';
    this.#at++;
    while (!(await this.take(closer))) {
      yield isObject ? await this.#key() : '';
      if (!(await this.take(',')) && (await this.peek()) !== closer)
        throw this.unexpected(`',' or '${closer}'`);
    }
  }

  unexpected(expected: string): CoppiceError {
    const [rest] = this.#chunk.toString('utf8', this.#at, this.#at + 40).split(/[\r\n]/);
    const hint = /^(\/[/*]|#)/.test(rest) ? '; JSON has no comments' : '';
    return this.#broken(
      this.where,
      `expected ${expected}, got ${rest ? describe(rest) : 'the end of the file'}${hint}`,
    );
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }

  async #key(): Promise<string> {
    if ((await this.peek()) !== '"') throw this.unexpected('a key in double quotes');
    const bytes = await this.value(MOST_KEY_BYTES);
    if (!bytes) throw this.#broken(this.where, `a key is longer than ${MOST_KEY_BYTES} bytes`);
    if (!(await this.take(':'))) throw this.unexpected("':'");
    await this.peek();
    try {
      return JSON.parse(bytes.toString());
    } catch {
      throw this.#broken(this.where, 'a key is malformed');
    }
  }

  #countLine(byte: number): void {
    if (byte === CR || (byte === LF && !this.#afterCr)) this.#line++;
    this.#afterCr = byte === CR;
  }

  async #refill(): Promise<boolean> {
    const { done, value } = await this.#chunks.next();
    this.#chunk = done ? Buffer.alloc(0) : value;
    this.#at = 0;
    return !done;
  }

  #broken(where: string, problem: string): CoppiceError {
    return new CoppiceError('INVALID_INPUT', `${where}: not valid JSON: ${problem}`);
  }
}

function isSpace(byte: number): boolean {
  return byte === SPACE || byte === LF || byte === CR || byte === TAB;
}
