// Cases with `fn_name`, as APPS, TACO and LiveCodeBench have them: a call, and the result that it must bring.
import { badField, tryParseJson } from '../../rows.js';
import type { Call } from '../../sandbox/sandbox.js';

export interface CallCase {
  call: Call;
  /** Any of these is right. */
  results: unknown[];
}

/** Only what the order of operations can change. */
const RELATIVE_ERROR = 1e-9;

/** The only key of an object that holds a number as text. */
const NUMBER = '\0number';

/** A number that a double would not write back, such as 2.0, Python's NaN or one of 30 digits, keeps its text. */
export function parseExactly(text: string): unknown {
  let inString = false;
  const marked = text.replace(/\\.|"|NaN|-?Infinity|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g, (token) => {
    if (token === '"') inString = !inString;
    if (inString || token === '"' || JSON.stringify(Number(token)) === token) return token;
    return JSON.stringify({ [NUMBER]: token });
  });
  return JSON.parse(marked);
}

function writeExactly(value: unknown): string {
  const text = JSON.stringify(value, (_, item) =>
    typeof item === 'bigint' ? { [NUMBER]: `${item}` } : item,
  );
  return text.replace(/\{"\\u0000number":"([\w.+-]+)"\}/g, '$1');
}

const ARGUMENTS = 'a list of arguments, or one in JSON on each line';

/** `items` are `{ input, output }`, each with its name for messages. */
export function callCases(name: unknown, items: [string, unknown][]): CallCase[] {
  if (typeof name !== 'string' || !/^[\p{ID_Continue}$]+$/u.test(name)) {
    throw badField('fn_name', 'the name of a function', name);
  }
  const cases = items.map(([field, item]) => {
    const { input, output, fn_name } = Object(item);
    if (fn_name && fn_name !== name) throw badField(`${field}.fn_name`, `'${name}'`, fn_name);
    if (output === undefined) throw badField(`${field}.output`, 'the result', output);
    if (Array.isArray(input)) return { values: input, result: output, isText: false };
    const lines =
      typeof input === 'string' ? input.split('\n').filter((line) => line.trim() !== '') : [input];
    const values = lines.map((line) => json(`${field}.input`, ARGUMENTS, line));
    const result = typeof output === 'string' ? json(`${field}.output`, 'JSON', output) : output;
    return { values, result, isText: true };
  });
  // APPS and TACO put each result of some tasks in a list of its own, and do not say of which.
  const mayBeWrapped = cases.every(
    ({ result, isText }) => !isText && Array.isArray(result) && result.length === 1,
  );
  return cases.map(({ values, result, isText }) => ({
    call: { name, arguments: writeExactly(values), integerKeys: !isText },
    results: mayBeWrapped ? [result, result[0]] : [result],
  }));
}

function json(field: string, expected: string, text: unknown): unknown {
  const value = typeof text === 'string' ? tryParseJson(text, parseExactly) : undefined;
  if (value !== undefined) return value;
  throw badField(field, expected, text);
}

/** The result is the last line of the output. */
export function isExpectedResult(stdout: string, { results }: CallCase): boolean {
  const line = stdout.slice(stdout.lastIndexOf('\n', stdout.length - 2) + 1);
  // No number needs more than this many times its shortest text, so a longer line is not worth parsing.
  if (line.length > 64 * writeExactly(results).length) return false;
  try {
    const given = parseExactly(line);
    return results.some((result) => isSame(given, result));
  } catch {
    return false;
  }
}

function isSame(given: unknown, expected: unknown): boolean {
  const [number, wanted] = [numberText(given), numberText(expected)];
  if (number !== undefined && wanted !== undefined) return isSameNumber(number, wanted);
  // The readers of files turn an integer that is too large for a double into text.
  if (number !== undefined && /^-?\d{16,}$/.test(number) && number === expected) return true;
  if (number !== undefined || wanted !== undefined) return false;
  if (!isContainer(given) || !isContainer(expected)) return given === expected;
  const keys = Object.keys(expected);
  return (
    Array.isArray(given) === Array.isArray(expected) &&
    Object.keys(given).length === keys.length &&
    keys.every((key) => Object.hasOwn(given, key) && isSame(given[key], expected[key]))
  );
}

const isContainer = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null;

/** As in Python, true is 1. */
function numberText(value: unknown): string | undefined {
  if (isContainer(value) && typeof value[NUMBER] === 'string') return value[NUMBER];
  if (typeof value === 'boolean') return `${Number(value)}`;
  return typeof value === 'number' || typeof value === 'bigint' ? `${value}` : undefined;
}

function isSameNumber(given: string, expected: string): boolean {
  const isInteger = (text: string) => /^-?\d+$/.test(text);
  const [value, wanted] = [Number(given), Number(expected)];
  if (isInteger(expected)) {
    return isInteger(given)
      ? BigInt(given) === BigInt(expected)
      : Number.isInteger(value) && BigInt(value) === BigInt(expected);
  }
  return Number.isFinite(wanted)
    ? Math.abs(value - wanted) <= RELATIVE_ERROR * Math.abs(wanted)
    : given === expected;
}
