// Whether two answers say the same.
import { readNumber } from './final-number.js';
import type { Formulas } from './formulas.js';
import { spelling } from './latex.js';
import { areEqual } from './quantity.js';
import { asIntervals, difference, formula, isName, namesDiffer, type Shape } from './shape.js';
import { unitsAgree } from './units.js';

type Of<Kind> = Shape & { kind: Kind };

/** Members are compared each with each, so their number is bounded. */
const MAX_MEMBERS = 64;

export function sameShape(given: Shape, reference: Shape, formulas: Formulas): boolean {
  const same = (a: Shape, b: Shape) => sameShape(a, b, formulas);
  const inOrder = (a: Shape[], b: Shape[]) => a.length === b.length && a.every((item, i) => same(item, b[i]));
  const inAnyOrder = (a: Shape[], b: Shape[]) =>
    a.length <= Math.max(MAX_MEMBERS, b.length) &&
    a.every((item) => b.some((other) => same(item, other))) &&
    b.every((other) => a.some((item) => same(item, other)));

  if (given.kind === 'equation' && reference.kind === 'equation')
    return sameEquation(given, reference, formulas);
  if (given.kind === 'equation') {
    if (!statesValue(given) && !statesResult(given)) return false;
    return (
      same(given.value, reference) ||
      (isExplained(given, formulas) && same(formula(given.sides[0]), reference))
    );
  }
  if (reference.kind === 'equation' && given.kind !== 'list') {
    return statesValue(reference) && same(given, reference.value);
  }
  if (given.kind === 'inequality' && reference.kind === 'inequality') {
    return sameInequality(given, reference, formulas);
  }
  if (isCollection(given) && isCollection(reference)) return inAnyOrder(given.items, reference.items);

  const [a, b] = [asIntervals(given), asIntervals(reference)];
  if ((a || b) && (a ?? given).kind === (b ?? reference).kind) return same(a ?? given, b ?? reference);
  if (given.kind === 'union' && reference.kind === 'union') return inAnyOrder(given.items, reference.items);
  if (given.kind === 'sequence' && reference.kind === 'sequence') {
    return given.brackets === reference.brackets && inOrder(given.items, reference.items);
  }
  if (given.kind === 'matrix' && reference.kind === 'matrix') {
    return given.columns === reference.columns && inOrder(given.items, reference.items);
  }
  if (isVector(given) && isVector(reference) && inOrder(coordinates(given), coordinates(reference)))
    return true;
  // One answer said twice, or a set of one.
  if (isCollection(given)) return inAnyOrder(given.items, [reference]);
  if (isCollection(reference)) return inAnyOrder([given], reference.items);
  if (given.kind === 'ratio' || reference.kind === 'ratio')
    return inOrder(quotients(given), quotients(reference));
  if (!isLeaf(given) || !isLeaf(reference)) return false;
  if (given.kind === 'formula' && reference.kind === 'formula') {
    const { latex, entry = latex, unit } = given;
    if (formulas.equal(latex, reference.latex))
      return unitsAgree(unit, reference.unit) && formulas.isFinished(entry, reference.latex);
  }
  return sameWords(given, reference);
}

const isCollection = (shape: Shape): shape is Of<'list' | 'set'> =>
  shape.kind === 'list' || shape.kind === 'set';
const isLeaf = (shape: Shape): shape is Of<'formula' | 'words'> =>
  shape.kind === 'formula' || shape.kind === 'words';

function isVector(shape: Shape): shape is Of<'list' | 'sequence' | 'matrix'> {
  if (shape.kind === 'matrix') return shape.columns === 1 || shape.columns === shape.items.length;
  return shape.kind === 'list' || (shape.kind === 'sequence' && shape.brackets === '()');
}

/** "y = 2, x = 5" is (5, 2). */
function coordinates({ items }: Of<'list' | 'sequence' | 'matrix'>): Shape[] {
  if (!items.every((item) => item.kind === 'equation')) return items;
  return items.toSorted((a, b) => (a.sides[0] < b.sides[0] ? -1 : 1));
}

/** 6:8 is 3/4. */
function quotients(shape: Shape): Shape[] {
  if (shape.kind !== 'ratio') return [shape];
  return shape.terms.slice(1).map((term) => formula(`\\frac{${shape.terms[0]}}{${term}}`));
}

/** Letter case tells variables apart, but not words. */
function sameWords(a: Of<'formula' | 'words'>, b: Of<'formula' | 'words'>): boolean {
  const [first, second] = [a, b].map((leaf) => (leaf.kind === 'words' ? leaf.text : leaf.latex));
  const hasWords = a.kind === 'words' || b.kind === 'words' || /^(?:yes|no|odd)$/i.test(first);
  const letters = (text: string) =>
    text.toLowerCase().replace(/\\text|\b(?:an?|the) (?=\p{L})|(?<=\p{L})\.|[{}() ]/gu, '');
  return hasWords && letters(first) !== '' && letters(first) === letters(second);
}

const isConstant = (latex: string): boolean =>
  !/[a-df-z]/i.test(latex.replace(/\\text\{[^{}]*\}|\\[a-z]+/g, ''));

/** "x = 5" and "\sqrt{25} = 5" give the value 5. "x^2 = 5" and "x = 3 = 5" do not. */
function statesValue({ sides }: Of<'equation'>): boolean {
  return (isName(sides[0]) || isConstant(sides[0])) && numbersAgree(sides);
}

/** "56 = 7 \times 8" gives its number first. */
function isExplained({ sides }: Of<'equation'>, formulas: Formulas): boolean {
  return readNumber(sides[0]) !== undefined && formulas.equal(sides[sides.length - 1], sides[0]);
}

/** What a problem may ask for, which as a reference would be an equation: "m + n = 5", "\sin 2x = 1". */
function statesResult({ sides }: Of<'equation'>): boolean {
  const isAskedFor = /^[a-z](?: ?\+ ?[a-z])+$|^\\(?:sin|cos|tan|log|ln)[^-+]*$/i.test(sides[0]);
  return isAskedFor && numbersAgree(sides);
}

function numbersAgree(sides: string[]): boolean {
  const numbers = sides.flatMap((side) => readNumber(side) ?? []);
  return numbers.every((number) => areEqual(number, numbers[0]));
}

const areSpeltAlike = (a: string[], b: string[]): boolean => spelling(a.join('=')) === spelling(b.join('='));

function sameEquation(given: Of<'equation'>, reference: Of<'equation'>, formulas: Formulas): boolean {
  if (areSpeltAlike(given.sides, reference.sides)) return true;
  const [left, expectedLeft] = [given.sides[0], reference.sides[0]];
  if (statesValue(given) && statesValue(reference) && !namesDiffer(left, expectedLeft)) {
    const isAlike = isName(left) || isName(expectedLeft) || formulas.equal(left, expectedLeft);
    if (isAlike && sameShape(given.value, reference.value, formulas)) return true;
  }
  if (given.sides.length !== 2) return false;
  const [right, expectedRight] = [given.sides[1], reference.sides[reference.sides.length - 1]];
  // Where the answer is x = 5, "2x + 3 = 13" is still to be solved. "5 = x" and the line "x - 5 = 0" are not.
  if (isName(expectedLeft) && isConstant(expectedRight)) {
    const isLine = /^[a-z] ?[-+] ?[\d.]+$/.test(left) && right === '0';
    if (!isLine && !(isName(right) && formulas.isFinished(left, expectedRight))) return false;
  }
  return formulas.factor(difference(given.sides), difference(reference.sides)) !== 0;
}

function sameInequality(given: Of<'inequality'>, reference: Of<'inequality'>, formulas: Formulas): boolean {
  if (given.signs.join() !== reference.signs.join()) return false;
  if (areSpeltAlike(given.sides, reference.sides)) return true;
  const isSame =
    given.sides.every((side, i) => formulas.equal(side, reference.sides[i])) ||
    (given.signs.length === 1 && formulas.factor(difference(given.sides), difference(reference.sides)) > 0);
  return (
    isSame &&
    given.sides.every((side, i) => !isConstant(side) || formulas.isFinished(side, reference.sides[i]))
  );
}
