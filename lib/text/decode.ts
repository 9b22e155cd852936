// From a file's bytes, compressed or not, to its text.
import { pipeline } from 'node:stream';
import { CoppiceError, messageOf } from '../core/errors.js';
import { type InputFile, readChunks, unreadable } from './file.js';

type Chunks = AsyncIterable<Uint8Array>;

const GZIP = /^1f8b/;
const ZSTD = /^(28b52ffd|5.2a4d18)/; // pzstd starts with a frame to skip
const MAX_BLANK_BYTES = 2 ** 26;
const [LF, CR, SPACE] = Buffer.from('\n\r ');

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

/** A byte-order mark overrules `encoding`, and is dropped. Invalid bytes are thrown after the text before them. */
export async function* decodeText(name: string, chunks: Chunks, encoding = 'utf-8'): AsyncGenerator<string> {
  const { getBOMEncoding, TextDecoder } = await import('@exodus/bytes/encoding.js');
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let [text, line] = ['', 1];
  try {
    for await (const chunk of chunks) {
      decoder ??= new TextDecoder(getBOMEncoding(chunk) ?? encoding, { fatal: true });
      // The decoder does not say where it fails, so it is fed a line at a time.
      const lineEnd = chunk.includes(LF) ? LF : CR;
      for (let start = 0, end = 0; start < chunk.length; start = end) {
        end = chunk.indexOf(lineEnd, start) + 1 || chunk.length;
        text += decoder.decode(chunk.subarray(start, end), { stream: true });
        if (chunk[end - 1] === lineEnd) line++;
      }
      yield text;
      text = '';
    }
    yield decoder?.decode() ?? '';
  } catch (error) {
    if (!(error instanceof TypeError && decoder)) throw error;
    yield text;
    const problem = `the text is not valid ${decoder.encoding.toUpperCase()}`;
    const fix = 'save the file as UTF-8, or name its encoding, such as `encoding: windows-1252`';
    throw new CoppiceError('INVALID_INPUT', `${name}, line ${line}: ${problem}; ${fix}`);
  }
}

export function readText(file: InputFile, encoding?: string): AsyncGenerator<string> {
  return decodeText(file.name, limitBlanks(file), encoding);
}

export async function readWholeText(path: string, encoding?: string): Promise<string> {
  let whole = '';
  for await (const text of readText({ name: path }, encoding)) whole += text;
  if (!/^.?\0/s.test(whole)) return whole;
  throw unreadable(path, 'it holds binary data, or UTF-16 without a byte-order mark; save it as UTF-8');
}

/** Blank chunks are held back until text follows, since millions of empty lines would take minutes to parse. */
async function* limitBlanks(file: InputFile): Chunks {
  const held: Buffer[] = [];
  let size = 0;
  for await (const chunk of unpack(file)) {
    held.push(chunk);
    size = chunk.every((byte) => byte <= SPACE) ? size + chunk.length : 0;
    if (size > MAX_BLANK_BYTES)
      throw unreadable(
        file.name,
        `it holds more than ${MAX_BLANK_BYTES} bytes of white space in one stretch`,
      );
    if (size === 0) yield* held.splice(0);
  }
  yield* held;
}
