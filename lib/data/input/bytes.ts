// A text file as a stream of UTF-8, however it was compressed and encoded.
import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { CoppiceError, messageOf } from '../../errors.js';

type Chunks = AsyncIterable<Buffer>;

/** Leading bytes, in hex, of files that people pass by mistake. */
const OTHER_FORMATS: readonly [signature: RegExp, description: string][] = [
  [/^50415231/, 'a Parquet file'],
  [/^504b0304/, 'a zip archive or a spreadsheet'],
  [/^28b52ffd/, 'compressed with zstd'],
  [/^fd377a58/, 'compressed with xz'],
  [/^425a683/, 'compressed with bzip2'],
  [/^(fffe0000|0000feff)/, 'encoded as UTF-32'],
];

/** The content decides, never the file's name. A byte-order mark may be left in. */
export async function* utf8Chunks(path: string): Chunks {
  const file = createReadStream(path);
  try {
    let { head, chunks } = await peek(file);
    if (head.startsWith('1f8b')) ({ head, chunks } = await peek(gunzip(chunks)));

    const other = OTHER_FORMATS.find(([signature]) => signature.test(head));
    if (other) throw new Error(`it is ${other[1]}; expected UTF-8 or UTF-16 text, plain or gzip`);

    // Without a mark, UTF-16 shows in the zero half of its first character.
    if (/^(fffe|..00)/.test(head)) yield* transcode(chunks, 'utf-16le');
    else if (/^(feff|00)/.test(head)) yield* transcode(chunks, 'utf-16be');
    else yield* chunks;
  } catch (cause) {
    throw new CoppiceError('INVALID_INPUT', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  } finally {
    file.destroy();
  }
}

/** The first four bytes in hex, and the whole stream, those included. */
async function peek(source: Chunks): Promise<{ head: string; chunks: Chunks }> {
  const iterator = source[Symbol.asyncIterator]();
  const first = await iterator.next();
  async function* chunks(): Chunks {
    if (first.done) return;
    yield first.value;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  return { head: first.done ? '' : first.value.toString('hex', 0, 4), chunks: chunks() };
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
