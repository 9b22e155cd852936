// The structure of an answer. The formulas at its leaves stay LaTeX.

import { normalize, splitOutside, splitUnit, tokenize, unwrap } from './latex.js';
import { NAME } from './markers.js';
import type { Unit } from './units.js';

export type Shape =
  /** `entry` is what stood in a matrix, if a factor stood before that. */
  | { kind: 'formula'; latex: string; unit?: Unit; entry?: string }
  | { kind: 'words'; text: string }
  /** A 'list' has no brackets, and may stand for a set or a tuple. */
  | { kind: 'list' | 'set' | 'union'; items: Shape[] }
  /** A tuple or an interval. `brackets` is such as '(]'. */
  | { kind: 'sequence'; brackets: string; items: Shape[] }
  | { kind: 'matrix'; columns: number; items: Shape[] }
  | { kind: 'ratio'; terms: string[] }
  | { kind: 'equation'; sides: string[]; value: Shape }
  /** Turned so that its signs are <, ≤ and ≠. */
  | { kind: 'inequality'; sides: string[]; signs: string[] };

export const formula = (latex: string): Shape => ({ kind: 'formula', latex });

const MAX_DEPTH = 12;
const GROUPED_DIGITS = /(?<![\d,.([]|\\\{)\d{1,3}(?:,\d{3})+(?![\d,)\]])/g;

export function parseShape(written: string): Shape {
  const latex = normalize(written).replace(GROUPED_DIGITS, (digits) => digits.replaceAll(',', ''));
  return tokenize(latex).some(({ depth }) => depth > MAX_DEPTH) ? formula(latex) : read(latex);
}

function read(latex: string): Shape {
  const items = members(latex);
  return items.length > 1 ? { kind: 'list', items } : items[0];
}

function members(latex: string): Shape[] {
  return splitOutside(latex, [',']).parts.flatMap(bothSigns).map(readMember);
}

/** The signs of a formula change together. Those in a set are left for its members. */
function bothSigns(latex: string): string[] {
  if (!/\\(?:pm|mp)(?![a-z])/.test(latex) || latex.includes('\\{')) return [latex];
  const signed = (pm: string, mp: string) =>
    latex.replace(/\\pm(?![a-z])/g, pm).replace(/\\mp(?![a-z])/g, mp);
  return [signed('+', '-'), signed('-', '+')];
}

function readMember(latex: string): Shape {
  return (
    readRelation(latex) ?? readUnion(latex) ?? readMatrix(latex) ?? readBrackets(latex) ?? readLeaf(latex)
  );
}

function readRelation(latex: string): Shape | undefined {
  const { parts: sides, between: signs } = splitOutside(latex, ['=', '\\in', '<', '≤', '>', '≥', '≠']);
  if (signs.length === 0) return undefined;
  if (signs.every((sign) => sign === '=' || sign === '\\in')) {
    return { kind: 'equation', sides, value: readMember(sides[sides.length - 1]) };
  }
  if (!signs.every((sign) => '>≥'.includes(sign))) return { kind: 'inequality', sides, signs };
  const turned = signs.map((sign) => (sign === '>' ? '<' : '≤'));
  return { kind: 'inequality', sides: sides.reverse(), signs: turned.reverse() };
}

function readUnion(latex: string): Shape | undefined {
  const { parts } = splitOutside(latex, ['\\cup']);
  return parts.length > 1 ? { kind: 'union', items: parts.map(readMember) } : undefined;
}

const MATRIX =
  /^(.*?)[([]? ?\\begin\{(?:[pbB]?matrix\}|array\} ?\{[lcr| ]*\})(.*)\\end\{[a-zA-Z]+\} ?[)\]]?$/;

function readMatrix(latex: string): Shape | undefined {
  const [, factor, body] = MATRIX.exec(latex) ?? [];
  if (body === undefined) return undefined;
  const rows = splitOutside(body, ['\\cr'])
    .parts.filter((row) => row !== '')
    .map((row) => splitOutside(row, ['&']).parts);
  if (rows.length === 0 || rows.some((row) => row.length !== rows[0].length)) return undefined;
  const scaled = (entry: string): Shape => ({ kind: 'formula', latex: `${factor}(${entry})`, entry });
  const items = rows.flat().map(factor ? scaled : formula);
  return { kind: 'matrix', columns: rows[0].length, items };
}

function readBrackets(latex: string): Shape | undefined {
  const { open, inside = '', close } = unwrap(latex) ?? {};
  if (open === '{' && close === '}') return read(inside);
  if (open === '\\{' && close === '\\}') {
    const { parts } = splitOutside(inside, ['|', ':']);
    const isOfReals = parts.length === 2 && /^\\?[a-z]+(?: ?\\in ?\\mathbb ?\{?R\}?)?$/.test(parts[0]);
    if (isOfReals && /[<≤>≥≠]/.test(parts[1])) return read(parts[1]); // {x | x > 0}
    return { kind: 'set', items: inside === '' ? [] : members(inside) };
  }
  const brackets = `${open}${close}`;
  const { parts } = splitOutside(inside, [',']);
  if (!/^[([][)\]]$/.test(brackets) || parts.length < 2) return undefined;
  return { kind: 'sequence', brackets, items: parts.map(readMember) };
}

const ALL_REALS = /^(?:\\mathbb ?\{?R\}?|(?:\\text\{ ?)?all real numbers ?\}?)$/i;

function readLeaf(latex: string): Shape {
  if (latex === '\\emptyset') return { kind: 'set', items: [] };
  if (ALL_REALS.test(latex)) return read('(-\\infty, \\infty)');
  const [, excluded] = /^\\mathbb ?\{R\} ?(?:\\setminus|\\backslash|-) ?\\\{([^,]*)\\\}$/.exec(latex) ?? [];
  if (excluded) return read(`(-\\infty, ${excluded}) \\cup (${excluded}, \\infty)`);
  if (/^\d+:\d\d.*[ap]\.?m/i.test(latex)) return { kind: 'words', text: latex };
  const { value, unit } = splitUnit(latex);
  // Read as a product, "east" would equal "seat".
  if (/^\(?\\text\{[^{}]*\}\)?$|^(?=.*\p{L}{4})(?=.*[eiou])[\p{L} '-]+$/u.test(value)) {
    return { kind: 'words', text: value };
  }
  const { parts: terms } = splitOutside(value, [':']);
  // With a leading zero it is a time of day.
  return terms.length > 1 && !/:\s?0\d/.test(value)
    ? { kind: 'ratio', terms }
    : { kind: 'formula', latex: value, unit };
}

const IS_NAME = new RegExp(`^(?:${NAME}|\\(${NAME}(?:, ?${NAME})+\\))$`, 'u');

/** x, f(x), \angle A, \text{Area}, f^{-1}(x) or (a, b). */
export function isName(side: string): boolean {
  const bare = side
    .replace(/\\(?:text|vec|overline|hat)\{([^{}]*)\}/g, '$1')
    .replace(/(?<=_\{?)\\/, '')
    .replace(/(?:\^\{-1\}|'+)(?=\(|$)/, '');
  return IS_NAME.test(bare.trim()) && !/\b(?:or|not)\b/i.test(bare);
}

const SYMBOL = /^(\\[a-zA-Z]+|[a-zA-Z]|[abcxyz]{2,3})(_[^('^]+)?('*|\^-1)(\(.*\))?$/;

/** "x = 5" is not "y = 5", nor is "f(2) = 5" "f(3) = 5" or "y' = x" "y = x". But "f(x)" may be "y", and "A" "S". */
export function namesDiffer(a: string, b: string): boolean {
  const names = [a, b].map((name) => name.replace(/\\text|[{} ]|(?<=_\{?)\\/g, ''));
  if (names[0] === names[1]) return false;
  if (names.every((name) => /^\(.*\)$/.test(name))) return true;
  const [first, second] = names.map((name) => SYMBOL.exec(name));
  if (!first || !second) return false;
  const [letter, index, primes, argument] = [1, 2, 3, 4].map((part) => first[part] !== second[part]);
  if (primes || (first[4] && second[4])) return true;
  if (argument) return false;
  if (!letter && index && first[2] && second[2]) return true;
  return names.every((name) => /^[a-z]+(?:_\w)?$/.test(name));
}

const isVariable = (side: string): boolean => /^(?:[a-zA-Z]|\\(?:theta|alpha|beta|lambda))$/.test(side);

function interval(open: string, low: string, high: string, close: string): Shape {
  const brackets = `${open === '≤' ? '[' : '('}${close === '≤' ? ']' : ')'}`;
  return { kind: 'sequence', brackets, items: [formula(low), formula(high)] };
}

/** "1 < x ≤ 2" is (1, 2], and "x < 0 or x > 1" is a union. Undefined for anything else. */
export function asIntervals(shape: Shape): Shape | undefined {
  if (shape.kind === 'list') {
    const items = shape.items.map((item) => (item.kind === 'sequence' ? item : asIntervals(item)));
    return items.every((item) => item !== undefined) ? { kind: 'union', items } : undefined;
  }
  if (shape.kind !== 'inequality') return undefined;
  const [[a, b, c], [first, second]] = [shape.sides, shape.signs];
  const below = (sign: string, bound: string) => interval('<', '-\\infty', bound, sign);
  const above = (sign: string, bound: string) => interval(sign, bound, '\\infty', '<');
  const signs = shape.signs.join('');
  if (signs === '≠' && isVariable(a)) return { kind: 'union', items: [below('<', b), above('<', b)] };
  if (/^[<≤]{2}$/.test(signs) && isVariable(b)) return interval(first, a, c, second);
  if (!/^[<≤]$/.test(signs) || isVariable(a) === isVariable(b)) return undefined;
  return isVariable(a) ? below(first, b) : above(first, a);
}

/** The first side less the last. */
export const difference = (sides: string[]): string => `${sides[0]}-(${sides.at(-1)})`;
