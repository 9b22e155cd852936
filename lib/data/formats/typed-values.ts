// The values of Parquet and Arrow as the plain JSON data that every other format gives, with no digit lost.
import { isUtf8 } from 'node:buffer';
import { messageOf } from '../../core/errors.js';
import { MAX_DEPTH, parseJson, TooDeep } from '../../text/literal.js';
import { withoutPadding } from '../../text/messages.js';
import { badInput, type Row, type SourceRecord, toRecord, withCell } from '../../text/record.js';

/** What a value adds to the size of its row, beside its text. */
export const VALUE_BYTES = 16;

/** A value of the type JSON, which is parsed with its row so that a fault is that row's alone. Its nulls are no padding. */
export class JsonText {
  constructor(readonly bytes: Uint8Array) {}
}

export interface Column {
  name: string;
  /** The value of a row. A `CoppiceError` is that row's problem. */
  cells(at: number): unknown;
}

export function typedRecord(where: string, columns: Column[], at: number): SourceRecord {
  const add = (row: Row, { name, cells }: Column) =>
    withCell(row, name, plainValue(withoutPadding(cells(at)), name));
  return toRecord(where, () => columns.reduce(add, {}));
}

/** As in JSON input, NaN is null, and an infinity or an integer beyond 2^53 is a string. A row is at depth 1. */
function plainValue(value: unknown, field: string, depth = 2): unknown {
  if (typeof value === 'string' || typeof value === 'boolean') return value;
  if (value == null || Number.isNaN(value)) return null;
  if (typeof value === 'number') return Number.isFinite(value) ? value : String(value);
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (value instanceof Uint8Array) return bytesToText(value, isUtf8(value) ? 'utf8' : 'base64');
  if (value instanceof Date) return value.toISOString();
  if (value instanceof JsonText) return plainValue(parseCell(value, field), field, depth);
  if (depth > MAX_DEPTH) throw new TooDeep(field);
  const plain = (inner: unknown) => plainValue(inner, field, depth + 1);
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return [...(value as unknown[])].map(plain);
  const fields: Row = {};
  for (const key of Object.keys(value)) withCell(fields, key, plain((value as Row)[key]));
  return fields;
}

function parseCell({ bytes }: JsonText, field: string): unknown {
  try {
    return parseJson(bytesToText(bytes), field);
  } catch (error) {
    if (error instanceof TooDeep) throw error;
    throw badInput(`field '${field}': not valid JSON: ${messageOf(error)}`);
  }
}

export function bytesToText(
  { buffer, byteOffset, length }: Uint8Array,
  encoding: BufferEncoding = 'utf8',
): string {
  return Buffer.from(buffer, byteOffset, length).toString(encoding);
}

/** `units` of 10^-scale. */
export function decimalText(units: bigint, scale: number): string {
  if (scale <= 0) return String(units * 10n ** BigInt(-scale));
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, '0');
  return `${units < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** `ticks` of 10^-digits seconds since 1970. Beyond what a Date holds, such as DuckDB's 'infinity', just the count. */
export function isoTime(ticks: bigint, digits: number): string {
  const perSecond = 10n ** BigInt(digits);
  const fraction = ((ticks % perSecond) + perSecond) % perSecond;
  const whole = new Date(Number((ticks - fraction) / perSecond) * 1000).toJSON()?.slice(0, -5);
  if (whole === undefined) return String(ticks);
  return fraction === 0n ? whole : `${whole}.${String(fraction).padStart(digits, '0').replace(/0+$/, '')}`;
}
