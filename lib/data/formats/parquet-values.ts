// The logical types of Parquet.
import type { SchemaElement, SchemaTree } from 'hyparquet';
import { DEFAULT_PARSERS } from 'hyparquet/src/convert.js';
import { decimalText, isoTime, JsonText } from './typed-values.js';

const DIGITS = { MILLIS: 3, MICROS: 6, NANOS: 9 };

/** What hyparquet is to make of a leaf's values, and `finish`, which does the rest. */
export function leafDecoding(schemaPath: SchemaTree[], maxRowBytes: number) {
  const { element } = schemaPath[schemaPath.length - 1];
  const { logical_type: logical, converted_type: converted } = element;
  const zone = logical?.type === 'TIMESTAMP' ? logical.isAdjustedToUTC : converted !== undefined;
  const timestamp = (digits: number) => (ticks: bigint) => `${isoTime(ticks, digits)}${zone ? 'Z' : ''}`;
  const parsers = {
    ...DEFAULT_PARSERS,
    timestampFromMilliseconds: timestamp(3),
    timestampFromMicroseconds: timestamp(6),
    timestampFromNanoseconds: timestamp(9),
    dateFromDays: (days: number) => isoTime(BigInt(days) * 86400n, 0).split('T')[0],
    jsonFromBytes: (bytes: Uint8Array) => bytes && new JsonText(bytes),
    // Text that no row may hold is left as it is.
    stringFromBytes: (bytes: Uint8Array) =>
      bytes?.length > maxRowBytes ? bytes : DEFAULT_PARSERS.stringFromBytes(bytes),
  };
  const bare: SchemaElement = { ...element, converted_type: undefined, logical_type: undefined };
  const decoding = (as: SchemaElement, finish: (value: never) => unknown) => ({
    element: as,
    parsers,
    utf8: false,
    finish: (value: unknown) => (value == null ? null : finish(value as never)),
  });

  if (converted === 'DECIMAL' || logical?.type === 'DECIMAL') {
    const scale = element.scale ?? (logical?.type === 'DECIMAL' ? logical.scale : 0);
    return decoding(bare, (value) => decimalText(unitsOf(value), scale));
  }
  if (logical?.type === 'TIME' || converted?.startsWith('TIME_')) {
    const digits =
      DIGITS[logical?.type === 'TIME' ? logical.unit : converted === 'TIME_MILLIS' ? 'MILLIS' : 'MICROS'];
    return decoding(bare, (ticks: number | bigint) => isoTime(BigInt(ticks), digits).split('T')[1]);
  }
  return decoding(converted === 'BSON' || converted === 'INTERVAL' ? bare : element, (value) => value);
}

function unitsOf(value: number | bigint | Uint8Array): bigint {
  if (!(value instanceof Uint8Array)) return BigInt(value);
  return BigInt.asIntN(value.length * 8, BigInt(`0x0${Buffer.from(value).toString('hex')}`));
}
