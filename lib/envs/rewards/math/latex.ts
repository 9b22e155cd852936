// One spelling for the many ways to typeset an answer, and cutting it at its outermost separators.
import { isUnit } from './units.js';

const FUNCTIONS = '(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|ln|log|exp';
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
  '²': '^{2}',
  '³': '^{3}',
};

/** In order. Afterwards words are in \text{}, lists have commas, and relations are one character. */
const REWRITES: [RegExp, string][] = [
  [/(?<=\d)(?:\\,|\{,\}|,\\! ?)(?=\d{3}(?!\d))/g, ''],
  [/\\\\(?:\[\d+[a-z]{2}\])?/g, '\\cr '], // so that no later rule reads the second backslash as a command
  [/\\?\$|\\[()[\]!]|\\(?:left|right)(?:\.|(?![a-z]))|\\(?:[bB]igg?[lr]?|displaystyle|boxed)(?![a-z])/g, ''],
  [/\\[,;: ]|\\q?quad|~|\s/g, ' '],
  [/\\[dtc](frac|binom)/g, '\\$1'],
  [/\{([^{}]+)\\choose([^{}]+)\}/g, '\\binom{$1}{$2}'],
  [/\\[lr]?vert|\\mid(?![a-z])/g, '|'],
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
  [/(?<=\S) *(?:\\approx|≈) *-?[\d.]+/g, ''],
  [/\\(?:mathbf|mathit|boldsymbol|bm|operatorname)\s*\{([^{}]*)\}|\\mathrm\{([eiC])\}/g, '$1$2'],
  [/\\(?:text[a-z]{0,2}|mathrm|mbox) *\{/g, '\\text{'],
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
  const spelled = latex.replace(/[^ -~]/g, (symbol) => SYMBOLS[symbol] ?? symbol);
  return REWRITES.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), spelled);
}

/** "36\pi \text{ cm}^3" without its unit. */
export function withoutUnit(latex: string): string {
  const [, value, unit] = /^(.+?) ?\\text\{([^{}]*)\}(?:\^\{?[23]\}?)?$/.exec(latex) ?? [];
  if (unit !== undefined) return isUnit(` ${unit.trim()}`) ? withoutUnit(value) : latex;
  const [, amount, words] =
    /^(.*(?:[\d})]|\\pi))((?: (?:[a-z]{4,}|[ckm]m|ft))+)(?:\^\{?[23]\}?)?$/.exec(latex) ?? [];
  return words !== undefined && isUnit(words) ? amount : latex;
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

export function tokens(latex: string): Token[] {
  let depth = 0;
  return Array.from(latex.matchAll(TOKEN), ({ 0: text, index }) => {
    if (CLOSES.test(text)) depth--;
    return { text, index, depth: OPENS.test(text) ? depth++ : depth };
  });
}

/** The parts between the separators that no bracket encloses, and those separators. */
export function cut(latex: string, separators: readonly string[]): { parts: string[]; between: string[] } {
  const found = tokens(latex).filter(({ text, depth }) => depth === 0 && separators.includes(text));
  const starts = [0, ...found.map(({ text, index }) => index + text.length)];
  return {
    parts: starts.map((start, i) => latex.slice(start, found[i]?.index).trim()),
    between: found.map(({ text }) => text),
  };
}

/** If one pair of brackets holds all of it. */
export function unwrap(latex: string): { open: string; inside: string; close: string } | undefined {
  const [open, close, ...more] = tokens(latex).filter(({ depth }) => depth <= 0);
  if (!close || more.length > 0 || !OPENS.test(open.text) || !CLOSES.test(close.text)) return undefined;
  return { open: open.text, inside: latex.slice(open.text.length, close.index).trim(), close: close.text };
}
