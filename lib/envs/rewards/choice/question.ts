// The options of a row, and which of them is right.

import { isList } from '../../../core/check.js';
import { describe } from '../../../core/errors.js';
import { hashOf } from '../../../core/hash.js';
import * as s from '../../../core/schema.js';
import { parseLiteral } from '../../../text/literal.js';
import { byKeys, isRow, type Row } from '../../../text/record.js';

export const MULTIPLE_CHOICE = {
  /** The column that lists the options. Default: `choices`, `options` or `endings`, else a column for each. */
  choicesColumn: s.optional(s.string),
  /** The index of the first option, where the answer is an index. Default 0, and 1 beside `option1`. */
  indexBase: s.optional(s.integer(0, 1)),
};

export type MultipleChoiceOptions = s.InputOf<typeof MULTIPLE_CHOICE>;

export interface Choices {
  /** Empty when only the prompt has them. */
  texts: string[];
  /** The row's own names for them, if it has any. */
  labels: string[];
  /** The index of the first, where the layout counts from 1. */
  base?: 1;
}

export const MAX_CHOICES = 26;
export const letterIndex = (letter: string): number => letter.toUpperCase().charCodeAt(0) - 65;

const isText = (value: unknown) => ['string', 'number', 'bigint'].includes(typeof value);
const isTexts = (value: unknown): value is unknown[] => Array.isArray(value) && value.every(isText);

const LISTING = /^(?:choices|options|endings|mc1_targets)$/i;
const MARKED = /^mc1_targets$/i;
/** A column for each option: A or option_a, MedMCQA's opa, WinoGrande's option1, PIQA's sol1, Belebele's mc_answer1. */
const LETTERED = /^(?:([A-Z])|(?:[Oo]ption|[Cc]hoice)[ _]?([A-Za-z])|answer([A-Z])|op([a-e]))$/;
const NUMBERED = /^(?:option|choice|sol|mc_answer)[ _]?([1-9])$/i;
/** GPQA and SciQ keep the right option apart from the wrong ones. */
const RIGHT = /^correct[ _]answer$/i;
const WRONG = /^(?:incorrect[ _]answer|distractor)[ _]?\d$/i;
const ANSWER = /^(?:answer|solution|ground_truth|reward_model)/i;

/** One column that lists the options, or one for each. Empty if the row has none. */
export function choiceColumns(row: object, { choicesColumn }: MultipleChoiceOptions): readonly string[] {
  if (choicesColumn !== undefined) return [choicesColumn];
  const listing = listingColumns(row).find((key) => (row as Row)[key] != null);
  if (listing !== undefined) return [listing];
  const { question } = row as Row;
  return isRow(question) && question.choices ? ['question'] : optionColumns(row);
}

const listingColumns = byKeys((keys) => keys.filter((key) => LISTING.test(key)));

const optionColumns = byKeys((keys) => {
  const [right, wrong] = [keys.find((key) => RIGHT.test(key)), keys.filter((key) => WRONG.test(key))];
  // Beside another answer, someone has put the options in an order already.
  if (right && wrong.length > 0 && !keys.some((key) => ANSWER.test(key))) return [right, ...wrong];
  const each: string[] = [];
  for (const key of keys) {
    const [letter, number] = [LETTERED.exec(key)?.slice(1).join(''), NUMBERED.exec(key)?.[1]];
    if (letter || number) each[letter ? letterIndex(letter) : Number(number) - 1] = key;
  }
  const gap = [...each, undefined].indexOf(undefined);
  // A and B alone may be the two numbers of a sum.
  return gap >= (each[0]?.length > 1 ? 2 : 3) ? each.slice(0, gap) : [];
});

/** A string says what is wrong with the row. */
export function readChoices(task: unknown, options: MultipleChoiceOptions): Choices | string {
  const row = (task ?? {}) as Record<string, unknown>;
  const columns = choiceColumns(row, options);
  if (columns.length === 0) return { texts: [], labels: [] };
  const [first] = columns;
  const cells = columns.map((name) => row[name]);
  // In a table, a question with fewer options than others leaves its last cells empty.
  const value =
    columns.length > 1 ? cells.slice(0, cells.findLastIndex((cell) => cell != null) + 1) : cells[0];
  const isMarked = MARKED.test(first);
  const listed = typeof value === 'string' ? listedIn(value) : value;
  const choices = parseOptions(isMarked ? markedOptions(listed) : listed);
  if (!choices || choices.texts.length < 2 || choices.texts.length > MAX_CHOICES) {
    const expected = `2 to ${MAX_CHOICES} options, as a list, as { text, label } lists or by letter`;
    return `${columns.join(', ')}: expected ${expected}, got ${describe(value)}`;
  }
  if (isMarked || RIGHT.test(first)) return mixed(choices);
  if (/^(?:option[ _]?1|mc_answer1|answerA)$/i.test(first)) return { ...choices, base: 1 };
  return withoutLetters(choices);
}

/** TruthfulQA's `{ choices, labels }` or `{ text: label }`, with the right option first. Undefined unless there is just one. */
export function markedOptions(cell: unknown): unknown[] | undefined {
  const value = Object(typeof cell === 'string' ? parseLiteral(cell) : cell);
  const { choices = Object.keys(value), labels = Object.values(value) } = value;
  if (!Array.isArray(choices) || !Array.isArray(labels)) return undefined;
  const right = choices.filter((_, i) => labels[i] === 1);
  return right.length === 1 ? [...right, ...choices.filter((_, i) => labels[i] !== 1)] : undefined;
}

/** A literal, or MathQA's 'a ) 38 , b ) 27.6'. */
function listedIn(text: string): unknown {
  return text.startsWith('a ) ') ? text.slice(4).split(/ , [b-e] \) /) : parseLiteral(text);
}

/** Where the first option is always the right one, a policy would learn to say A. The answer names one by its text. */
function mixed({ texts }: Choices): Choices {
  const keyed = texts.map((text) => ({ text, key: hashOf([text, texts]) }));
  const sorted = keyed.sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ text }) => text.trim());
  return { texts: sorted, labels: sorted };
}

/** AQuA's options bring their letters, as in 'A)21'. */
function withoutLetters(choices: Choices): Choices {
  const labelled = choices.texts.map((text) => /^\s*\(?([A-Z])[).:](.+)$/s.exec(text));
  const hasLetters = labelled.every((match, i) => match && letterIndex(match[1]) === i);
  return hasLetters ? { ...choices, texts: labelled.map((match) => match?.[2] ?? '') } : choices;
}

function parseOptions(value: unknown): Choices | undefined {
  if (isTexts(value)) return { texts: value.map(String), labels: [] };
  if (typeof value !== 'object' || value === null) return undefined;
  // The `choices` of a logged API response are the model's completions.
  if (Array.isArray(value) && value.some((each) => isRow(each) && 'finish_reason' in each)) return undefined;
  if (Array.isArray(value))
    return parseOptions({
      text: value.map((each) => each?.text),
      label: value.flatMap((each) => each?.label ?? []),
    });
  if ('choices' in value) return parseOptions(value.choices);
  const { text, label = [] } = value as { text?: unknown; label?: unknown };
  if (isTexts(text) && isTexts(label)) return { texts: text.map(String), labels: label.map(String) };
  const entries = Object.entries(value)
    .filter(([, each]) => each !== null)
    .sort(([a], [b]) => letterIndex(a) - letterIndex(b));
  const isByLetter = entries.every(
    ([key, each], i) => key.length === 1 && letterIndex(key) === i && isText(each),
  );
  return isByLetter ? { texts: entries.map(([, each]) => String(each)), labels: [] } : undefined;
}

/** Signs and decimal points stay, since options may differ in nothing else. */
export function comparable(text: string): string {
  return text
    .toLowerCase()
    .replace(/[*$"`]/g, '')
    .replace(/\s+/g, ' ')
    .trim()
    .replace(/\.$/, '');
}

/** The option with this text, or -1. Letter case decides between options such as Aa and AA. */
export function indexOfText(text: string, texts: string[]): number {
  const wanted = comparable(text);
  const alike = texts.flatMap((each, i) => (wanted !== '' && comparable(each) === wanted ? i : []));
  if (new Set(alike.map((i) => texts[i])).size <= 1) return alike[0] ?? -1;
  return alike.find((i) => texts[i].trim() === text.trim().replace(/\.$/, '')) ?? -1;
}

/** The index of the right option. A string says what was expected. */
export function rightChoice(
  answer: unknown,
  { texts, labels, base }: Choices,
  indexBase: number = base ?? 0,
): number | string {
  const count = texts.length || MAX_CHOICES;
  const last = String.fromCharCode(64 + count);
  const expected = `a letter from A to ${last}, an index from ${indexBase} to ${count - 1 + indexBase} or an option's text`;
  // Several may be alternatives, or all be asked for.
  if (isList(answer) && answer.length === 1) return rightChoice(answer[0], { texts, labels }, indexBase);
  if (!isText(answer)) return expected;
  const written = String(answer).trim();
  const isString = typeof answer === 'string';
  if ((isString || labels === texts) && labels.includes(written)) return labels.indexOf(written);

  const letter = /^\(?([a-z])[).]?$/i.exec(written)?.[1];
  const index = letter ? letterIndex(letter) : /^\d+$/.test(written) ? Number(written) - indexBase : -1;
  const byText = isString ? indexOfText(written, texts) : -1;
  if (index < 0 || index >= count) return byText >= 0 ? byText : expected;
  if (letter || byText < 0 || byText === index) return index;
  return 'a letter, since these digits are the index of one option and the text of another';
}
