// Arrow's IPC streams, as `datasets` saves them, and its files, which are also called Feather. One message is in
// memory at a time. Flechette's public functions decode a whole file, without a bound on what it unpacks to.
import { decodeBlocks } from '@uwdata/flechette/src/decode/block.js';
import { decodeDictionaryBatch } from '@uwdata/flechette/src/decode/dictionary-batch.js';
import { decodeRecordBatch } from '@uwdata/flechette/src/decode/record-batch.js';
import { decodeSchema } from '@uwdata/flechette/src/decode/schema.js';
import type { DictionaryBatch, RecordBatch, Schema, Version_ } from '@uwdata/flechette/src/index.js';
import { CompressionType, setCompressionCodec } from '@uwdata/flechette/src/index.js';
import { readInt16, readInt32, readInt64, readObject, readUint8 } from '@uwdata/flechette/src/util/read.js';
import lz4 from 'lz4js';
import { sumBy } from '../../core/lists.js';
import { type InputFile, readSeekable, type SeekableFile } from '../../text/file.js';
import type { SourceRecord } from '../../text/record.js';
import { unzstdBlock } from '../../text/zstd.js';
import { ArrowDecoder } from './arrow-values.js';
import { checkBlock, type ReaderOptions } from './reader-options.js';
import { typedRecord } from './typed-values.js';

type Message = Schema | DictionaryBatch | RecordBatch;

const BATCH_BYTES = 2 ** 16;
const MAGIC = Buffer.from('ARROW1');
/** Where a flatbuffer keeps these fields. */
const MESSAGE = { version: 4, type: 6, header: 8, bodyLength: 10 };
const FOOTER = { version: 4, schema: 6, dictionaries: 8, batches: 10 };

/** By the type of a message. */
const DECODERS = [undefined, decodeSchema, decodeDictionaryBatch, decodeRecordBatch];
const LZ4_FLAGS = { blockChecksums: 0x10, contentSize: 0x08 };

export function read(input: InputFile, options: ReaderOptions): AsyncGenerator<SourceRecord[]> {
  return readSeekable(input, 'Arrow', async function* (file) {
    let decoder: ArrowDecoder | undefined;
    let count = 0;
    for await (const message of readMessages(file, options)) {
      if ('fields' in message) decoder = new ArrowDecoder(message, options.maxRowBytes);
      else if (!decoder) throw new Error('it has no schema');
      else if ('id' in message) decoder.addDictionary(message);
      else if (message.length) {
        const columns = decoder.decodeColumns(message);
        for (let at = 0; at < message.length; ) {
          const records: SourceRecord[] = [];
          for (let size = 0; at < message.length && size < BATCH_BYTES; at++) {
            decoder.rowBytes = 0;
            const record = typedRecord(`${file.name}, row ${++count}`, columns, at);
            records.push(record);
            size += 'row' in record ? 1 + decoder.rowBytes : BATCH_BYTES;
          }
          yield records;
        }
      }
    }
  });
}

/** Flechette reads zeros beyond the end, so that one damaged length would have it build billions of entries. */
function flatbuffer(bytes: Uint8Array): ReturnType<typeof readObject> {
  const get = (_: unknown, key: string | symbol) => {
    const value = Reflect.get(bytes, key);
    if (value === undefined) throw new Error('its metadata is damaged');
    return typeof value === 'function' ? value.bind(bytes) : value;
  };
  return readObject(new Proxy<Uint8Array>(bytes, { get }), 0);
}

/** One frame. The library's own loop looks for a block's checksum in front of it, and so fails on Polars' files. */
function unlz4(bytes: Uint8Array, length: number): Uint8Array {
  const frame = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const whole = new Uint8Array(length);
  const flags = frame[4];
  let filled = 0;
  for (let at = flags & LZ4_FLAGS.contentSize ? 15 : 7; frame.readInt32LE(at) !== 0 && filled <= length; ) {
    const isStored = frame.readInt32LE(at) < 0;
    const block = frame.subarray(at + 4, at + 4 + (frame.readInt32LE(at) & 0x7fff_ffff));
    if (isStored) whole.set(block, filled);
    filled = isStored ? filled + block.length : lz4.decompressBlock(block, whole, 0, block.length, filled);
    at += 4 + block.length + (flags & LZ4_FLAGS.blockChecksums ? 4 : 0);
  }
  if (filled !== length) throw new Error('its LZ4 data is damaged');
  return whole;
}

setCompressionCodec(CompressionType.LZ4_FRAME, { decode: unlz4 } as never);
setCompressionCodec(CompressionType.ZSTD, { decode: unzstdBlock } as never);

/** The schema comes first, and a dictionary before the batches that use it. */
async function* readMessages(file: SeekableFile, options: ReaderOptions): AsyncGenerator<Message> {
  const checkSize = (bytes: number) =>
    checkBlock(`${file.name}: a batch of rows`, bytes, options, 'write fewer rows to a batch');
  const read = (start: number, end: number) => {
    if (end <= file.size) checkSize(end - start);
    return file.read(start, end);
  };

  /** No message marks the end of a stream, which another may follow. */
  async function messageAt(start: number): Promise<{ message?: Message; end: number }> {
    const prefix = await read(start, Math.min(start + 8, file.size));
    // Writers before Arrow 0.15 put no marker in front of the length.
    const marker = readInt32(prefix, 0) === -1 ? 4 : 0;
    const bodyStart = start + marker + 4 + readInt32(prefix, marker);
    const head = await read(start + marker + 4, bodyStart);
    if (head.length === 0) return { end: bodyStart };
    const field = flatbuffer(head);
    const decode = DECODERS[field(MESSAGE.type, readUint8, 0)];
    const version = field(MESSAGE.version, readInt16, 0) as Version_;
    const message = field(MESSAGE.header, (bytes, at) => decode?.(bytes, at, version));
    if (!message) throw new Error('a message is malformed');
    const end = bodyStart + field(MESSAGE.bodyLength, readInt64, 0);
    const body = await read(bodyStart, end);
    if (!('fields' in message)) checkSize(unpackedBytes(Object.assign(message, { body })));
    return { message, end };
  }

  if (!MAGIC.equals(await read(0, MAGIC.length))) {
    for (let start = 0; start < file.size; ) {
      const next = await messageAt(start);
      if (next.message) yield next.message;
      start = next.end;
    }
    return;
  }

  // Only its footer says where a file's messages are, and its dictionaries may come last.
  const tailStart = file.size - MAGIC.length - 4;
  const tail = await read(tailStart, file.size);
  if (!MAGIC.equals(tail.subarray(4))) throw new Error('its footer is missing');
  const footer = flatbuffer(await read(tailStart - readInt32(tail, 0), tailStart));
  yield footer(FOOTER.schema, (bytes, at) =>
    decodeSchema(bytes, at, footer(FOOTER.version, readInt16, 0) as Version_),
  );
  for (const list of [FOOTER.dictionaries, FOOTER.batches]) {
    for (const { offset } of footer(list, decodeBlocks, [])) {
      const next = await messageAt(offset);
      if (!next.message) throw new Error('its footer points to no batch');
      yield next.message;
    }
  }
}

/** Each compressed buffer starts with its length, or with -1 if it is stored as it is. */
function unpackedBytes(message: DictionaryBatch | RecordBatch): number {
  const { compression, regions } = 'id' in message ? message.data : message;
  if (!compression) return 0;
  const body = message.body as Uint8Array;
  return sumBy(regions, ({ offset, length }) => length && Math.max(readInt64(body, offset), 0));
}
