// A file as a stream of bytes or of UTF-8, however it was compressed and encoded.
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { messageOf } from '../errors.js';
import { chunksOf, type InputFile, unreadable } from './file.js';

type Chunks = AsyncIterable<Buffer>;

export const PARQUET_SIGNATURE = /^50415231/;
export const NOT_UTF8 =
  'the text is not valid UTF-8; save the file as UTF-8, or name its encoding, such as --encoding windows-1252';

/** Leading bytes, in hex, of files that people pass by mistake. */
const OTHER_FORMATS: readonly [signature: RegExp, description: string][] = [
  [PARQUET_SIGNATURE, 'a Parquet file, where text was expected'],
  [
    /^504b0304/,
    'a spreadsheet (.xlsx, .ods) or a zip archive; save the sheet as "CSV UTF-8", or unpack the archive',
  ],
  [/^d0cf11e0/, 'a spreadsheet (.xls); save the sheet as "CSV UTF-8"'],
  [/^(4152524f5731|ffffffff)/, 'an Arrow file; write it as Parquet, with to_parquet()'],
  [/^28b52ffd/, 'compressed with zstd; pipe it in with zstdcat FILE | coppice ... --data -'],
  [/^fd377a58/, 'compressed with xz; pipe it in with xzcat FILE | coppice ... --data -'],
  [/^425a683/, 'compressed with bzip2; pipe it in with bzcat FILE | coppice ... --data -'],
  [/^(fffe0000|0000feff)/, 'encoded as UTF-32; save it as UTF-8'],
];

/**
 * The content decides, never the file's name. `encoding` is for text without a byte-order mark. A mark may be
 * left in.
 */
export async function* utf8Chunks(source: string | InputFile, encoding = 'utf-8'): Chunks {
  const file = typeof source === 'string' ? { name: source } : source;
  const bytes = chunksOf(file);
  try {
    const { head, chunks } = await unpack(bytes);
    const other = OTHER_FORMATS.find(([signature]) => signature.test(head));
    if (other) throw new Error(`it is ${other[1]}`);

    // Without a mark, UTF-16 shows in the zero half of its first character.
    if (/^(fffe|..00)/.test(head)) yield* transcode(chunks, 'utf-16le');
    else if (/^(feff|00)/.test(head)) yield* transcode(chunks, 'utf-16be');
    else yield* encoding === 'utf-8' || head.startsWith('efbbbf') ? chunks : transcode(chunks, encoding);
  } catch (cause) {
    throw unreadable(file.name, cause);
  } finally {
    await bytes.return(undefined);
  }
}

/** The bytes without their gzip, if any, and the first few of them in hex. */
export async function unpack(bytes: Chunks): Promise<{ head: string; chunks: Chunks; wasPacked: boolean }> {
  const outer = await peek(bytes);
  const wasPacked = outer.head.startsWith('1f8b');
  return { ...(wasPacked ? await peek(gunzip(outer.chunks)) : outer), wasPacked };
}

async function peek(source: Chunks): Promise<{ head: string; chunks: Chunks }> {
  const iterator = source[Symbol.asyncIterator]();
  const first = await iterator.next();
  async function* chunks(): Chunks {
    if (first.done) return;
    yield first.value;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  return { head: first.done ? '' : first.value.toString('hex', 0, 8), chunks: chunks() };
}

async function* gunzip(chunks: Chunks): Chunks {
  try {
    // An error destroys the stream that we read, so the callback has nothing left to report.
    yield* pipeline(chunks, createGunzip(), () => {});
  } catch (cause) {
    throw new Error(`its gzip data is damaged (${messageOf(cause)})`, { cause });
  }
}

async function* transcode(chunks: Chunks, encoding: string): Chunks {
  const decoder = new TextDecoder(encoding, { fatal: true });
  for await (const chunk of chunks) yield Buffer.from(decoder.decode(chunk, { stream: true }));
  yield Buffer.from(decoder.decode());
}
