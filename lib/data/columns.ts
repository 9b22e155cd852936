// Which column of a row holds its id, its prompt and its answer.
import { isDeepStrictEqual } from 'node:util';
import type { CoppiceError } from '../core/errors.js';
import { markedOptions } from '../envs/rewards/choice/question.js';
import { openCell } from '../text/literal.js';
import { isMessage, normalizeMessages } from '../text/messages.js';
import { plain, sameName } from '../text/names.js';
import { badInput, byKeys, isRow, type Row } from '../text/record.js';

const USUAL_NAMES = {
  id: ['id', 'task_id'],
  prompt: ['prompt', 'question', 'problem', 'messages'],
  answer: ['answer', 'ground_truth', 'reward_model.ground_truth'],
  completion: ['completion', 'response'],
  reward: ['reward', 'rewards', 'score', 'scores'],
  logprobs: ['logprobs', 'logprob', 'token_logprobs', 'old_logprobs'],
  values: ['values'],
} as const;

/** A column that has a role only where none of the usual names has a value. */
interface Fallback {
  names: readonly string[];
  /** The row must have one of these too, since alone the name could mean anything. */
  beside?: readonly string[];
  /** And none of these. */
  without?: readonly string[];
  holds?(value: unknown): boolean;
  /** The part of the cell that has the role. */
  read?(value: unknown): unknown;
}

const isFilled = (value: unknown) => value !== '';
const isText = (value: unknown) => typeof value === 'string';
const isChat = (value: unknown): value is Row[] => Array.isArray(value) && isMessage(value[0]);
const isPrompt = (value: unknown) => (isText(value) && value.trim() !== '') || isChat(value);
const isNumber = (value: unknown) =>
  typeof value === 'number' || (isText(value) && /^-?\d+(\.\d+)?$/.test(value));
const isTruth = (value: unknown) =>
  typeof value !== 'object' && /^(true|false|[01](\.0)?)$/i.test(String(value));

const OPTIONS = ['choices', 'options', 'endings', 'option1', 'sol1', 'answerA'];

/** The first entry that fits counts. Two names of one entry are as ambiguous as two usual names. */
const FALLBACKS: Partial<Record<Role, readonly Fallback[]>> = {
  prompt: [
    { names: ['conversations', 'conversation'], holds: isChat }, // ShareGPT
    { names: ['instruction', 'query', 'question_stem', 'question_content'], holds: isPrompt },
    { names: ['text'], beside: ['test_list'], holds: isPrompt }, // MBPP
    { names: ['ctx'], beside: ['endings'], holds: isPrompt }, // HellaSwag
    { names: ['sentence', 'goal'], beside: OPTIONS, holds: isPrompt }, // WinoGrande, PIQA
    { names: ['instruct_prompt'], beside: ['complete_prompt'], holds: isPrompt }, // BigCodeBench
    { names: ['description'], beside: ['public_tests'], holds: isPrompt }, // CodeContests
    { names: ['input', 'inputs'], holds: isPrompt },
  ],
  answer: [
    { names: ['final_answer', 'expected_answer', 'correct_answer', 'gold_answer', 'answerKey'] },
    { names: ['answers', 'golden_answers'] },
    { names: ['mc1_targets'], read: (value) => markedOptions(value)?.[0] }, // TruthfulQA
    { names: ['correct_answers'], beside: ['best_answer'], holds: Array.isArray },
    { names: ['best_answer'] },
    { names: ['answer_number', 'correct_answer_num'] }, // MGSM, Belebele
    { names: ['answer_index', 'correct_option', 'gold'], beside: OPTIONS }, // MuSR, LogiQA, AGIEval
    { names: ['cop'], beside: ['opa'] }, // MedMCQA
    { names: ['label'], beside: OPTIONS },
    { names: ['correct'], beside: OPTIONS, holds: (value) => isText(value) && /^[A-Z]$/i.test(value) }, // AQuA
    { names: ['solution'] },
    { names: ['target', 'targets'], beside: ['input', 'inputs'] }, // BIG-Bench
  ],
  completion: [{ names: ['output'], beside: ['instruction', 'input'], without: ['chosen'], holds: isText }], // Alpaca
  reward: [
    {
      names: ['label', 'kto_tag'],
      beside: ['completion', 'response', 'output', 'messages', 'conversations'],
      without: OPTIONS,
      holds: isTruth,
    },
    { names: ['correctness_math_verify'], beside: ['generations'] }, // OpenR1
  ],
};

/** LeetCodeDataset's `prompt` holds the imports of the tests. */
const LEETCODE_COLUMNS = ['query', 'starter_code', 'entry_point'];

const IN_CELL = { isCell: true, keepsMedia: true };
const NO_MAP: ColumnMap = {};
const VERL_COLUMNS = ['prompt', 'reward_model'];

export type Role = keyof typeof USUAL_NAMES;
export const ROLES = Object.keys(USUAL_NAMES) as Role[];

/** Column names to use in place of the usual ones. Dots reach into nested objects. */
export type ColumnMap = Partial<Record<Role, string>>;

/** As a column's name in a map: do without a role that is optional. */
export const NO_COLUMN = 'none';

export interface Cell {
  /** Keys from the row down to the value, spelt as in the row. */
  path: string[];
  value: unknown;
}

/** Such as 'reward_model.ground_truth'. */
export const fieldName = ({ path }: Cell): string => path.join('.');

/** Undefined when the row has no value for the role. Throws when two columns could be meant. */
export function findCell(row: Row, role: Role, map: ColumnMap): Cell | undefined {
  const mapped = map[role];
  if (mapped !== undefined && Object.hasOwn(row, mapped) && row[mapped] != null)
    return { path: [mapped], value: row[mapped] };
  const isLeetCode = role === 'prompt' && mapped === undefined && LEETCODE_COLUMNS.every((name) => row[name]);
  if (isLeetCode) return { path: ['query'], value: row.query };
  const cells = roleFinder(role, map)(row);
  if (cells.length <= 1) return cells[0];
  // verl's scripts may leave the columns of the original data set beside their own.
  const isVerl = isRow(row.reward_model) && 'data_source' in row;
  const verls = isVerl && cells.find(({ path }) => VERL_COLUMNS.includes(path[0]));
  if (verls) return verls;
  const covers = role === 'prompt' ? coversPrompt : areEqual;
  const whole = cells.find((cell) => cells.every((other) => cell === other || covers(cell, other)));
  if (whole) return whole;
  const found = cells.map(fieldName);
  throw badInput(`the ${role} could be ${alternatives(found)}; choose with \`map: ${role}=${found[0]}\``);
}

const alternatives = (names: string[]) => names.map((name) => `'${name}'`).join(' or ');

function areEqual({ value: a }: Cell, { value: b }: Cell): boolean {
  const areScalars = typeof a !== 'object' && typeof b !== 'object';
  return areScalars ? String(a).trim() === String(b).trim() : isDeepStrictEqual(a, b);
}

/** Whether `whole` is `part` again, or was made of it: a question in a template, or the opening of a conversation. */
function coversPrompt(whole: Cell, part: Cell): boolean {
  const [a, b] = [whole.value, part.value];
  if (isChat(a) && isChat(b)) return b.every((message, i) => isDeepStrictEqual(message, a[i]));
  if (areEqual(whole, part)) return true;
  if (typeof b !== 'string' || !(isChat(a) || sameName(whole.path[0], 'prompt'))) return false;
  const messages = isChat(a) ? normalizeMessages(a, fieldName(whole), IN_CELL) : [{ role: '', content: a }];
  const reply = messages.findIndex(({ role }, i) => i > 0 && role === 'assistant');
  const opening = messages.slice(0, reply < 0 ? undefined : reply).flatMap(({ content }) => content);
  const bare = (text: unknown) => String(isRow(text) ? text.text : text).replace(/\s/g, '');
  return opening.map(bare).join('').includes(bare(b));
}

/** Whether the cell has its role for want of a usual name. */
export function isFallback({ path }: Cell, role: Role, map: ColumnMap): boolean {
  return map[role] === undefined && !USUAL_NAMES[role].some((name) => sameName(name, path.join('.')));
}

export function missingCell(row: Row, role: Role, map: ColumnMap): CoppiceError {
  const usual = [...USUAL_NAMES[role], ...(role === 'answer' ? ['solution'] : [])];
  const expected = `expected a value in ${alternatives(map[role] === undefined ? usual : [map[role]])}`;
  const fix = `name its column with \`map: ${role}=COLUMN\``;
  return badInput(`no ${role}: ${expected}, got the columns ${columnList(row)}; ${fix}`);
}

/** For messages. */
export function columnList(row: Row): string {
  const present = Object.keys(row).map((key) => (row[key] == null ? `${key} (null)` : key));
  return `[${present.slice(0, 20).join(', ')}]`;
}

/** The cell of one column, matched as the names of roles are. */
export function cellNamed(row: Row, name: string): Cell | undefined {
  if (Object.hasOwn(row, name) && row[name] != null) return { path: [name], value: row[name] };
  return finder([name], true)(row)[0];
}

/** Whether the row has such a column, even one that is null or lies in an object that is. */
export function hasColumn(row: Row, name: string): boolean {
  return Object.entries(row).some(([key, value]) => {
    if (sameName(key, name)) return true;
    if (!plain(name).startsWith(`${plain(key)}.`)) return false;
    const nested = openCell(value);
    return value == null || (isRow(nested) && hasColumn(nested, plain(name).slice(plain(key).length + 1)));
  });
}

/** The role that a column of this name would have. */
export function inferRole(name: string, map: ColumnMap = NO_MAP): Role | undefined {
  const has = (role: Role, value: unknown) => roleFinder(role, map)({ [name]: value }).length > 0;
  return ROLES.find((role) => has(role, 'text') || has(role, [{ role: 'user', content: '' }]));
}

type Finder = (row: Row) => readonly Cell[];

const NO_CELLS: readonly Cell[] = [];

const finders = new WeakMap<ColumnMap, Partial<Record<Role, Finder>>>();
const MAX_KEYS_CACHED = 4096;

function roleFinder(role: Role, map: ColumnMap): Finder {
  const byRole = finders.get(map) ?? {};
  if (byRole[role]) return byRole[role];
  finders.set(map, byRole);
  byRole[role] = map[role] === undefined ? usualFinder(role, map) : finder([map[role]], true);
  return byRole[role];
}

function usualFinder(role: Role, map: ColumnMap): Finder {
  // A column that was mapped to one role is no candidate for another.
  const taken = ROLES.map((other) => plain(map[other] ?? ''));
  const isFree = (name: string) => !taken.includes(plain(name));
  const free = (names: readonly string[]) => finder(names.filter(isFree));
  const [usual, solution] = [free(USUAL_NAMES[role]), free(role === 'answer' ? ['solution'] : [])];
  const fallbacks = (FALLBACKS[role] ?? []).map((fallback): Finder => {
    const { names, beside, without = [], holds = isFilled, read = (value) => value } = fallback;
    const [find, needed, barred] = [free(names), beside && finder(beside), finder(without)];
    return (row) => {
      const cells = find(row).filter(({ value }) => holds(value));
      if (cells.length === 0 || needed?.(row).length === 0 || barred(row).length > 0) return NO_CELLS;
      return cells.map(({ path, value }) => ({ path, value: read(value) }));
    };
  });
  return (row) => {
    const cells = usual(row);
    // A spreadsheet has empty text where JSON has null.
    let found: readonly Cell[] = cells.filter(({ value }) => value !== '');
    for (let i = 0; found.length === 0 && i < fallbacks.length; i++) found = fallbacks[i](row);
    if (found.length === 0) return cells;
    // A solution beside an answer is the working, unless it is merely another number.
    const [{ value: answer }, rivals] = [found[0], solution(row)];
    if (rivals.length === 0 || !isNumber(answer)) return found;
    return [...found, ...rivals.filter(({ value }) => isNumber(value) && Number(value) !== Number(answer))];
  };
}

/**
 * Finds the cells of `names`, in their order. A dotted name matches nested objects, a flattened key with the
 * dots in it and, with `opensText`, an object written out as text. Each key's spelling is judged once.
 */
export function finder(names: readonly string[], opensText = false): Finder {
  const wanted = names.map(plain);
  const known = new Map<string, { key: string; rank: number; inner?: Finder }[]>();
  const judge = (key: string) => {
    const given = plain(key);
    const matches = wanted.flatMap((name, rank) => {
      if (name === given) return { key, rank };
      return name.startsWith(`${given}.`)
        ? { key, rank, inner: finder([name.slice(given.length + 1)], opensText) }
        : [];
    });
    if (known.size < MAX_KEYS_CACHED) known.set(key, matches);
    return matches;
  };
  const matchesOf = byKeys((keys) =>
    keys.flatMap((key) => known.get(key) ?? judge(key)).sort((a, b) => a.rank - b.rank),
  );

  return (row) => {
    const matches = matchesOf(row);
    if (matches.length === 0) return NO_CELLS;
    const cells: Cell[] = [];
    for (const { key, inner } of matches) {
      const value = row[key];
      if (value == null) continue;
      if (inner) {
        const nested = opensText ? openCell(value) : value;
        for (const cell of isRow(nested) ? inner(nested) : [])
          cells.push({ path: [key, ...cell.path], value: cell.value });
      } else cells.push({ path: [key], value });
    }
    return cells;
  };
}
