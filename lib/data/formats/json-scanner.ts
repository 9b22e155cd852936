// Finds where JSON values start and end in a stream, so that JSON.parse can take them one at a time. The streaming
// parsers on npm refuse Python's NaN, know no line numbers, and cannot go on after a bad row.
import { type CoppiceError, describe } from '../../core/errors.js';
import { exceeds, skip } from '../../text/lines.js';
import { badInput } from '../../text/record.js';

const [LF, CR, QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] =
  Buffer.from('\n\r"\\[]{}');
/** Files that were joined have byte-order marks in the middle. */
const SPACES = ' \n\r\t\ufeff';
const STRING_TEXT = /[^"\\\n]*/y;
const MAX_KEY_BYTES = 2 ** 16;

/** How far into a value the scanner is. `where` is the value's start. */
type Progress = { where: string; depth: number; inString?: boolean; isEscaped?: boolean };

export class JsonScanner {
  #text = '';
  #at = 0;
  #line = 1;
  #afterCr = false;
  /** Inside a value that was too long. Its rest is passed over only if the caller goes on. */
  #unfinished: Progress | undefined;

  constructor(
    private readonly name: string,
    private readonly texts: AsyncIterator<string> | Iterator<string>,
  ) {}

  get where(): string {
    return `${this.name}, line ${this.#line}`;
  }

  /** The next character that is not white space, without taking it. Empty at the end. */
  async peek(): Promise<string> {
    while (this.#unfinished) await this.#scan(this.#unfinished, MAX_KEY_BYTES);
    do {
      for (; this.#at < this.#text.length; this.#at++) {
        this.#countLine(this.#text.charCodeAt(this.#at));
        if (!SPACES.includes(this.#text[this.#at])) return this.#text[this.#at];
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

  /** Takes one value. One beyond `maxBytes` comes as null, before its end is read. */
  async value(maxBytes: number): Promise<string | null> {
    if (/^[,:\]}/#]?$/.test(await this.peek())) throw this.unexpected('a value');
    return this.#scan({ where: this.where, depth: 0 }, maxBytes);
  }

  /** Likewise, takes the rest of the list or object that is open. */
  async rest(maxBytes: number): Promise<string | null> {
    await this.peek();
    return this.#scan({ where: this.where, depth: 1 }, maxBytes);
  }

  /** Stops before each value of the list or object that comes next, with its key. The caller takes the value. */
  async *entries(): AsyncGenerator<string> {
    const closer = (await this.peek()) === '{' ? '}' : ']';
    this.#at++;
    while (!(await this.take(closer))) {
      yield closer === '}' ? await this.#key() : '';
      if (!(await this.take(',')) && (await this.peek()) !== closer)
        throw this.unexpected(`',' or '${closer}'`);
    }
  }

  unexpected(expected: string): CoppiceError {
    const [rest] = this.#text.slice(this.#at, this.#at + 40).split(/[\r\n]/);
    const hint = /^(\/[/*]|#)/.test(rest) ? '; JSON has no comments' : '';
    return this.#broken(`expected ${expected}, got ${rest ? describe(rest) : 'the end of the file'}${hint}`);
  }

  async #key(): Promise<string> {
    if ((await this.peek()) !== '"') throw this.unexpected('a key in double quotes');
    const text = await this.value(MAX_KEY_BYTES);
    if (text === null) throw this.#broken(`a key is longer than ${MAX_KEY_BYTES} bytes`);
    if (!(await this.take(':'))) throw this.unexpected("':'");
    await this.peek();
    try {
      return JSON.parse(text);
    } catch {
      throw this.#broken('a key is malformed');
    }
  }

  async #scan(progress: Progress, maxBytes: number): Promise<string | null> {
    this.#unfinished = undefined;
    let text = '';
    for (;;) {
      const start = this.#at;
      const isWhole = this.#advance(progress);
      text += this.#text.slice(start, this.#at);
      if (isWhole) break;
      if (text.length > maxBytes) {
        this.#unfinished = progress;
        return null;
      }
      if (await this.#refill()) continue;
      if (progress.depth === 0 && !progress.inString) break;
      throw this.#broken('the file ends inside the value that starts here', progress.where);
    }
    return exceeds(text, maxBytes) ? null : text;
  }

  /** True if the value ends in the text at hand. */
  #advance(progress: Progress): boolean {
    const text = this.#text;
    let { depth, inString = false, isEscaped = false } = progress;
    let isWhole = false;
    let at = this.#at;
    for (; at < text.length && !isWhole; at++) {
      const code = text.charCodeAt(at);
      if (inString) {
        if (isEscaped) isEscaped = false;
        else if (code === BACKSLASH) isEscaped = true;
        else if (code === LF) throw this.#broken('a string is not closed on its line');
        else if (code === QUOTE) {
          inString = false;
          isWhole = depth === 0;
        } else at = skip(STRING_TEXT, text, at) - 1;
      } else if (code === QUOTE) inString = true;
      else if (code === OPEN_LIST || code === OPEN_OBJECT) depth++;
      else if (depth === 0) {
        isWhole = `${SPACES},:]}`.includes(text[at]); // a number or a word ends before these
        if (isWhole) break;
      } else if (code === CLOSE_LIST || code === CLOSE_OBJECT) isWhole = --depth === 0;
      else this.#countLine(code);
    }
    this.#at = at;
    Object.assign(progress, { depth, inString, isEscaped });
    return isWhole;
  }

  #countLine(code: number): void {
    if (code === CR || (code === LF && !this.#afterCr)) this.#line++;
    this.#afterCr = code === CR;
  }

  async #refill(): Promise<boolean> {
    const { done, value } = await this.texts.next();
    [this.#text, this.#at] = [done ? '' : value, 0];
    return !done;
  }

  #broken(problem: string, where = this.where): CoppiceError {
    return badInput(`${where}: not valid JSON: ${problem}`);
  }
}
