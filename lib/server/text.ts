// From a sample's tokens to its text. Streamed or not, all text passes through here, so the two agree.
import { isUtf8 } from 'node:buffer';
import { StringDecoder } from 'node:string_decoder';
import type { FinishReason } from '../core/policy.js';
import type { TokenBytes } from '../model/token-bytes.js';
import type { Tokenizer } from '../model/tokenizer.js';

/** Single tokens as text, without waiting for the tokenizer. */
export class Vocabulary {
  private constructor(
    private readonly table: TokenBytes | undefined,
    readonly specialIds: ReadonlySet<number>,
  ) {}

  /** Without a tokenizer, no token has any text. */
  static async of(tokenizer: Tokenizer | undefined): Promise<Vocabulary> {
    return new Vocabulary(tokenizer?.tokenBytes(), (await tokenizer?.specialIds()) ?? new Set());
  }

  bytes(id: number): Buffer {
    if (!this.table) return Buffer.alloc(0);
    const { bytes, offsets } = this.table;
    return Buffer.from(bytes.buffer, bytes.byteOffset + offsets[id], offsets[id + 1] - offsets[id]);
  }

  /** Some replies key tokens by this, so those without whole text must not all be spelt alike. */
  spell(id: number, asId = false): string {
    const bytes = asId ? undefined : this.bytes(id);
    if (!bytes?.length) return `token_id:${id}`;
    return isUtf8(bytes) ? bytes.toString() : `bytes:${bytes.toString('hex').replace(/../g, '\\x$&')}`;
  }
}

export interface TextOptions {
  stop: readonly string[];
  /** The EOS ids included, unless they are ignored. */
  stopTokens: ReadonlySet<number>;
  includesStop: boolean;
  skipsSpecialTokens: boolean;
}

export interface NewText {
  text: string;
  /** Where each token starts in the sample's whole text, in code points. */
  offsets: number[];
  /** The string or token that ended the sample. */
  matched: string | number | null;
}

export function codePoints(text: string): number {
  return text.length - (text.match(/[\ud800-\udbff][\udc00-\udfff]/g)?.length ?? 0);
}

/** Holds back what may become a stop string, and the first bytes of a character. Stops match bytes, as in the engine. */
export class TextStream {
  readonly #stops: Buffer[];
  readonly #decoder = new StringDecoder();
  /** Runs ahead of `#decoder`, over the held bytes too. */
  readonly #counter = new StringDecoder();
  #offset = 0;
  #held: number[] = [];
  /** For each held byte. A skipped token is not shown, but may still be part of a stop. */
  #isShown: boolean[] = [];

  constructor(
    private readonly vocabulary: Vocabulary,
    private readonly options: TextOptions,
  ) {
    this.#stops = options.stop.map((stop) => Buffer.from(stop));
  }

  push(tokens: ArrayLike<number>, finishReason: FinishReason | null): NewText {
    const offsets: number[] = [];
    let lastStart = this.#held.length;
    for (let i = 0; i < tokens.length; i++) {
      lastStart = this.#held.length;
      offsets.push(this.#offset);
      this.#hold(tokens[i]);
    }
    if (finishReason === null) return { text: this.#release(this.#safeLength()), offsets, matched: null };
    const { length, matched } =
      finishReason === 'stop'
        ? this.#findStop(tokens[tokens.length - 1], lastStart)
        : { length: this.#held.length, matched: null };
    return { text: this.#release(length) + this.#decoder.end(), offsets, matched };
  }

  #hold(token: number): void {
    const bytes = this.vocabulary.bytes(token);
    const isShown = !(this.options.skipsSpecialTokens && this.vocabulary.specialIds.has(token));
    for (const byte of bytes) {
      this.#held.push(byte);
      this.#isShown.push(isShown);
    }
    if (isShown) this.#offset += codePoints(this.#counter.write(bytes));
  }

  #release(length: number): string {
    const isShown = this.#isShown.splice(0, length);
    return this.#decoder.write(Buffer.from(this.#held.splice(0, length).filter((_, i) => isShown[i])));
  }

  /** Up to the first byte from which a stop may yet be completed. */
  #safeLength(): number {
    const held = this.#held;
    const opens = (stop: Buffer, start: number) =>
      held.length - start < stop.length && held.slice(start).every((byte, i) => byte === stop[i]);
    const start = held.findIndex((_, at) => this.#stops.some((stop) => opens(stop, at)));
    return start < 0 ? held.length : start;
  }

  /** Only a string that ends in the last token counts: `min_tokens` may have let earlier ones pass. */
  #findStop(lastToken: number, lastStart: number): Pick<NewText, 'matched'> & { length: number } {
    const { stop, stopTokens, includesStop } = this.options;
    const held = Buffer.from(this.#held);
    if (stopTokens.has(lastToken))
      return { length: includesStop ? held.length : lastStart, matched: lastToken };
    const [first] = this.#stops
      .map((bytes, i) => ({ i, start: held.indexOf(bytes, Math.max(0, lastStart - bytes.length + 1)) }))
      .filter(({ start }) => start >= 0)
      .sort((a, b) => a.start - b.start);
    if (!first) return { length: held.length, matched: null };
    return { length: first.start + (includesStop ? this.#stops[first.i].length : 0), matched: stop[first.i] };
  }
}
