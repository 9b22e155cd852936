import { join } from 'node:path';
import type { JsEncoding } from 'tokenizers';
import { tokenIds } from '../core/check.js';
import { badOptions, CoppiceError, messageOf } from '../core/errors.js';
import { exists } from '../core/files.js';
import type { Message, TokenIds } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { ChatOptions } from './chat-template.js';
import { FILES } from './files.js';
import { type TokenBytes, tokenBytes } from './token-bytes.js';
import type { TokenizerParts } from './tokenizer-config.js';

export type { ChatOptions };

/** A long text is counted in pieces of this many characters, before it is tokenized whole. */
const PIECE = 16_384;
/** Far more tokens than a cut between two pieces adds: it splits one word or added token. */
const CUT_ALLOWANCE = 32;

const ENCODE_OPTIONS = s.options({ addSpecialTokens: s.optional(s.boolean, true) });
const DECODE_OPTIONS = s.options({ skipSpecialTokens: s.optional(s.boolean, false) });

/** What the views of one tokenizer share. `vocabSize` is the model's, which may be padded beyond the tokenizer's. */
type Shared = TokenizerParts & { vocabSize: number; contextLength: number; longestToken?: number };

export class Tokenizer {
  readonly hasChatTemplate: boolean;
  readonly #shared: Shared;
  readonly #now: Date | undefined;

  /** @internal */
  constructor(shared: Shared, now?: Date) {
    this.#shared = shared;
    this.#now = now;
    this.hasChatTemplate = shared.template !== null;
  }

  /** @internal The same tokenizer, whose template's `strftime_now` formats this time in UTC and not the local clock. */
  at(now: Date): Tokenizer {
    return new Tokenizer(this.#shared, now);
  }

  /** @internal Whether this view renders conversations otherwise than the tokenizer that it was made from. */
  get hasOwnClock(): boolean {
    return this.#now !== undefined && this.#shared.template?.readsClock === true;
  }

  /** @internal The id of `eos_token`, if the model has it. */
  get eosToken(): number | undefined {
    const { backend, specialTokens, vocabSize } = this.#shared;
    const eos = backend.tokenToId(specialTokens.eos_token ?? '') ?? Infinity;
    return eos < vocabSize ? eos : undefined;
  }

  /** @internal What makes ids differ from those of tokenizer.json alone, for the fingerprint. */
  get overrides(): readonly string[] {
    return this.#shared.overrides;
  }

  /** `addSpecialTokens` (default true) adds what the model expects around a text, such as a BOS. */
  async encode(text: string, options: { addSpecialTokens?: boolean } = {}): Promise<number[]> {
    const { addSpecialTokens } = s.parse('options', ENCODE_OPTIONS, options);
    return (await this.#encoding(text, addSpecialTokens)).getIds();
  }

  /** @internal `encode` for what the model will read. A text of more than `unchecked` characters must pass `checkLength`. */
  async encodeInput(
    text: string,
    options: { addSpecialTokens?: boolean } = {},
    unchecked = PIECE,
  ): Promise<number[]> {
    if (text.length > unchecked) await this.checkLength(text);
    return this.encode(text, options);
  }

  /** @internal Adds no special tokens. `ends` has where each id's text ends, counted in code points. */
  async encodeWithEnds(text: string): Promise<{ ids: number[]; ends: number[] }> {
    await this.checkLength(text);
    const encoding = await this.#encoding(text, false);
    return { ids: encoding.getIds(), ends: encoding.getOffsets().map(([, end]) => end) };
  }

  /**
   * @internal Throws CONTEXT_LENGTH for a text far beyond the context, at the cost of one that fits: tokenizing takes
   * over 200 bytes a character. A text that passes may still be too long, which its ids will show.
   */
  async checkLength(text: string): Promise<void> {
    const { contextLength } = this.#shared;
    if (s.parse('text', s.string, text).length <= Math.max(contextLength, PIECE)) return;
    let least = text.length / this.#longestTokenLength();
    for (let start = 0, count = 0; start < text.length && least <= contextLength; start += PIECE) {
      count += (await this.#encoding(text.slice(start, start + PIECE), false)).getLength() - CUT_ALLOWANCE;
      least = Math.max(least, count);
    }
    if (least > contextLength) throw this.#tooLong(`a text of ${text.length} characters`);
  }

  /** Ids in the padding of the vocabulary decode to nothing. */
  async decode(ids: TokenIds, options: { skipSpecialTokens?: boolean } = {}): Promise<string> {
    const { skipSpecialTokens } = s.parse('options', DECODE_OPTIONS, options);
    const { backend, vocabSize } = this.#shared;
    return backend.decode(Array.from(tokenIds('ids', ids, vocabSize)), skipSpecialTokens);
  }

  async chat(messages: readonly Message[], options: ChatOptions = {}): Promise<number[]> {
    // The template writes the BOS itself.
    return this.encode(await this.render(messages, options), { addSpecialTokens: false });
  }

  /** @internal `chat` for what the model will read. */
  async chatInput(messages: readonly Message[], options: ChatOptions = {}): Promise<number[]> {
    return this.encodeInput(await this.renderInput(messages, options), { addSpecialTokens: false });
  }

  /** @internal The text of `chat`. */
  async render(messages: readonly Message[], options: ChatOptions): Promise<string> {
    return this.#template().render(messages, options, this.#now);
  }

  /** @internal The text of `chatInput`. Where transformers would drop a message's text, this keeps it. */
  async renderInput(messages: readonly Message[], options: ChatOptions): Promise<string> {
    this.checkMessages(messages);
    return this.#template().render(messages, options, this.#now, true);
  }

  /** @internal Refuses what cannot fit before it is copied. Templates may trim a user's text, but drop none. */
  checkMessages(messages: readonly Message[]): void {
    if (messages.length > this.#shared.contextLength)
      throw this.#tooLong(`a conversation of ${messages.length} messages`);
    for (const message of messages) {
      const { length } =
        message?.role === 'user' && typeof message.content === 'string' ? message.content.trim() : '';
      if (length > PIECE && length / this.#longestTokenLength() > this.#shared.contextLength)
        throw this.#tooLong(`a message of ${length} characters`);
    }
  }

  /** @internal Encodes text that follows other tokens. Alone, SentencePiece would put a space before it. */
  async encodeAppended(text: string): Promise<number[]> {
    const encode = (piece: string) => this.encode(piece, { addSpecialTokens: false });
    for (const anchor of ['\n', '0']) {
      const [head, whole] = await Promise.all([encode(anchor), encode(anchor + text)]);
      if (head.every((id, i) => id === whole[i])) return whole.slice(head.length);
    }
    return encode(text);
  }

  /** @internal What each id adds in the middle of decoded text, special tokens spelled out. */
  tokenBytes(): TokenBytes {
    return tokenBytes(this.#shared.backend, this.#shared.vocabSize);
  }

  /** @internal The ids that `skipSpecialTokens` leaves out. */
  async specialIds(): Promise<Set<number>> {
    const { backend, vocabSize } = this.#shared;
    const all = Array.from({ length: vocabSize }, (_, id) => [id]);
    const skipped = await backend.decodeBatch(all, true);
    const silent = all.filter((_, id) => skipped[id] === '');
    const spelled = await backend.decodeBatch(silent, false);
    return new Set(silent.filter((_, i) => spelled[i] !== '').flat());
  }

  /** @internal The special tokens and the chat template, under their names in the tokenizer's config. */
  describe(): Record<string, string | undefined> {
    return { ...this.#shared.specialTokens, chat_template: this.#shared.template?.source };
  }

  #template() {
    if (this.#shared.template) return this.#shared.template;
    throw noChatTemplate();
  }

  #encoding(text: string, addSpecialTokens: boolean): Promise<JsEncoding> {
    const checked = s.parse('text', s.string, text);
    return this.#shared.backend.encode(checked, null, { addSpecialTokens }).catch((cause) => {
      throw badOptions(`text: ${FILES.tokenizer} cannot encode it: ${messageOf(cause)}`, { cause });
    });
  }

  /** A token is spelled with at least as many characters as it stands for. */
  #longestTokenLength(): number {
    const { backend, longestToken } = this.#shared;
    if (longestToken) return longestToken;
    let longest = 1;
    for (let id = backend.getVocabSize(true); id-- > 0; )
      longest = Math.max(longest, backend.idToToken(id)?.length ?? 0);
    this.#shared.longestToken = longest;
    return longest;
  }

  #tooLong(what: string): CoppiceError {
    const message = `${what} has more tokens than the model's context length (${this.#shared.contextLength})`;
    return new CoppiceError('CONTEXT_LENGTH', message);
  }
}

export function noChatTemplate(): CoppiceError {
  return badOptions('messages: this model has no chat template; pass text or ids');
}

/** Null when the folder has no tokenizer.json. */
export async function loadTokenizer(
  folder: string,
  vocabSize: number,
  contextLength = Infinity,
): Promise<Tokenizer | null> {
  if (!(await exists(join(folder, FILES.tokenizer)))) return null;
  const { readTokenizer } = await import('./tokenizer-config.js');
  return new Tokenizer({ ...(await readTokenizer(folder)), vocabSize, contextLength });
}
