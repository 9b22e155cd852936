// The math reward. reference.ts reads the row's answer and given.ts the completion's, each as a plain number where it
// is one. Numbers are compared exactly, and anything else by its shape and the values of the formulas in it.
// question.ts refuses an answer that only hands the question back.
import * as s from '../../../core/schema.js';
import { defineBuiltIn, type Factory } from '../../built-in.js';
import type { RewardInput } from '../../define.js';
import { afterReasoning } from '../../reasoning.js';
import { badField } from '../../rows.js';
import { divide, ratio, type Value } from './evaluate.js';
import { readNumber } from './final-number.js';
import { Formulas } from './formulas.js';
import { givenAnswer } from './given.js';
import { loadParser } from './parser.js';
import { asShare, isConverted, isSameQuantity } from './quantity.js';
import { allowsUnit, findQuestion, repeatsNumber, unfinishedFrom } from './question.js';
import { type Answer, type Reference, readReferences } from './reference.js';
import { sameShape } from './same-shape.js';
import { asIntervals, difference, isName, parseShape, type Shape } from './shape.js';

const USABLE_ANSWER =
  'a number, a formula or a few words, a solution that marks one with #### or \\boxed{}, or a list of those';

const MATH = {
  /** Load the LaTeX parser at set-up, outside any deadline. Default false: the first formula loads it. */
  preload: s.optional(s.boolean, false),
};

export type MathOptions = s.InputOf<typeof MATH>;

/** 1 when the completion's final answer equals the task's, else 0. */
export const math: Factory<MathOptions> = defineBuiltIn({
  name: 'math',
  version: 4,
  options: MATH,
  operational: ['preload'],
  isPure: true,
  create: ({ preload }) => ({
    async setUp() {
      if (preload) await loadParser();
    },
    reward: gradeMath,
  }),
  checkAnswer: checkMathAnswer,
});

/** A promise only when the comparison needs the parser. */
function gradeMath(input: RewardInput<unknown>): number | Promise<number> {
  const references = readReferences(input.answer);
  if (!references) throw badField('answer', USABLE_ANSWER, input.answer);
  const isRight = isCorrect(afterReasoning(input), references, findQuestion(input.prompt));
  return typeof isRight === 'boolean' ? Number(isRight) : isRight.then(Number);
}

export function checkMathAnswer(answer: unknown): string | undefined {
  return readReferences(answer) ? undefined : USABLE_ANSWER;
}

/** Whether the final answer of a text is one of the references, and more than the question handed back. */
function isCorrect(text: string, references: Reference[], question: string): boolean | Promise<boolean> {
  const pairs = references.flatMap((reference) => {
    const given = givenAnswer(text, reference, question);
    return given ? { given, reference } : [];
  });
  return withFormulas((formulas) =>
    pairs.some(({ given, reference }) => {
      if (isSameAnswer(given, reference, formulas))
        return !repeatsQuestion(given, reference, question, formulas);
      const [a, b] = [given.number, reference.number];
      return a && b && isConverted(a, b) && allowsUnit(question, a, b);
    }),
  );
}

/** A promise only when the work needs the parser. */
export function withFormulas<Result>(work: (formulas: Formulas) => Result): Result | Promise<Result> {
  const unparsed = new Formulas();
  const result = work(unparsed);
  return unparsed.neededParser ? loadParser().then((parse) => work(new Formulas(parse))) : result;
}

function isSameAnswer(answer: Answer, reference: Answer, formulas: Formulas): boolean {
  if (answer.number && reference.number) return isSameQuantity(answer.number, reference.number);
  if (answer.latex === reference.latex) return true;
  return sameShape(parseAnswer(answer), parseAnswer(reference), formulas);
}

function parseAnswer({ latex, number, unit }: Answer): Shape {
  const shape = parseShape(latex);
  return shape.kind === 'formula' ? { ...shape, unit: number?.unit ?? shape.unit ?? unit } : shape;
}

function repeatsQuestion(given: Answer, reference: Answer, question: string, formulas: Formulas): boolean {
  if (question === '') return false;
  const number = given.number ?? readNumber(given.latex);
  if (number && reference.number && repeatsNumber(number, reference.number, question)) return true;
  return unfinishedFrom(question, { ...given, number }, reference).some((asked) =>
    formulas.inAnyForm(() => sameShape(parseShape(asked), parseAnswer(reference), formulas)),
  );
}

/** Of the different answers with one key, so many are compared with the next. */
const MAX_COMPARISONS = 8;

/** For each answer, the first that equals it. Those that equal the reference are kept apart from the rest. */
export function firstEqual(answers: Answer[], reference: Answer | undefined, formulas: Formulas): Answer[] {
  const withKey = new Map<string, Answer[]>();
  const withSpelling = new Map<string, Answer>();
  let right: Answer | undefined;

  function firstFor(answer: Answer): Answer {
    if (reference && isSameAnswer(answer, reference, formulas)) {
      right ??= answer;
      return right;
    }
    const key = shapeKey(parseAnswer(answer), formulas);
    const alike = withKey.get(key) ?? [];
    withKey.set(key, alike);
    const first = alike.find((other) => formulas.inAnyForm(() => isSameAnswer(answer, other, formulas)));
    if (!first && alike.length < MAX_COMPARISONS) alike.push(answer);
    return first ?? answer;
  }

  return answers.map((answer) => {
    const spelling = JSON.stringify([answer.latex, [...(answer.number?.unit ?? [])]]);
    const first = withSpelling.get(spelling) ?? firstFor(answer);
    withSpelling.set(spelling, first);
    return first;
  });
}

const rounded = ({ re, im }: Value): string => `${re.toPrecision(6)} ${im.toPrecision(6)}`;
const keepLetters = (text: string): string => text.toLowerCase().replace(/\\text|[^\p{L}\d]/gu, '');

function valueKey(latex: string, formulas: Formulas): string {
  const number = readNumber(latex);
  const share = number && asShare(number);
  const value = share ? ratio(share.numerator, share.denominator) : formulas.values(latex).at(0);
  return value ? rounded(value) : keepLetters(latex);
}

/** What equal answers share, and few others. */
function shapeKey(shape: Shape, formulas: Formulas): string {
  const intervals = asIntervals(shape);
  if (intervals) return shapeKey(intervals, formulas);
  if (shape.kind === 'formula') return valueKey(shape.latex, formulas);
  if (shape.kind === 'words') return keepLetters(shape.text);
  if (shape.kind === 'ratio') return valueKey(`\\frac{${shape.terms[0]}}{${shape.terms[1]}}`, formulas);
  if ('items' in shape)
    return [...new Set(shape.items.map((item) => shapeKey(item, formulas)))].sort().join();
  if (shape.kind === 'equation' && isName(shape.sides[0])) return shapeKey(shape.value, formulas);
  // Multiples of each other are equal, and have the same ratio between their values at two points.
  const [first, second] = formulas.values(difference(shape.sides));
  return second ? rounded(divide(first, second)) : keepLetters(shape.sides.join());
}
