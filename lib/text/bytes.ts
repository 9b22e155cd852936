// A file as a stream of bytes or of UTF-8, however it was compressed and encoded.
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { messageOf } from '../core/errors.js';
import { chunksOf, type InputFile, unreadable } from './file.js';
import { otherFormatOf, SIGNATURE_BYTES, SIGNATURES } from './signatures.js';

type Chunks = AsyncIterable<Buffer>;

interface Unpacked {
  /** The first bytes, in hex. */
  head: string;
  chunks: Chunks;
  wasPacked: boolean;
  close(): Promise<void>;
}

const MOST_BLANK_BYTES = 2 ** 26;

export const NOT_UTF8 =
  'the text is not valid UTF-8; save the file as UTF-8, or name its encoding, such as --encoding windows-1252';

/**
 * The content decides, never the file's name. `encoding` is for text without a byte-order mark. A mark may be
 * left in.
 */
export async function* utf8Chunks(source: string | InputFile, encoding = 'utf-8'): Chunks {
  const file = typeof source === 'string' ? { name: source } : source;
  let unpacked: Unpacked | undefined;
  try {
    unpacked = await unpack(file);
    const { head, chunks } = unpacked;
    const other = otherFormatOf(head);
    if (other) throw new Error(`it is ${other}`);

    // Without a mark, UTF-16 shows in the zero half of its first character.
    const marked = /^(fffe|..00)/.test(head) ? 'utf-16le' : /^(feff|00)/.test(head) ? 'utf-16be' : undefined;
    const actual = marked ?? (head.startsWith('efbbbf') ? 'utf-8' : encoding);
    yield* withoutEndlessGap(actual === 'utf-8' ? chunks : transcode(chunks, actual));
  } catch (cause) {
    throw unreadable(file.name, cause);
  } finally {
    await unpacked?.close();
  }
}

/** The bytes without their gzip or zstd, if any. */
export async function unpack(file: InputFile): Promise<Unpacked> {
  const stages = [chunksOf(file)];
  const close = async () => {
    for (const stage of stages) await stage.return(undefined);
  };
  try {
    const outer = await peek(stages[0]);
    const isZstd = SIGNATURES.zstd.test(outer.head);
    if (!isZstd && !SIGNATURES.gzip.test(outer.head)) return { ...outer, wasPacked: false, close };
    stages.unshift((isZstd ? (await import('./zstd.js')).unzstd : gunzip)(outer.chunks));
    return { ...(await peek(stages[0])), wasPacked: true, close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function peek(source: AsyncGenerator<Buffer>): Promise<{ head: string; chunks: Chunks }> {
  const first = await source.next();
  async function* chunks(): Chunks {
    if (first.done) return;
    yield first.value;
    yield* source;
  }
  return { head: first.done ? '' : first.value.toString('hex', 0, SIGNATURE_BYTES), chunks: chunks() };
}

async function* gunzip(chunks: Chunks): AsyncGenerator<Buffer> {
  try {
    // An error destroys the stream that we read, so the callback has nothing left to report.
    yield* pipeline(chunks, createGunzip({ chunkSize: 2 ** 16 }), () => {});
  } catch (cause) {
    throw new Error(`its gzip data is damaged (${messageOf(cause)})`, { cause });
  }
}

/** Blank chunks are held back until text follows, since millions of empty lines would take minutes to parse. */
async function* withoutEndlessGap(chunks: Chunks): Chunks {
  const held: Buffer[] = [];
  let size = 0;
  for await (const chunk of chunks) {
    held.push(chunk);
    size = isBlank(chunk) ? size + chunk.length : 0;
    if (size > MOST_BLANK_BYTES)
      throw new Error(`it holds more than ${MOST_BLANK_BYTES} bytes of white space in one stretch`);
    if (size === 0) yield* held.splice(0);
  }
  yield* held;
}

function isBlank(chunk: Buffer): boolean {
  let at = 0;
  while (at < chunk.length && chunk[at] <= 0x20 && chunk[at] > 0) at++;
  return at === chunk.length;
}

async function* transcode(chunks: Chunks, encoding: string): Chunks {
  for await (const text of decoded(chunks, encoding)) yield Buffer.from(text);
}

export async function* decoded(chunks: Chunks, encoding: string): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  for await (const chunk of chunks) yield decoder.decode(chunk, { stream: true });
  yield decoder.decode();
}
