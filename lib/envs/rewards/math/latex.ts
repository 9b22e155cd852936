// One spelling for the many ways to typeset an answer, and cutting it at its outermost separators.
import { type Rewrites, rewrite } from '../strings.js';
import { isUnit, keepsTheValue, parseUnit, type Unit } from './units.js';

export const FUNCTIONS = '(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|ln|log|exp';
const WORD_IN_A_SENTENCE = new RegExp(
  String.raw`(?:^|\s)(?!(?:and|${FUNCTIONS})\s)(?:(?=\p{L}*[aeiou])\p{L}{3,}|is|so|of|to|we|it)[,:]?\s+[\p{L}\d$\\]`,
  'iu',
);

/** Whether it has running text outside \text{}. */
export function isProse(text: string): boolean {
  return WORD_IN_A_SENTENCE.test(text.replace(/\\(?:text[a-z]*|mbox)\s*\{[^{}]*\}/g, ''));
}

const SYMBOLS: Record<string, string> = {
  '−': '-',
  '–': '-',
  '×': '\\times ',
  '·': '\\cdot ',
  '÷': '/',
  '±': '\\pm ',
  π: '\\pi ',
  θ: '\\theta ',
  '∞': '\\infty ',
  '∪': '\\cup ',
  '∈': '\\in ',
  '∅': '\\emptyset ',
  ℝ: '\\mathbb{R}',
  '°': '^\\circ ',
  '′': "'",
};

/** In order. Afterwards words are in \text{}, lists have commas, and relations are one character. */
const REWRITES: Rewrites = [
  [/(?<=\d)(?:\\,|\{,\}|,\\! ?)(?=\d{3}(?!\d))/g, ''],
  [/\\\\(?:\[\d+[a-z]{2}\])?/g, '\\cr '], // so that no later rule reads the second backslash as a command
  [/\\?\$|\\[()[\]!]|\\(?:left|right)(?:\.|(?![a-z]))|\\(?:[bB]igg?[lr]?|displaystyle|boxed)(?![a-z])/g, ''],
  [/\\[,;: ]|\\q?quad|~|\s/g, ' '],
  [/\\[dtc](frac|binom)/g, '\\$1'],
  [/\{([^{}]+)\\choose([^{}]+)\}/g, '\\binom{$1}{$2}'],
  [/\\[lr]?vert|\\mid(?![a-z])/g, '|'],
  [/\^\{((?:\\prime ?)+)\}|\^(\\prime)/g, '$1$2'],
  [/\\prime ?/g, "'"],
  [/\\langle/g, '('],
  [/\\rangle/g, ')'],
  [/\\lbrace/g, '\\{'],
  [/\\rbrace/g, '\\}'],
  [/\\varnothing/g, '\\emptyset'],
  [/\\le(?:q|qslant)?(?![a-z])|<=/g, '≤'],
  [/\\ge(?:q|qslant)?(?![a-z])|>=/g, '≥'],
  [/\\neq?(?![a-z])|(?<= )!=/g, '≠'],
  [/\\lt(?![a-z])/g, '<'],
  [/\\gt(?![a-z])/g, '>'],
  // A name is given its value. After a value, the approximation adds nothing.
  [/((?:^|,) *(?!\\pi|e\b)\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([\w.]+\))? *)(?:\\approx|≈)/g, '$1='],
  [/^ *(?:\\approx|≈)/, ''],
  [/(?<=\S) *(?:\\approx|≈) *-?[\d.]+/g, ''],
  [/\\(?:mathbf|mathit|boldsymbol|bm|operatorname)\s*\{([^{}]*)\}|\\mathrm\{([eiC])\}/g, '$1$2'],
  [/\\(?:text[a-z]{0,2}|mathrm|mbox) *\{/g, '\\text{'],
  [/\\frac\{(\\text\{[^{}]*\})\}\{(\\text\{[^{}]*\}(?:\^\{?\d\}?)?)\}/g, '$1/$2'],
  // "x > 1 and x < 3" is 1 < x < 3.
  [/^ ?([a-z]) ?>([^<>≤≥,]+?)(?:\\text\{ ?and ?\}| and ) ?\1 ?(?=[<≤])/, '$2<$1'],
  [/^ ?([a-z]) ?≥([^<>≤≥,]+?)(?:\\text\{ ?and ?\}| and ) ?\1 ?(?=[<≤])/, '$2≤$1'],
  [/(?:, *)?(?:\\text\{[ ,]*(?:or|and) *\}| (?:or|and) |\\(?:lor|vee)(?![a-z]))|;/g, ', '],
  [/\\text\{([^\p{L}{}]*)\}/gu, '$1'],
  [/(?:√|(?<![\\a-z])sqrt|\\sqrt) *(?:\(([^()]*)\))/g, '\\sqrt{$1}'],
  [/√ *(\d+|[a-z])/g, '\\sqrt{$1}'],
  [/√/g, '\\sqrt'],
  [new RegExp(String.raw`(?<![\\a-zA-Z])(${FUNCTIONS}|pi)(?![a-z])`, 'g'), '\\$1'],
  [/(?<![\\a-zA-Z])inf(?:inity)?(?![a-z])/gi, '\\infty'],
  [/\*\*/g, '^'],
  [/ +/g, ' '],
  [/[ .,]+$|^ /g, ''],
];

export function normalize(latex: string): string {
  const spelled = latex
    .replace(/⁻?[⁰¹²³⁴-⁹]+/g, (power) => `^{${power.normalize('NFKC')}}`)
    .replace(/[^ -~]/g, (symbol) => SYMBOLS[symbol] ?? symbol);
  return rewrite(spelled, REWRITES);
}

/** Spaces count only between digits, and braces only around more than one character. */
export function spelling(latex: string): string {
  return latex.replace(/(?<!\d,?) | (?!\d)|^\+|(?<=[_^])\{(\w)\}/g, '$1');
}

const TEXT = String.raw`\\text\{(?:[^{}]|\{-?\d\})*\}`;
const POWER = String.raw`(?:\^(?:\{-?\d\}|-?\d))?`;
const DEGREES = String.raw`\^ ?(?:\\circ|\{\\circ\})`;
const UNIT_AS_TEXT = new RegExp(
  String.raw`(?<=[^_^({])(?:${DEGREES} ?|\\mu ?)?${TEXT}${POWER}(?: ?(?:/ ?|\\cdot ?)?(?:${TEXT}${POWER}|\\Omega)){0,5}$|(?<=\d) \\Omega$`,
);
const UNIT_AS_WORDS = new RegExp(String.raw`(?<=[\d})]|\\pi)(?: (?:[a-z]{4,}|[ckm]m|ft)){1,5}${POWER}$`);
const ANGLE = new RegExp(String.raw`^(?!.*\\(?:${FUNCTIONS})).*${DEGREES}$`);

/** "36\pi \text{ cm}^3" as its value and its unit. */
export function splitUnit(latex: string): { value: string; unit?: Unit } {
  const asText = UNIT_AS_TEXT.exec(latex);
  const match = asText ?? UNIT_AS_WORDS.exec(latex);
  if (!match) return { value: latex, unit: ANGLE.test(latex) ? parseUnit('°') : undefined };
  const words = match[0]
    .replace(new RegExp(DEGREES), '°')
    .replace(/\\mu ?(?:\\text\{ ?)?/g, 'μ')
    .replace(/(?<=[kM])\}? ?\\Omega|\\Omega/g, 'Ω')
    .replace(/\\text|\\cdot/g, ' ')
    .replace(/[{}]/g, '');
  const name = ` ${words.replace(/\^-?\d/g, '').trim()}`;
  const isPlain = asText ? /^ [\p{L}°(][\p{L} °/().'-]*$/u.test(name) && keepsTheValue(name) : isUnit(name);
  const value = latex.slice(0, match.index).trim();
  return isPlain && value !== '' ? { value, unit: parseUnit(words, true) } : { value: latex };
}

const TOKEN = /\\(?:begin|end)\{[a-zA-Z]*\}|\\[a-zA-Z]+|\\?./g;
const OPENS = /^(?:[([{]|\\\{|\\begin|\\l(?:floor|ceil)$)/;
const CLOSES = /^(?:[)\]}]|\\\}|\\end|\\r(?:floor|ceil)$)/;

export interface Token {
  text: string;
  index: number;
  /** The brackets around it. A bracket is outside itself, and any kind closes any other, as in (0, 1]. */
  depth: number;
}

export function tokenize(latex: string): Token[] {
  let depth = 0;
  return Array.from(latex.matchAll(TOKEN), ({ 0: text, index }) => {
    if (CLOSES.test(text)) depth--;
    return { text, index, depth: OPENS.test(text) ? depth++ : depth };
  });
}

/** The parts between the separators that no bracket encloses, and those separators. */
export function splitOutside(
  latex: string,
  separators: readonly string[],
): { parts: string[]; between: string[] } {
  const found = tokenize(latex).filter(({ text, depth }) => depth === 0 && separators.includes(text));
  const starts = [0, ...found.map(({ text, index }) => index + text.length)];
  return {
    parts: starts.map((start, i) => latex.slice(start, found[i]?.index).trim()),
    between: found.map(({ text }) => text),
  };
}

/** If one pair of brackets holds all of it. */
export function unwrap(latex: string): { open: string; inside: string; close: string } | undefined {
  const [open, close, ...more] = tokenize(latex).filter(({ depth }) => depth <= 0);
  if (!close || more.length > 0 || !OPENS.test(open.text) || !CLOSES.test(close.text)) return undefined;
  return { open: open.text, inside: latex.slice(open.text.length, close.index).trim(), close: close.text };
}
