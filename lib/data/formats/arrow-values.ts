// The cells of Arrow's batches. Flechette lays a batch out, and each value is measured here before it is built.
import { isUtf8 } from 'node:buffer';
import { createTable } from '@uwdata/flechette/src/decode/table-from-ipc.js';
import type {
  Batch,
  DataType,
  DictionaryBatch,
  Field,
  RecordBatch,
  Schema,
} from '@uwdata/flechette/src/index.js';
import { Type } from '@uwdata/flechette/src/index.js';
import { badInput, tooLarge } from '../../text/record.js';
import { bytesToText, type Column, decimalText, isoTime, JsonText, VALUE_BYTES } from './typed-values.js';

type Cells = Column['cells'];

const EXACT = { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true };
const BYTES_OF_TEXT: Record<number, number> = {
  [Type.Utf8]: Type.Binary,
  [Type.LargeUtf8]: Type.LargeBinary,
  [Type.Utf8View]: Type.BinaryView,
};

export class ArrowDecoder {
  /** Of the values taken since the caller set it to 0. */
  rowBytes = 0;
  /** By id. A dictionary grows in parts, each of which starts at an index. */
  readonly #dictionaries = new Map<number, { type: DataType; size: number; parts: [number, Cells][] }>();
  readonly #fields: Field[];

  constructor(
    private readonly schema: Schema,
    private readonly maxRowBytes: number,
  ) {
    if (schema.endianness) throw new Error('it is big-endian');
    this.#fields = schema.fields.map((field) => this.#stored(field));
  }

  decodeColumns(batch: RecordBatch): Column[] {
    const batches = this.#decode(this.#fields, batch);
    return this.schema.fields.map((each, i) => ({ name: each.name, cells: this.#cells(each, batches[i]) }));
  }

  addDictionary({ id, data, body, isDelta }: DictionaryBatch): void {
    const dictionary = this.#dictionaries.get(id);
    if (!dictionary) throw new Error('a dictionary belongs to no column');
    if (!isDelta) Object.assign(dictionary, { size: 0, parts: [] });
    if (!data.length) return;
    const field = { name: 'dictionary', type: dictionary.type } as Field;
    const [batch] = this.#decode([this.#stored(field)], { ...data, body });
    dictionary.parts.push([dictionary.size, this.#cells(field, batch)]);
    dictionary.size += data.length;
  }

  #decode(fields: Field[], batch: RecordBatch): Batch<unknown>[] {
    const data = { schema: { ...this.schema, fields }, dictionaries: [], records: [batch] };
    return createTable(data as never, EXACT).children.map((column) => column.data[0]);
  }

  /** The field with bytes for its text and indices for its dictionaries, which Flechette would decode whole. */
  #stored(field: Field): Field {
    const { type } = field;
    if (type.typeId === Type.Dictionary) {
      if (!this.#dictionaries.has(type.id))
        this.#dictionaries.set(type.id, { type: type.dictionary, size: 0, parts: [] });
      return { ...field, type: type.indices };
    }
    const children = 'children' in type ? type.children.map((child) => this.#stored(child)) : undefined;
    const typeId = BYTES_OF_TEXT[type.typeId] ?? type.typeId;
    return { ...field, type: { ...type, children, typeId } as DataType };
  }

  #cells(field: Field, batch: Batch<unknown>): Cells {
    const value = this.#values(field, batch);
    const mayBeNull = batch.nullCount > 0 && batch.validity !== undefined;
    return (at) => {
      if (!(at >= 0 && at < batch.length)) throw new Error(`an offset of '${field.name}' is out of range`);
      this.#count(VALUE_BYTES);
      return mayBeNull && !batch.isValid(at) ? null : value(at);
    };
  }

  #values({ name, type, metadata }: Field, batch: Batch<unknown>): Cells {
    const fields = 'children' in type ? type.children : [];
    const inner = fields.map((child, i) => this.#cells(child, batch.children[i]));
    const offset = (at: number) => Number(batch.offsets[at]);
    const items = (start: number, end: number) => {
      this.#count(0, (end - start) * VALUE_BYTES);
      return Array.from({ length: end - start }, (_, i) => inner[0](start + i));
    };
    const ticks = (at: number) => BigInt(batch.value(at) as number | bigint);

    switch (type.typeId) {
      case Type.List:
      case Type.LargeList:
        return (at) => items(offset(at), offset(at + 1));
      case Type.ListView:
      case Type.LargeListView:
        return (at) => items(offset(at), offset(at) + Number(batch.sizes[at]));
      case Type.FixedSizeList:
        return (at) => items(at * type.stride, (at + 1) * type.stride);
      case Type.Map: {
        const [key, value] = (fields[0].type as { children: Field[] }).children;
        return (at) => {
          const entries = items(offset(at), offset(at + 1)) as Record<string, unknown>[];
          return Object.fromEntries(entries.map((entry) => [entry[key.name], entry[value.name]]));
        };
      }
      case Type.Struct:
        return (at) => Object.fromEntries(fields.map((child, i) => [child.name, inner[i](at)]));
      case Type.Union: {
        const { typeIds } = batch as unknown as { typeIds: Int8Array };
        return (at) => inner[type.typeMap[typeIds[at]]](batch.offsets ? offset(at) : at);
      }
      case Type.RunEndEncoded: {
        const ends = batch.children[0];
        return (at) => inner[1](countWhile(ends.length, (run) => Number(ends.value(run)) <= at));
      }
      case Type.Dictionary:
        return (at) => {
          const index = Number(batch.value(at));
          const parts = this.#dictionaries.get(type.id)?.parts ?? [];
          const part = parts[countWhile(parts.length, (i) => parts[i][0] <= index) - 1];
          if (!part) throw new Error(`the dictionary of '${name}' is missing`);
          return part[1](index - part[0]);
        };
      case Type.Decimal:
        return (at) => decimalText(ticks(at), type.scale);
      case Type.Date:
        return (at) => isoTime(ticks(at), 3).split('T')[0];
      case Type.Time:
        return (at) => isoTime(ticks(at), 3 * type.unit).split('T')[1];
      case Type.Timestamp:
        return (at) => isoTime(ticks(at), 3 * type.unit) + (type.timezone ? 'Z' : '');
    }

    const extension = metadata?.get('ARROW:extension:name');
    const isText = type.typeId in BYTES_OF_TEXT;
    return (at) => {
      const value = batch.value(at);
      if (!(value instanceof Uint8Array)) return extension === 'arrow.bool8' ? value !== 0 : value;
      this.#count(value.length);
      if (extension === 'arrow.uuid')
        return bytesToText(value, 'hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
      if (!isText) return value;
      if (!isUtf8(value)) throw badInput(`field '${name}': the text is not valid UTF-8`);
      return extension === 'arrow.json' ? new JsonText(value) : bytesToText(value);
    };
  }

  /** Throws if the row is too large, or will be with the bytes that are `due`. */
  #count(bytes: number, due = 0): void {
    this.rowBytes += bytes;
    if (this.rowBytes + due > this.maxRowBytes) throw badInput(tooLarge(this.maxRowBytes));
  }
}

/** Of the indices below `length`, for a test that holds up to one of them and no further. */
function countWhile(length: number, holds: (index: number) => boolean): number {
  let low = 0;
  for (let high = length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (holds(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}
