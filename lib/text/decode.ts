// From a file's bytes, compressed or not, to its text.

import { pipeline } from 'node:stream';
import { messageOf } from '../core/errors.js';
import { hasCode } from '../core/files.js';
import { type InputFile, readChunks, unreadable } from './file.js';

type Chunks = AsyncIterable<Buffer>;

const GZIP = /^1f8b/;
const ZSTD = /^(28b52ffd|5.2a4d18)/; // pzstd starts with a frame to skip
const MAX_BLANK_BYTES = 2 ** 26;
const TOO_BLANK = `it holds more than ${MAX_BLANK_BYTES} bytes of white space in one stretch`;
const SPACE = 0x20;

const BYTE_ORDER_MARKS: Record<string, string> = { efbb: 'utf-8', fffe: 'utf-16le', feff: 'utf-16be' };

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
  return BYTE_ORDER_MARKS[head.toString('hex', 0, 2)] ?? named;
}

/** Invalid bytes end the reading, since a replacement character would change a prompt without a word. */
export async function* decodeText(name: string, chunks: Chunks, encoding?: string): AsyncGenerator<string> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let [firstLine, lastLine] = [1, 1];
  try {
    for await (const chunk of chunks) {
      [firstLine, lastLine] = [lastLine, lastLine + countLineFeeds(chunk)];
      decoder ??= new TextDecoder(markedEncoding(chunk, encoding), { fatal: true });
      yield decoder.decode(chunk, { stream: true });
    }
    decoder?.decode();
  } catch (error) {
    if (!hasCode(error, 'ERR_ENCODING_INVALID_ENCODED_DATA')) throw error;
    const problem = `the text within lines ${firstLine} to ${lastLine} is not valid ${decoder?.encoding.toUpperCase()}`;
    throw unreadable(
      name,
      `${problem}; save it as UTF-8, or name its encoding, such as \`encoding: windows-1252\``,
    );
  }
}

function countLineFeeds(chunk: Buffer): number {
  let count = 0;
  for (let at = chunk.indexOf(10); at >= 0; at = chunk.indexOf(10, at + 1)) count++;
  return count;
}

export function readText(file: InputFile, encoding?: string): AsyncGenerator<string> {
  return decodeText(file.name, limitBlanks(file), encoding);
}

export async function readWholeText(path: string, encoding?: string): Promise<string> {
  let whole = '';
  for await (const text of readText({ name: path }, encoding)) whole += text;
  if (/^.?\0/s.test(whole))
    throw unreadable(path, 'it holds binary data, or UTF-16 without a byte-order mark; save it as UTF-8');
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
