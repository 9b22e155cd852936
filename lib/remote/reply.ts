import { INT32_MAX } from '../core/check.js';
import { CoppiceError } from '../core/errors.js';
import { isRow } from '../text/record.js';

/** JSON has no infinities. */
export const MINUS_INFINITY = -9999;

/** A part of a server's reply. Nothing leaves it unchecked, and each complaint names the route and the field. */
export class Reply {
  constructor(
    readonly value: unknown,
    private readonly url: string,
    private readonly redact: (text: string) => string,
    private readonly path = 'reply',
  ) {}

  get isAbsent(): boolean {
    return this.value === undefined || this.value === null;
  }

  at(key: string | number): Reply {
    const value = (this.value as Record<string, unknown> | null | undefined)?.[key];
    return new Reply(value, this.url, this.redact, `${this.path}.${key}`);
  }

  items(length?: number): Reply[] {
    return this.#list(length).map((_, i) => this.at(i));
  }

  entries(): [string, Reply][] {
    if (!isRow(this.value)) throw this.refuse('an object');
    return Object.keys(this.value).map((key) => [key, this.at(key)]);
  }

  string(): string {
    if (typeof this.value === 'string') return this.value;
    throw this.refuse('a string');
  }

  oneOf<const T extends string>(...choices: T[]): T {
    if (choices.includes(this.value as T)) return this.value as T;
    throw this.refuse(choices.join(' or '));
  }

  count(): number {
    if (isCount(this.value)) return this.value;
    throw this.refuse('an integer of at least 0');
  }

  float(): number {
    if (typeof this.value !== 'number') throw this.refuse('a number');
    return this.value === MINUS_INFINITY ? -Infinity : this.value;
  }

  ids(length?: number): Int32Array {
    return Int32Array.from(this.#list(length), (id, i) => (isCount(id) ? id : this.at(i).count()));
  }

  floats(length: number): Float32Array {
    return Float32Array.from(this.#list(length), (value, i) =>
      typeof value === 'number' && value !== MINUS_INFINITY ? value : this.at(i).float(),
    );
  }

  /** `found` are the ids that this part holds. */
  expectIds(expected: Int32Array, what: string, found = this.ids()): void {
    if (found.length === expected.length && found.every((id, i) => id === expected[i])) return;
    throw this.refuse(`the ${expected.length} ids of ${what}`);
  }

  refuse(expected: string): CoppiceError {
    const size = Array.isArray(this.value) ? `${this.value.length} items, ` : '';
    const shown = this.redact(JSON.stringify(this.value) ?? 'nothing').slice(0, 80);
    return new CoppiceError(
      'UNAVAILABLE',
      `${this.url}: ${this.path}: expected ${expected}, got ${size}${shown}`,
    );
  }

  #list(length: number | undefined): unknown[] {
    if (Array.isArray(this.value) && this.value.length === (length ?? this.value.length)) return this.value;
    throw this.refuse(length === undefined ? 'a list' : `a list of ${length}`);
  }
}

function isCount(value: unknown): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= INT32_MAX;
}
