// The parts of which the routes make their requests' schemas.
import { isDeepStrictEqual } from 'node:util';
import * as s from '../core/schema.js';
import { samplingFields } from '../kernels/sampling-options.js';
import { COMMON_OPTIONS, toSnakeKeys } from '../remote/wire.js';

/** An object in which an unknown field is an error, and null means absent unless the field gives it a meaning. */
export function request<F extends s.Fields>(fields: F): s.Schema<unknown, s.OutputOf<F>> {
  const nullable = Object.keys(fields).filter((key) => s.is(fields[key], null));
  const withoutNulls = (body: Record<string, unknown>) =>
    Object.fromEntries(
      Object.entries(body).filter(([key, value]) => value !== null || nullable.includes(key)),
    );
  return s.pipe(s.object, s.transform(withoutNulls), s.options(fields) as never) as never;
}

/** One value or a list of them, as a list. */
export function oneOrMore<O>(
  list: s.Schema<unknown, O[]>,
  isOne = (value: unknown) => !Array.isArray(value),
): s.Schema<unknown, O[]> {
  const wrapped = s.transform((value: unknown) => (isOne(value) ? [value] : value));
  return s.pipe(s.unknown(), wrapped, list as never) as never;
}

/** An option that we lack, which clients send at a value that asks for nothing. */
export function neutral(...values: unknown[]) {
  const expected = `${values.map((value) => JSON.stringify(value)).join(' or ')}, since nothing else is supported`;
  return s.optional(s.custom(expected, (given) => values.some((value) => isDeepStrictEqual(value, given))));
}

export const isIds = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every(Number.isInteger);
export const isTextOrIds = (value: unknown): boolean => typeof value === 'string' || isIds(value);
export const textsOrIds = s.longList<string | number[]>(
  'a list of texts or token ids',
  'text or token ids',
  isTextOrIds,
);

export const strings = s.longList<string>(
  'a list of strings',
  'a string',
  (each) => typeof each === 'string',
);

export const text = s.optional(s.string);
export const count = s.optional(s.integer(0));
export const flag = s.optional(s.boolean);
/** Flags with a default. */
export const off = s.optional(s.boolean, false);
export const on = s.optional(s.boolean, true);

/** A reply repeats it in every choice or event. */
export const requestId = s.custom<string>(
  'at most 256 characters',
  (id) => typeof id === 'string' && id.length <= 256,
);

const isSeed = (seed: unknown) =>
  Number.isSafeInteger(seed) || (typeof seed === 'string' && /^-?\d{1,20}$/.test(seed));
export const seed = s.optional(
  s.pipe(
    s.custom<number | string>('an integer, or one in a decimal string', isSeed),
    s.transform((value) => BigInt(value)),
  ),
);

const [YES, NO] = [/^(true|1|yes|on|y|enabled)$/i, /^(false|0|no|off|n|disabled)$/i];

/** A boolean in a query string, as Python or JavaScript writes it. */
export const queryFlag = s.pipe(
  s.string,
  s.check((text) => YES.test(text) || NO.test(text), 'true or false'),
  s.transform((text) => YES.test(text)),
);

/** Each is looked for after every token. */
const MAX_STOPS = 1024;

/** The engine's own sampling options. Clients also send one empty string for no stop. */
export const commonFields = {
  ...toSnakeKeys(samplingFields, COMMON_OPTIONS),
  stop: s.optional(
    s.pipe(
      oneOrMore(strings),
      s.check((stops) => stops.length <= MAX_STOPS, `at most ${MAX_STOPS} strings`),
      s.transform((stops) => (isDeepStrictEqual(stops, ['']) ? [] : stops)),
    ),
  ),
};

export const logprobsFields = {
  logprobs_mode: s.optional(s.oneOf(['tempered', 'raw', 'sampling']), 'tempered'),
  return_entropy: flag,
};
