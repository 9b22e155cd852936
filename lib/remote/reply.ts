// Reading another program's JSON. Nothing leaves a reply unchecked.
import { type CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { MINUS_INFINITY } from './wire.js';

export const isId = (id: unknown): id is number =>
  Number.isInteger(id) && Number(id) >= 0 && Number(id) <= s.INT32_MAX;
export const toLogprob = (written: number): number => (written === MINUS_INFINITY ? -Infinity : written);

export const natural = s.integer(0, s.INT32_MAX);
export const finishReason = s.oneOf(['stop', 'length', 'abort']);

/** A part of a server's reply. A complaint about it names the route and the field. */
export class Reply {
  constructor(
    readonly value: unknown,
    private readonly name: string,
    private readonly redact: (text: string) => string,
  ) {}

  at(...path: (string | number)[]): Reply {
    const value = path.reduce((inner, key) => Object(inner)[key], this.value);
    return new Reply(value, [this.name, ...path].join('.'), this.redact);
  }

  read<O>(schema: s.Schema<unknown, O>): O {
    try {
      return s.parse(this.name, schema, this.value, { code: 'UNAVAILABLE', qualified: true });
    } catch (error) {
      throw this.#quotable() === this.value ? error : this.refuse('another value');
    }
  }

  /** Checked in place, since most lists have an item for each token. */
  list<Item>(length: number | undefined, item: string, isItem: (value: unknown) => boolean): Item[] {
    const list = this.read(s.longList<Item>('an array', item, isItem));
    if (list.length === (length ?? list.length)) return list;
    throw this.refuse(`a list of ${length}`);
  }

  /** The one object of this list. */
  only(): Reply {
    this.list(1, 'an object', s.isObject);
    return this.at(0);
  }

  ids(length?: number): Int32Array {
    return Int32Array.from(this.list<number>(length, 'an integer of at least 0', isId));
  }

  floats(length: number): Float32Array {
    return Float32Array.from(this.list<number>(length, 'a finite number', Number.isFinite), toLogprob);
  }

  /** That the reply repeats the ids that were sent. `found` are those that this part holds. */
  expectIds(sent: Int32Array, what: string, found = this.value): void {
    if (Array.isArray(found) && found.length === sent.length && found.every((id, i) => id === sent[i]))
      return;
    throw this.refuse(`the ${sent.length} ids of ${what}`);
  }

  refuse(expected: string): CoppiceError {
    return invalid(this.name, expected, this.#quotable(), 'UNAVAILABLE');
  }

  /** The value, or if that holds the API key, its JSON without the key. */
  #quotable(): unknown {
    const json = JSON.stringify(this.value) ?? '';
    return this.redact(json) === json ? this.value : this.redact(json);
  }
}
