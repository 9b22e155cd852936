// Comparing formulas by their values at fixed points, which needs no algebra and gives the same verdict each time.

import { areSame, divide, evaluate, isKnown, magnitude, type Point, ratio, type Value } from './evaluate.js';
import { readNumber } from './final-number.js';
import { spelling } from './latex.js';
import type { Parse, Tree } from './parser.js';
import { areClose, isSameQuantity, type Quantity, toRatio } from './quantity.js';

/** The values that variables take: fractions, integers for n! and (-1)^n, and both signs for |x|. */
const RANGES: [least: number, most: number, denominator: number][] = [
  [10, 90, 101],
  [110, 400, 103],
  [500, 2000, 107],
  [2, 12, 1],
  [3, 20, 1],
  [5, 30, 1],
  [6, 41, 1],
  [-90, -10, 109],
  [-3000, -150, 113],
  [-900, 900, 127],
  [-900, 900, 131],
  [-900, 900, 137],
  [100_000, 900_000, 139],
  [-900_000, -100_000, 149],
];
/** From this point on, for |x - 50|, rounding errors are too large, so only exact values count. */
const FIRST_FAR = 12;

/** A variable's value at a point depends on its name alone. */
function valueAt(index: number, name: string): Value {
  const [least, most, denominator] = RANGES[index];
  let hash = index + 1;
  for (const letter of `${name}..`) {
    hash = Math.imul(hash ^ letter.charCodeAt(0), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return ratio(BigInt(least + ((hash >>> 0) % (most - least + 1))), BigInt(denominator));
}

interface Sample {
  value: Value;
  isReal: boolean;
}

/** At each point, or undefined where it has no value. A constant is evaluated once. */
function sampleTree(tree: Tree): (Sample | undefined)[] {
  let hasVariables = false;
  const sample = (index: number): Sample | undefined => {
    const point: Point = {
      variable(name) {
        hasVariables = true;
        return valueAt(index, name);
      },
    };
    const value = evaluate(tree, point);
    const counts = index < FIRST_FAR ? isKnown(value) : value.exact !== undefined;
    return counts ? { value, isReal: !point.leftTheReals } : undefined;
  };
  const first = sample(0);
  return RANGES.map((_, index) => (index > 0 && hasVariables ? sample(index) : first));
}

/** As for two plain numbers: a decimal may be rounded. */
function hasValue(number: Quantity, value: Value): boolean {
  if (value.exact) return areClose(number, { numerator: value.exact[0], denominator: value.exact[1] });
  if (areSame(ratio(number.numerator, number.denominator), value)) return true;
  if (value.im !== 0 || number.places === undefined) return false;
  const [numerator, denominator] = toRatio(value.re.toExponential(16));
  return areClose(number, { numerator, denominator });
}

/** 2e-1 is a fifth, unless the other side has Euler's number too. */
const isOfEuler = (latex: string, other: string): boolean =>
  /^\d+e[-+]\d$/.test(latex) && /(?<!\\[a-z]*)e/.test(other) && !readNumber(other);

/** Remembers what it has evaluated, so make one for each completion or task. */
export class Formulas {
  /** Without a parser, a verdict that needed one sets this, and counts for nothing. */
  neededParser = false;
  readonly #samples = new Map<string, (Sample | undefined)[]>();
  readonly #trees = new Map<string, Tree | undefined>();
  #ignoresForm = false;

  constructor(private readonly parse?: Parse) {}

  /** During `compare`, work that is left undone counts as done. */
  inAnyForm(compare: () => boolean): boolean {
    this.#ignoresForm = true;
    const verdict = compare();
    this.#ignoresForm = false;
    return verdict;
  }

  equal(given: string, reference: string): boolean {
    if (given === '') return false;
    if (spelling(given) === spelling(reference)) return true;
    const a = isOfEuler(given, reference) ? undefined : readNumber(given);
    const b = isOfEuler(reference, given) ? undefined : readNumber(reference);
    if (a && b) return isSameQuantity(a, b);
    const number = a ?? b;
    if (number) {
      const values = this.values(a ? reference : given);
      if (values.length >= 2 && values.every((value) => hasValue(number, value))) return true;
      if (!number.unit) return false; // else, as in "2 m", its letters may be variables
    }
    const pairs = this.#pairs(given, reference);
    return pairs.length > 0 && pairs.every(([x, y]) => areSame(x, y));
  }

  /** Of two that are equal: whether the given one leaves no arithmetic undone, or the reference is no plain number. */
  isFinished(given: string, reference: string): boolean {
    if (this.#ignoresForm || !readNumber(reference) || readNumber(given) || isOfEuler(reference, given))
      return true;
    if (spelling(given) === spelling(reference)) return true;
    const tree = given.includes('\\div') ? undefined : this.#tree(given);
    return tree !== undefined && isWorkedOut(tree);
  }

  /** At the points where it has one. */
  values(latex: string): Value[] {
    return this.#evaluated(latex).flatMap((sample) => sample?.value ?? []);
  }

  /** The sign of the constant by which one is a multiple of the other, or 0 if there is none. */
  factor(given: string, reference: string): number {
    const pairs = this.#pairs(given, reference).filter((pair) => pair.some((value) => magnitude(value) > 0));
    const factors = pairs.map(([x, y]) => divide(x, y));
    const varies = pairs.some(([, y]) => !areSame(y, pairs[0][1]));
    return varies && factors.every((factor) => areSame(factor, factors[0])) ? Math.sign(factors[0].re) : 0;
  }

  /** Where both are defined, and over the reals if they can be: ln(x^2) is 2 ln(x). */
  #pairs(given: string, reference: string): [Value, Value][] {
    const [a, b] = [this.#evaluated(given), this.#evaluated(reference)];
    const defined = a.flatMap((x, i) => (x && b[i] ? [[x, b[i]]] : []));
    const overReals = defined.filter(([x, y]) => x.isReal && y.isReal);
    const pairs = overReals.length >= 2 ? overReals : defined;
    return pairs.length >= 2 ? pairs.map(([x, y]) => [x.value, y.value]) : [];
  }

  #evaluated(latex: string): (Sample | undefined)[] {
    const known = this.#samples.get(latex);
    if (known) return known;
    const tree = this.#tree(latex);
    const samples = tree === undefined ? [] : sampleTree(tree);
    this.#samples.set(latex, samples);
    return samples;
  }

  #tree(latex: string): Tree | undefined {
    if (!this.parse) this.neededParser = true;
    if (!this.#trees.has(latex)) this.#trees.set(latex, this.parse?.(latex));
    return this.#trees.get(latex);
  }
}

// Whether a formula is a way to write a number, or arithmetic that is still to be done.

const SUMS_AND_PRODUCTS = ['Add', 'Subtract', 'Multiply', 'InvisibleOperator'];
const QUOTIENTS = ['Divide', 'Rational'];

/** Without the signs and brackets around it. */
function bare(tree: Tree): Tree {
  return Array.isArray(tree) && ['Negate', 'Delimiter'].includes(tree[0]) && tree.length > 1
    ? bare(tree[1])
    : tree;
}

function findOperands(tree: Tree, operators: string[]): Tree[] | undefined {
  const node = bare(tree);
  return Array.isArray(node) && operators.includes(node[0]) ? node.slice(1) : undefined;
}

const listLeaves = (tree: Tree): Tree[] => (Array.isArray(tree) ? tree.slice(1).flatMap(listLeaves) : [tree]);
const isNumeral = (tree: Tree): boolean => !Array.isArray(bare(tree)) && typeof bare(tree) !== 'string';

function has(tree: Tree, operators: string[]): boolean {
  return (
    Array.isArray(tree) && (operators.includes(tree[0]) || tree.slice(1).some((part) => has(part, operators)))
  );
}

/** A numeral, a fraction of two, an angle such as 5\pi/6, or something short with one numeral in it at most. */
function isSimple(tree: Tree): boolean {
  const leaves = listLeaves(tree);
  if (leaves.length <= 4 && leaves.filter(isNumeral).length <= 1) return !has(tree, ['Floor', 'Ceil']);
  const isAngle = (part: Tree) => listLeaves(part).length === 2 && listLeaves(part).includes('Pi');
  return findOperands(tree, QUOTIENTS)?.every((part) => isNumeral(part) || isAngle(part)) ?? false;
}

/** That, or one power, root, factorial, binomial or function of such. */
function isTerm(tree: Tree): boolean {
  if (isSimple(tree)) return true;
  const node = bare(tree);
  if (!Array.isArray(node) || [...SUMS_AND_PRODUCTS, ...QUOTIENTS].includes(node[0])) return false;
  return node.slice(1).every(isSimple);
}

/** Only a few forms pass, since a product has any number of disguises: 7^1 \cdot 8, 7 / (1/8), \ln((e^7)^8). */
function isWorkedOut(tree: Tree): boolean {
  if (isTerm(tree)) return true;
  const [top, bottom] = findOperands(tree, QUOTIENTS) ?? [];
  if (bottom !== undefined) {
    const multiplies = has(top, QUOTIENTS) || has(bare(bottom), [...QUOTIENTS, 'Negate']);
    return isTerm(top) && isTerm(bottom) && (bare(top) === 1 || !multiplies);
  }
  const [mantissa, scale, ...more] = findOperands(tree, ['Multiply']) ?? [];
  const [base, exponent] = (scale !== undefined && findOperands(scale, ['Power'])) || [];
  return base === 10 && more.length === 0 && isSimple(mantissa) && isNumeral(exponent);
}
