// What each token adds to decoded text, as bytes: a token may hold only part of a character.
import type { Tokenizer as Backend } from 'tokenizers';

/** Token i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. */
export interface TokenBytes {
  bytes: Uint8Array;
  offsets: Int32Array;
}

type Spelling = (token: string) => Iterable<number>;

export function tokenBytes(backend: Backend, vocabSize: number): TokenBytes {
  const spell = inferSpelling(backend);
  const bytes: number[] = [];
  const offsets = new Int32Array(vocabSize + 1);
  for (let id = 0; id < vocabSize; id++) {
    const token = backend.idToToken(id);
    if (token !== null) for (const byte of spell(token)) bytes.push(byte);
    offsets[id + 1] = bytes.length;
  }
  return { bytes: new Uint8Array(bytes), offsets };
}

/** Asks the decoder how it behaves, which is far cheaper than parsing tokenizer.json again. */
function midTextDecoder(backend: Backend): (token: string) => string {
  const decoder = backend.getDecoder();
  // Decoders drop the space that begins a text, so a token is decoded behind another.
  return (token) => (decoder ? decoder.decode(['a', token]).slice(1) : ` ${token}`);
}

export function isByteLevel(backend: Backend): boolean {
  return midTextDecoder(backend)('Ġ') === ' ';
}

function inferSpelling(backend: Backend): Spelling {
  if (isByteLevel(backend)) return byteLevelSpelling();
  const midText = midTextDecoder(backend);
  const hasByteFallback = midText('<0x41>') === 'A';
  return (token) => {
    const hex = hasByteFallback && /^<0x([0-9A-F]{2})>$/i.exec(token)?.[1];
    return hex ? Buffer.from(hex, 'hex') : Buffer.from(midText(token));
  };
}

/** GPT-2's alphabet: a printable byte stands for itself, and the others count up from U+0100. */
function byteLevelSpelling(): Spelling {
  const byCharacter: number[] = [];
  for (let byte = 0, substitute = 0x100; byte < 256; byte++) {
    const printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    byCharacter[printable ? byte : substitute++] = byte;
  }
  return (token) => {
    const bytes: number[] = [];
    for (let i = 0; i < token.length; i++) bytes.push(byCharacter[token.charCodeAt(i)] ?? -1);
    return bytes.includes(-1) ? Buffer.from(token) : bytes; // an added token is plain text
  };
}
