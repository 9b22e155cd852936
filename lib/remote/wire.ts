// How sampling options, token ids and logprobs are written in JSON, for the client and the server alike.
import * as s from '../core/schema.js';
import { snakeCase } from '../text/names.js';

/** As vLLM writes it, since JSON has no infinities. */
export const MINUS_INFINITY = -9999;

/** The sampling options that every protocol has, under these names in snake case. */
export const COMMON_OPTIONS = [
  'temperature',
  'topK',
  'topP',
  'minP',
  'repetitionPenalty',
  'presencePenalty',
  'frequencyPenalty',
  'logitBias',
  'stop',
  'ignoreEos',
] as const;

type SnakeCase<Name> = Name extends `${infer First}${infer Rest}`
  ? `${First extends Lowercase<First> ? First : `_${Lowercase<First>}`}${SnakeCase<Rest>}`
  : Name;

/** The named members of `source`, or all of them, under keys in snake case. */
export function toSnakeKeys<T extends object, Name extends keyof T & string = keyof T & string>(
  source: T,
  names = Object.keys(source) as readonly string[] as readonly Name[],
): { [Key in Name as SnakeCase<Key>]: T[Key] } {
  return Object.fromEntries(names.map((name) => [snakeCase(name), source[name]])) as never;
}

export function fromSnakeKeys<T extends object, Name extends string>(
  source: T,
  names: readonly Name[],
): { [Key in Name]: T[SnakeCase<Key> & keyof T] } {
  return Object.fromEntries(names.map((name) => [name, source[snakeCase(name) as keyof T]])) as never;
}

export const ids = s.longList<number>('a list of token ids', 'a token id', Number.isInteger);
