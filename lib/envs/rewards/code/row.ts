// Reads the tests of a row, in the shapes that public data sets use.

import { badInput } from '../../../text/record.js';
import { badField } from '../../rows.js';
import type { Language } from '../../sandbox/sandbox.js';
import { type CallCase, callCases, parseExactly } from './calls.js';

/** Code that must run to its end, an input with the output that it must bring, or a call with its result. */
export type Test = { source: string } | { stdin: string; stdout: string } | CallCase;

export interface Problem {
  language: Language;
  tests: Test[];
  entryPoint?: string;
}

const TEST_COLUMNS = ['tests', 'test', 'test_list', 'test_cases', 'input_output'];
/** CodeContests' `{ input, output }` lists. The public ones alone are in the prompt, and would pay for printing them. */
const CONTEST_COLUMNS = ['public_tests', 'private_tests', 'generated_tests'];
const SHAPES = 'test code, a list of it, or a list of { input, output }';
const NO_FUNCTION = 'none, since cases without fn_name go through stdin and stdout';
const SPELLINGS: Record<Language, string[]> = {
  python: ['python', 'python3', 'py'],
  javascript: ['javascript', 'js', 'node', 'nodejs'],
};

export function languageNamed(name: string): Language | undefined {
  return (Object.keys(SPELLINGS) as Language[]).find((key) => SPELLINGS[key].includes(name.toLowerCase()));
}

/** Throws INVALID_INPUT, naming the field. */
export function readProblem(task: unknown, chosen?: Language): Problem {
  const entries = Object.entries(task ?? {}).filter(([, value]) => value !== null && value !== '');
  const row = new Map<string, unknown>(entries.map(([name, value]) => [name.toLowerCase(), value]));
  const language = chosen ?? readLanguage(row.get('language'));
  const entryPoint = readEntryPoint(row.get('entry_point'));
  const named = functionNamedBy(Object.fromEntries(row));
  const [column, value] = testColumn(row, Boolean(named));
  const setUp = ['test_imports', 'test_setup_code'].flatMap((name) => readLines(name, row.get(name) ?? []));
  const items = listTests(column, value);
  const called = functionNamedBy(value) || functionNamedBy(items[0][1]) || named;
  if (called && items.every(([, item]) => typeof item !== 'string'))
    return { language, tests: callCases(called, items) };
  const tests = items.map(([name, item]): Test => {
    if (typeof item !== 'string') return inputAndOutput(name, item);
    if (item.trim() === '') throw badField(name, 'test code', item);
    return { source: [...setUp, item, ...checkCall(item, entryPoint)].join('\n') };
  });
  if (entryPoint !== undefined && tests.some((test) => 'stdin' in test)) {
    throw badField('entry_point', NO_FUNCTION, entryPoint);
  }
  return { language, tests, entryPoint };
}

/** LiveCodeBench has it in `metadata`. */
function functionNamedBy(holder: unknown): unknown {
  const { fn_name, metadata } = Object(holder);
  return fn_name || Object(parseCell(metadata)).func_name;
}

function readLanguage(value: unknown = 'python'): Language {
  const language = typeof value === 'string' && languageNamed(value);
  if (!language) throw badField('language', "'python' or 'javascript'", value);
  return language;
}

function readEntryPoint(value: unknown): string | undefined {
  // LeetCode's rows have 'Solution().twoSum'.
  const name = /^[\p{ID_Continue}$]+((\(\))?\.[\p{ID_Continue}$]+)*$/u;
  if (value === undefined || (typeof value === 'string' && name.test(value))) return value;
  throw badField('entry_point', 'the name of a function', value);
}

/** 'Solution' for 'Solution().twoSum'. */
export const entryName = (entryPoint: string) => entryPoint.split(/[(.]/)[0];

function testColumn(row: Map<string, unknown>, hasCalls: boolean): [string, unknown] {
  const column = TEST_COLUMNS.find((name) => row.get(name) !== undefined);
  if (column) return [column, parseCell(row.get(column), hasCalls)];
  const sets = CONTEST_COLUMNS.map((name) => Object(parseCell(row.get(name))));
  if (row.has(CONTEST_COLUMNS[0])) {
    const [inputs, outputs] = ['input', 'output'].map((key) => sets.flatMap((set) => set[key] ?? []));
    return [CONTEST_COLUMNS.join(' + '), { inputs, outputs }];
  }
  // Text that is not JSON could be any answer, and as code, '42' would pass.
  const truth = parseCell(Object(row.get('reward_model')).ground_truth, hasCalls);
  if (typeof truth === 'object' && truth !== null) return ['reward_model.ground_truth', truth];
  const got = [...row.keys()].join(', ') || 'none';
  throw badInput(`tests: expected a column named one of ${TEST_COLUMNS.join(', ')}, got ${got}`);
}

/** CSV files, and many data sets, hold lists as JSON text. */
function parseCell(value: unknown, hasCalls = false): unknown {
  if (typeof value !== 'string' || !/^\s*[[{]/.test(value)) return value;
  try {
    // Only calls need their numbers as written, and inputs for stdin can be many megabytes.
    return hasCalls || /"(fn|func)_name":\s*"/.test(value) ? parseExactly(value) : JSON.parse(value);
  } catch {
    // As code, a Python list of strings would run without a complaint, and pass.
    return /^\s*\[\s*['"{].*\]\s*$/s.test(value) ? { unreadable: value } : value;
  }
}

/** Each test, with its name for messages. */
function listTests(column: string, value: unknown): [string, unknown][] {
  if (typeof value === 'string') return [[column, value]];
  if (Array.isArray(value) && value.length > 0) return value.map((item, i) => [`${column}[${i}]`, item]);
  const { inputs, outputs, unreadable } = Object(value);
  if (unreadable) throw badField(column, 'a list in JSON', unreadable);
  if (!Array.isArray(inputs) || inputs.length === 0) throw badField(column, SHAPES, value);
  if (!Array.isArray(outputs) || outputs.length !== inputs.length) {
    throw badField(`${column}.outputs`, `a list of ${inputs.length}, one for each input`, outputs);
  }
  return inputs.map((input, i) => [`${column}[${i}]`, { input, output: outputs[i] }]);
}

function inputAndOutput(name: string, item: unknown): Test {
  if (typeof item !== 'object' || item === null) throw badField(name, 'test code or { input, output }', item);
  const { input, stdin, output, stdout } = item as Record<string, unknown>;
  return {
    stdin: readLines(`${name}.input`, input ?? stdin).join('\n'),
    stdout: readLines(`${name}.output`, output ?? stdout).join('\n'),
  };
}

function readLines(name: string, value: unknown): string[] {
  const items = [value].flat();
  if (items.every((item) => typeof item === 'string')) return items;
  throw badField(name, 'text or a list of lines', value);
}

/** HumanEval's tests define `check` and leave it to the harness to call. */
function checkCall(test: string, entryPoint: string | undefined): string[] {
  const definesCheck = /^(def|function) check\s*\(/m.test(test);
  if (!definesCheck || /^(?!def |function )[^#'"\n]*(?<![\w.])check\s*\(/m.test(test)) return [];
  if (entryPoint === undefined)
    throw badField('entry_point', "the function to pass to the test's check()", entryPoint);
  return [`check(${entryPoint})`];
}
