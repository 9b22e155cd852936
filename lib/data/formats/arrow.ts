// Arrow's IPC streams, as `datasets` saves them, and its files, which are also called Feather.
import { type InputFile, SeekableFile, unsound } from '../../text/file.js';
import type { SourceRecord } from '../../text/record.js';
import { messagesOf } from './arrow-messages.js';
import { ArrowDecoder } from './arrow-values.js';
import type { ReaderOptions } from './reader-options.js';
import { typedRecord } from './typed-values.js';

const BATCH_BYTES = 2 ** 16;

export async function* readArrow(input: InputFile, options: ReaderOptions): AsyncGenerator<SourceRecord[]> {
  const file = await SeekableFile.open(input);
  try {
    const records: SourceRecord[] = [];
    let decoder: ArrowDecoder | undefined;
    let count = 0;
    let size = 0;
    for await (const message of messagesOf(file, options)) {
      if ('fields' in message) decoder = new ArrowDecoder(message, options.maxRowBytes);
      else if (!decoder) throw new Error('it has no schema');
      else if ('id' in message) decoder.addDictionary(message);
      else if (message.length) {
        const columns = decoder.columnsOf(message);
        for (let at = 0; at < message.length; at++) {
          decoder.rowBytes = 0;
          const record = typedRecord(`${file.name}, row ${++count}`, columns, at);
          records.push(record);
          size += 1 + decoder.rowBytes;
          if (size < BATCH_BYTES && 'row' in record) continue;
          size = 0;
          yield records.splice(0);
        }
        yield records.splice(0);
      }
    }
  } catch (cause) {
    throw unsound(file.name, 'Arrow', cause);
  } finally {
    await file.close();
  }
}
