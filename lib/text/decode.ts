// From a file's bytes, compressed or not, to its text.
/// <reference lib="es2024.string" />
import { pipeline } from 'node:stream';
import { messageOf } from '../core/errors.js';
import { type InputFile, readChunks, unreadable } from './file.js';

type Chunks = AsyncIterable<Buffer>;

const GZIP = /^1f8b/;
const ZSTD = /^(28b52ffd|5.2a4d18)/; // pzstd starts with a frame to skip
const MAX_BLANK_BYTES = 2 ** 26;
const TOO_BLANK = `it holds more than ${MAX_BLANK_BYTES} bytes of white space in one stretch`;
const SPACE = 0x20;

/** How each encoding of all of Unicode writes a byte-order mark, and U+FFFD, in hex. */
const UNICODE = [
  { name: 'utf-8', mark: 'efbbbf', replacement: 'efbfbd' },
  { name: 'utf-16le', mark: 'fffe', replacement: 'fdff' },
  { name: 'utf-16be', mark: 'feff', replacement: 'fffd' },
  { name: 'gb18030', replacement: '8431a437' },
];

/** Stands for invalid bytes: a lone surrogate, which no valid text holds. */
const INVALID = '\udfff';
export const INVALID_TEXT =
  'the text is not valid in its encoding, which is UTF-8 by default; ' +
  'save the file as UTF-8, or name its encoding, such as `encoding: windows-1252`';

export function isCompressed(head: Buffer): boolean {
  return [GZIP, ZSTD].some((signature) => signature.test(head.toString('hex', 0, 4)));
}

/** The bytes of a file without their gzip or zstd, if any. */
export async function* unpack(file: InputFile): AsyncGenerator<Buffer> {
  const rest = readChunks(file);
  try {
    const { done, value: head } = await rest.next();
    if (done) return;
    const chunks = (async function* () {
      yield head;
      yield* rest;
    })();
    if (!isCompressed(head)) yield* chunks;
    else if (GZIP.test(head.toString('hex', 0, 2))) yield* gunzip(chunks);
    else yield* (await import('./zstd.js')).unzstd(chunks);
  } catch (cause) {
    throw unreadable(file.name, cause);
  } finally {
    await rest.return(undefined);
  }
}

async function* gunzip(chunks: Chunks): AsyncGenerator<Buffer> {
  const { createGunzip } = await import('node:zlib');
  try {
    // An error destroys the stream that we read, so the callback has nothing left to report.
    yield* pipeline(chunks, createGunzip({ chunkSize: 2 ** 16 }), () => {});
  } catch (cause) {
    throw new Error(`its gzip data is damaged (${messageOf(cause)})`, { cause });
  }
}

/** A byte-order mark overrules the encoding that is `named`. */
export function markedEncoding(head: Buffer, named = 'utf-8'): string {
  return UNICODE.find(({ mark }) => mark && head.toString('hex', 0, 4).startsWith(mark))?.name ?? named;
}

/** Whether this part of what `decodeText` gave had invalid bytes. */
export function isInvalid(text: string): boolean {
  return text.includes(INVALID) && !text.isWellFormed();
}

/** Goes on after invalid bytes, so that only their own row is lost. The caller asks `isInvalid` of all that it takes. */
export async function* decodeText(chunks: Chunks, encoding?: string): AsyncGenerator<string> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let bytes: Buffer = Buffer.alloc(0);
  for await (const chunk of chunks) {
    const name = decoder?.encoding ?? markedEncoding(chunk, encoding);
    decoder ??= new TextDecoder(name);
    // The decoder gives U+FFFD for invalid bytes. One that the file itself holds ends a piece, and is kept.
    const own = Buffer.from(UNICODE.find((each) => each.name === name)?.replacement ?? '', 'hex');
    const tail = bytes.subarray(-3); // it may start in the chunk before
    bytes = own.some((byte) => byte === tail.at(-1)) ? Buffer.concat([tail, chunk]) : chunk;
    let text = '';
    for (let start = bytes.length - chunk.length, end = 0; start < bytes.length; start = end) {
      const at = own.length > 0 ? bytes.indexOf(own, Math.max(0, start - own.length + 1)) : -1;
      end = at < 0 ? bytes.length : at + own.length;
      const piece = decoder.decode(bytes.subarray(start, end), { stream: true });
      text += piece.replace(at < 0 ? /\ufffd/g : /\ufffd(?!$)/g, INVALID);
    }
    yield text;
  }
  if (decoder?.decode()) yield INVALID; // the last character is cut short
}

/** As `decodeText` gives it. */
export function readText(file: InputFile, encoding?: string): AsyncGenerator<string> {
  return decodeText(limitBlanks(file), encoding);
}

export async function readWholeText(path: string, encoding?: string): Promise<string> {
  let whole = '';
  for await (const text of readText({ name: path }, encoding)) whole += text;
  if (/^.?\0/s.test(whole))
    throw unreadable(path, 'it holds binary data, or UTF-16 without a byte-order mark; save it as UTF-8');
  if (isInvalid(whole)) throw unreadable(path, INVALID_TEXT);
  return whole;
}

/** Blank chunks are held back until text follows, since millions of empty lines would take minutes to parse. */
async function* limitBlanks(file: InputFile): Chunks {
  const held: Buffer[] = [];
  let size = 0;
  for await (const chunk of unpack(file)) {
    held.push(chunk);
    size = isBlank(chunk) ? size + chunk.length : 0;
    if (size > MAX_BLANK_BYTES) throw unreadable(file.name, TOO_BLANK);
    if (size === 0) yield* held.splice(0);
  }
  yield* held;
}

/** A callback for each byte would take seconds to reach the limit. */
function isBlank(chunk: Buffer): boolean {
  for (let at = 0; at < chunk.length; at++) if (chunk[at] > SPACE) return false;
  return true;
}
