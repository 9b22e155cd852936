// What data sets keep in other columns than the question, although it cannot be answered without them.

import type { Message } from '../../core/policy.js';
import { choiceColumns, readChoices } from '../../envs/rewards/choice/question.js';
import { openCell } from '../../text/literal.js';
import { plain } from '../../text/names.js';
import { byKeys, isRow, type Row } from '../../text/record.js';
import { type Cell, type ColumnMap, findCell, finder } from '../columns.js';
import { transcriptTurns } from './row-messages.js';

export type TextPrompt = string | readonly Message[];

interface PartRules {
  map: ColumnMap;
  choicesColumn?: string;
  /** The columns that a template places itself. */
  placed?: readonly string[];
  audience: Audience;
}

/**
 * Who gets the prompt: a chat template, a model that reads plain text, or an environment's `reset`. That one opens
 * the conversation itself, and may mean the model to search for the passage.
 */
export type Audience = 'chat' | 'text' | 'reset';

interface Part {
  columns: readonly string[];
  /** The prompt's column must have one of these names. */
  beside?: readonly string[];
  isPassage?: boolean;
  /** The question with the part, unless it has it already. */
  add(question: string, value: unknown): string;
}

const PARTS: readonly Part[] = [
  // SQuAD, Dolly, BoolQ, RACE, SVAMP
  {
    columns: ['context', 'passage', 'article', 'body', 'narrative', 'flores_passage', 'premise'],
    isPassage: true,
    beside: ['question', 'instruction', 'query'],
    add: (question, text) => (lacks(question, text) ? `${text}\n\n${question}` : question),
  },
  // Alpaca, whose inputs may be so short that the instruction has them by chance
  {
    columns: ['input'],
    beside: ['instruction'],
    add: (question, text) => (isText(text) || typeof text === 'number' ? `${question}\n\n${text}` : question),
  },
  // APPS, TACO
  {
    columns: ['starter_code'],
    add: (question, code) =>
      lacks(question, code) ? `${question}\n\n\`\`\`python\n${code.trimEnd()}\n\`\`\`` : question,
  },
  // MBPP names the function in its tests alone. Showing them all would pay for a table of their values.
  {
    columns: ['test_list'],
    add(question, tests) {
      const [first] = asList(tests);
      const isNamed = /^[ \t]*(assert|def) /m.test(question) || !lacks(question, first);
      return isNamed ? question : `${question}\n\nYour code should pass this test:\n${first}`;
    },
  },
];

const FINDERS = PARTS.map(({ columns }) => finder(columns));
const SYSTEM_COLUMNS = ['system_prompt', 'system'];
const SYSTEM = finder(SYSTEM_COLUMNS);
const HISTORY = finder(['history']);
const ALL = finder([...PARTS.flatMap(({ columns }) => columns), ...SYSTEM_COLUMNS, 'history', 'tools']);

/** A label such as 'B.' or '(2)', or the start of a line or a quotation, at the end of a text. */
const BEFORE_OPTION =
  /(?:[\n"'][^\p{L}\p{N}]*|(?<![\p{L}\p{N}])(?:[A-Za-z]|\d\d?) ?[).:\]}\t、．）：-][^\p{L}\p{N}]*)$/u;

/** One word, or a few with a digit, as in 'Claude 3 Opus'. */
const MODEL_NAME = /^(?:[\w./:@+-]+|(?=.{0,40}\d)[\w./:@+-]+(?: [\w./:@+()-]+){1,3}(?<!\.))$/;

/** The same value if the row adds nothing. */
export function withParts(prompt: TextPrompt, row: Row, rules: PartRules): TextPrompt {
  const turns = rules.audience === 'chat' && typeof prompt === 'string' ? transcriptTurns(prompt) : undefined;
  const given = turns?.at(-1)?.content === '' ? turns.slice(0, -1) : prompt;
  if (!ALL(row).length && choiceColumns(row, rules).length === 0) return given;
  const own = plain(findCell(row, 'prompt', rules.map)?.path.join('.') ?? '');
  const taken = [...Object.values(rules.map), ...(rules.placed ?? [])].map(plain);
  const isFree = (column: string) => !taken.includes(plain(column)) && plain(column) !== own;
  const cells = Object.fromEntries(Object.entries(row).filter(([name]) => isFree(name)));

  if (typeof given !== 'string') {
    // A conversation was put together already, and only a question without its options is plainly incomplete.
    const at = given.findLastIndex(({ role }) => role === 'user');
    const said = given.map(({ content }) => content).filter(isText);
    const list = missingOptions(said.join('\n'), cells, rules);
    if (!list || typeof given[at]?.content !== 'string') return given;
    return given.with(at, { ...given[at], content: withOptions(given[at].content, list) });
  }

  let question = given;
  for (const [i, { beside, isPassage, add }] of PARTS.entries()) {
    if (isPassage && rules.audience === 'reset') continue;
    const [cell] = !beside || beside.includes(own) ? FINDERS[i](cells) : [];
    if (cell && !(isPassage && mayBeReply(cell, row, rules.map))) question = add(question, cell.value);
  }
  const list = missingOptions(question, isRow(row.question) ? row : cells, rules);
  if (list) question = withOptions(question, list);

  // LLaMA-Factory's earlier turns, as pairs
  const history = own === 'instruction' && rules.audience !== 'reset' ? asList(HISTORY(cells)[0]?.value) : [];
  const arePairs = history.length > 0 && history.every((pair) => Array.isArray(pair) && pair.length === 2);
  if (!arePairs) return question;
  const texts = [...history.flat(), question];
  return texts.map((text, i) => ({ role: i % 2 ? 'assistant' : 'user', content: String(text) }));
}

/** In a forum's dump, the `body` beside a question is the reply to it. */
function mayBeReply({ path, value }: Cell, row: Row, map: ColumnMap): boolean {
  const answer = findCell(row, 'answer', map);
  return plain(path[0]) === 'body' && (!answer || answer.value === value);
}

/** They go before a last line that asks for the answer. */
function withOptions(question: string, list: string): string {
  const at = question.search(/\n(?:Answer|A|Assistant): ?$/);
  return at < 0
    ? `${question}\n\n${list}`
    : `${question.slice(0, at).trimEnd()}\n\n${list}${question.slice(at)}`;
}

/** OpenOrca's and ShareGPT's. In a log of evaluations, `system` has a model's name. */
export function findSystem(row: Row, map: ColumnMap): string | undefined {
  const [cell] = SYSTEM(row);
  if (!cell || !isText(cell.value)) return undefined;
  const name = plain(cell.path[0]);
  const isMapped = Object.values(map).some((each) => plain(each) === name);
  return isMapped || (name === 'system' && MODEL_NAME.test(cell.value)) ? undefined : cell.value;
}

const presentParts = byKeys((keys) =>
  ALL(Object.fromEntries(keys.map((name) => [name, true]))).map(({ path }) => path[0]),
);

/** The columns that a run must keep for the row's prompt to be made again. */
export function partColumns(row: Row, rules: Pick<PartRules, 'choicesColumn'>): string[] {
  return [...presentParts(row), ...choiceColumns(row, rules)];
}

/** Lines such as 'A. Oak', under the letters that the multiple-choice reward reads. */
function missingOptions(question: string, row: Row, { choicesColumn }: PartRules): string | undefined {
  const choices = readChoices(row, { choicesColumn });
  if (typeof choices === 'string') return undefined;
  const letter = (i: number) => String.fromCharCode(65 + i);
  const texts = choices.texts.map((text) => text.trim());
  if (texts.every((text, i) => text === letter(i)) || texts.every((text) => isListed(question, text)))
    return undefined;
  return texts.map((text, i) => `${letter(i)}. ${text}`).join('\n');
}

/** In 'Which is larger, 2 or 3?' the options occur, and are not listed. */
function isListed(question: string, option: string): boolean {
  if (option === '') return true;
  for (let at = question.indexOf(option); at >= 0; at = question.indexOf(option, at + option.length))
    if (BEFORE_OPTION.test(question.slice(Math.max(0, at - 12), at))) return true;
  return false;
}

function isText(value: unknown): value is string {
  return typeof value === 'string' && value.trim() !== '';
}

function lacks(question: string, part: unknown): part is string {
  return isText(part) && !question.includes(part.trim());
}

function asList(value: unknown): unknown[] {
  const list = openCell(value);
  return Array.isArray(list) ? list : [];
}
