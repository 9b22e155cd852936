import { isUtf8 } from 'node:buffer';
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
