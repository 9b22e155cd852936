// Parsers for the values of flags. Commander adds the flag's name and its value to what they throw.
import { InvalidArgumentError } from 'commander';
import { messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';
import { type ColumnMap, ROLES } from '../data/columns.js';
import { type Sampling, samplingFields } from '../kernels/sampling-options.js';
import { isRow } from '../text/record.js';
import { scheduledShard } from './shard.js';

type Parser<T> = (text: string) => T;

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

function expected(what: string): InvalidArgumentError {
  return new InvalidArgumentError(`Expected ${what}.`);
}

export function number(what: string, isValid: (value: number) => boolean): Parser<number> {
  return (text) => {
    const value = Number(text) + 0; // not -0, which a manifest would not give back
    if (DECIMAL.test(text) && Number.isFinite(value) && isValid(value)) return value;
    throw expected(what);
  };
}

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): Parser<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return number(`an integer ${range}`, (value) => Number.isInteger(value) && value >= min && value <= max);
}

/** Up to what a timer can hold. */
export const seconds = number('seconds, from 0.001 to 2000000', (value) => value >= 0.001 && value <= 2e6);

/** K, M, G and T are powers of 1024, with or without "B" or "iB". */
export function size(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$/i.exec(text) ?? [];
  const bytes = Math.floor(
    Number(amount) * 1024 ** (unit === '' ? 0 : 'kmgt'.indexOf(unit.toLowerCase()) + 1),
  );
  if (bytes >= 1 && Number.isSafeInteger(bytes)) return bytes;
  throw expected('a size such as 512M or 2GiB');
}

export function shard(text: string): { index: number; count: number } {
  const auto = /^auto(?:\/(\d+))?$/.exec(text);
  const given = auto ? scheduledShard(auto[1], process.env) : text;
  const [index, count] = (/^(\d{1,5})\/(\d{1,5})$/.exec(given) ?? []).slice(1).map(Number);
  if (index < count) return { index, count };
  throw expected(
    `I/N with I from 0 to N-1, such as 0/4${auto ? `, but the scheduler makes it ${given}` : ''}`,
  );
}

export function columnMap(text: string, earlier: ColumnMap): ColumnMap {
  const map = { ...earlier };
  for (const pair of text.split(',')) {
    const [, name, column] = /^\s*(\w+)\s*=\s*(\S.*?)\s*$/.exec(pair) ?? [];
    const role = ROLES.find((known) => known === name?.toLowerCase());
    if (!role) throw expected(`ROLE=COLUMN, where ROLE is one of ${ROLES.join(', ')}`);
    map[role] = column;
  }
  return map;
}

export function keep(text: string, earlier: string | string[]): 'all' | 'none' | string[] {
  if (text === 'all' || text === 'none') return text;
  const names = text.split(',').map((name) => name.trim());
  if (names.includes('')) throw expected("'all', 'none' or column names separated by commas");
  return Array.isArray(earlier) ? [...earlier, ...names] : names;
}

/** As a manifest would give it back, so that the two compare equal. */
export function jsonObject(text: string): Record<string, unknown> {
  try {
    const value = JSON.parse(JSON.stringify(JSON.parse(text)));
    if (isRow(value)) return value;
  } catch {} // the same complaint serves for text that is not JSON
  throw expected('a JSON object, such as {"k":4}');
}

export function repeated(text: string, earlier: string[]): string[] {
  return [...earlier, text];
}

export function stopText(text: string, earlier: string[]): string[] {
  if (text === '') throw expected('text that is not empty');
  return [...earlier, text];
}

export function adaptiveTemperature(text: string): Sampling['adaptiveTemperature'] {
  const options = jsonObject(text);
  try {
    return s.parse('adaptiveTemperature', samplingFields.adaptiveTemperature, options, { qualified: true });
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}.`);
  }
}

type WeightedReward = { env: string; weight: number };

export function weightedReward(text: string, earlier: WeightedReward[]): WeightedReward[] {
  // A path may hold '=' too, but ends in a letter.
  const [, env = text, weight = '1'] = /\.[a-z]+$/.test(text) ? [] : (/^(.+)=(.*)$/.exec(text) ?? []);
  return [...earlier, { env, weight: number('NAME or NAME=WEIGHT, such as format=0.1', () => true)(weight) }];
}
