// TensorBoard's event files: Event messages (tensorboard/compat/proto/event.proto) in TFRecord frames.
import { createRequire } from 'node:module';
import { PbfWriter } from 'pbf';

// The package has types for its CRC-32 alone, which has the same functions.
const crc32c: typeof import('crc-32') = createRequire(import.meta.url)('crc-32/crc32c.js');

/** Field numbers, by message. */
const EVENT = { wallTime: 1, step: 2, fileVersion: 3, summary: 5, sessionLog: 7 };
const SUMMARY = { value: 1 };
const VALUE = { tag: 1, simpleValue: 2 };
const SESSION_LOG = { status: 1 };
const SESSION_START = 1;

/** What a file begins with. A session that starts at step 0 makes a running TensorBoard forget earlier files. */
export function openingEvents(wallSeconds: number): Buffer {
  return Buffer.concat([
    event(wallSeconds, 0, (pbf) => pbf.writeStringField(EVENT.fileVersion, 'brain.Event:2')),
    event(wallSeconds, 0, (pbf) =>
      nested(pbf, EVENT.sessionLog, () => pbf.writeVarintField(SESSION_LOG.status, SESSION_START)),
    ),
  ]);
}

export function scalarsEvent(wallSeconds: number, step: number, scalars: Record<string, number>): Buffer {
  return event(wallSeconds, step, (pbf) =>
    nested(pbf, EVENT.summary, () => {
      for (const [tag, value] of Object.entries(scalars)) {
        nested(pbf, SUMMARY.value, () => {
          pbf.writeStringField(VALUE.tag, tag);
          pbf.writeFloatField(VALUE.simpleValue, value);
        });
      }
    }),
  );
}

function event(wallSeconds: number, step: number, writeContent: (pbf: PbfWriter) => void): Buffer {
  const pbf = new PbfWriter();
  pbf.writeDoubleField(EVENT.wallTime, wallSeconds);
  pbf.writeVarintField(EVENT.step, step);
  writeContent(pbf);
  const message = pbf.finish();
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(message.length));
  return Buffer.concat([length, maskedCrc(length), message, maskedCrc(message)]);
}

function nested(pbf: PbfWriter, field: number, write: () => void): void {
  pbf.writeMessage(field, write, undefined);
}

function maskedCrc(bytes: Uint8Array): Buffer {
  const crc = crc32c.buf(bytes);
  const masked = Buffer.alloc(4);
  masked.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
  return masked;
}
