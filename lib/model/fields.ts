import { isDeepStrictEqual } from 'node:util';
import { INT32_MAX } from '../core/check.js';
import { type CoppiceError, describe, invalid, messageOf } from '../core/errors.js';
import { isRow } from '../text/record.js';
import { invalidModel, readText } from './files.js';

type JsonObject = Readonly<Record<string, unknown>>;

/** A JSON object from a checkpoint. Each complaint names the file and the field. Null counts as absent. */
export class Fields {
  constructor(
    readonly values: JsonObject,
    /** What goes before a field's name in messages. */
    private readonly prefix: string,
  ) {}

  static parse(text: string, path: string): Fields {
    let values: unknown;
    try {
      values = JSON.parse(text);
    } catch (error) {
      throw invalidModel(path, `not valid JSON: ${messageOf(error)}`, error);
    }
    if (!isRow(values)) throw invalid(path, 'a JSON object', values, 'INVALID_MODEL');
    return new Fields(values, `${path}: `);
  }

  /** Null when there is no such file. */
  static async read(path: string): Promise<Fields | null> {
    const text = await readText(path);
    return text === null ? null : Fields.parse(text, path);
  }

  withDefaults(defaults: JsonObject): Fields {
    return new Fields({ ...defaults, ...this.values }, this.prefix);
  }

  /** An alias that is present wins over its field. */
  withAliases(fieldsByAlias: Readonly<Record<string, string>>): Fields {
    const present = Object.entries(fieldsByAlias).filter(([alias]) => this.has(alias));
    const values = Object.fromEntries(present.map(([alias, field]) => [field, this.get(alias)]));
    return new Fields({ ...this.values, ...values }, this.prefix);
  }

  get(field: string): unknown {
    return this.values[field] ?? undefined;
  }

  has(field: string): boolean {
    return this.get(field) !== undefined;
  }

  count(field: string, fallback?: number): number {
    const value = this.get(field) ?? fallback;
    if (typeof value === 'number' && Number.isInteger(value) && value > 0 && value <= INT32_MAX) return value;
    throw this.refuse(field, 'a positive integer');
  }

  positive(field: string, fallback?: number): number {
    const value = this.get(field) ?? fallback;
    if (typeof value === 'number' && Number.isFinite(value) && value > 0) return value;
    throw this.refuse(field, 'a positive number');
  }

  flag(field: string): boolean {
    const value = this.get(field) ?? false;
    if (typeof value === 'boolean') return value;
    throw this.refuse(field, 'true or false');
  }

  string(field: string): string {
    const value = this.get(field);
    if (typeof value === 'string') return value;
    throw this.refuse(field, 'a string');
  }

  /** Empty when absent. */
  object(field: string): Fields {
    const value = this.get(field) ?? {};
    if (isRow(value)) return new Fields(value, `${this.prefix}${field}.`);
    throw this.refuse(field, 'an object');
  }

  /** The entry of `table` that the field names. */
  choose<T>(field: string, table: Readonly<Record<string, T>>, fallback?: string): T {
    const value = this.get(field) ?? fallback;
    if (typeof value === 'string' && Object.hasOwn(table, value)) return table[value];
    throw this.refuse(field, alternatives(Object.keys(table)));
  }

  /** Refuses a field that is present with any other value. */
  allowOnly(field: string, allowed: readonly unknown[]): void {
    if (!this.has(field) || allowed.some((value) => isDeepStrictEqual(value, this.get(field)))) return;
    throw this.refuse(field, alternatives(allowed));
  }

  refuse(field: string, expected: string): CoppiceError {
    return invalid(this.prefix + field, expected, this.values[field], 'INVALID_MODEL');
  }
}

function alternatives(values: readonly unknown[]): string {
  return values.map(describe).join(' or ');
}
