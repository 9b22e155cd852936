// LaTeX to a syntax tree, by Compute Engine. It only parses: its own evaluation has no bound on time.
import { type Rewrites, rewrite } from '../strings.js';
import { tokenize } from './latex.js';

/** MathJSON: a number, a symbol, or an operator and its operands. */
export type Tree = number | string | { num: string } | [string, ...Tree[]];
/** What it cannot read is undefined, or has 'Error' nodes. */
export type Parse = (latex: string) => Tree | undefined;

interface LatexParser {
  parseExpression(until?: object): Tree | null;
  parseGroup(): Tree | null;
  parseToken(): Tree | null;
}

/** A polynomial takes two or three steps for each term. */
const MAX_STEPS = 400;

/** The parser backtracks, exponentially so on "((((" or "++++". Counting steps, unlike a clock, is repeatable. */
function parseWithinBudget(parser: LatexParser): Tree | null {
  const parseExpression = parser.parseExpression.bind(parser);
  let steps = 0;
  parser.parseExpression = (until) => {
    if (++steps > MAX_STEPS) throw new RangeError('too many steps');
    return parseExpression(until);
  };
  return parser.parseExpression();
}

function ofTwoArguments(operator: string) {
  return (parser: LatexParser): Tree => {
    const argument = () => parser.parseGroup() ?? parser.parseToken() ?? 'Nothing';
    return [operator, argument(), argument()];
  };
}

let loading: Promise<Parse> | undefined;

export function loadParser(): Promise<Parse> {
  loading ??= import('@cortex-js/compute-engine').then(({ ComputeEngine }) => {
    const engine = new ComputeEngine();
    engine.latexDictionary = [
      ...engine.latexDictionary,
      { latexTrigger: '\\binom', parse: ofTwoArguments('Binomial') },
      { latexTrigger: '\\call', parse: ofTwoArguments('Call') },
      { latexTrigger: '\\budgeted', parse: parseWithinBudget },
    ];
    return (latex) => {
      const respelled = respell(latex);
      if (!isArithmetic(respelled)) return undefined;
      try {
        return withDecimals(engine.parse(`\\budgeted ${respelled}`, { canonical: false }).json as Tree);
      } catch {
        return undefined; // malformed or too involved, which is a wrong answer like any other
      }
    };
  });
  return loading;
}

const GREEK =
  'alpha|beta|gamma|delta|(?:var)?epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|(?:var)?phi|chi|psi|omega|Gamma|Delta|Theta|Lambda|Phi|Psi|Omega|hbar|ell';

/** Only what can be evaluated is worth parsing. */
function isArithmetic(latex: string): boolean {
  return tokenize(latex).every(({ text }) => /^[\w +\-*/^!|.%()[\]{}]$/.test(text) || COMMAND.test(text));
}

const COMMAND = new RegExp(
  String.raw`^\\(?:frac|sqrt|binom|cdot|times|div|pi|infty|circ|call|mathrm|[lr](?:floor|ceil)|exp|ln|lg|log|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|${GREEK})$`,
);

// Rewriting what the parser would read otherwise than a person does.

const LETTER = String.raw`(?:(?<!\\[a-zA-Z]*)[a-zA-Z]|\\(?:${GREEK})(?![a-zA-Z]))`;
/** Each of these is a variable of its own. */
const DECORATED = [
  String.raw`\\(?:d?dot|bar|hat|vec|tilde) ?\{${LETTER}\}`,
  String.raw`${LETTER}(?:'*_(?:\{(?:[^{}]|\{[^{}]*\})+\}|\\text\{\w+\}|\\[a-zA-Z]+|\w)'*|'+)`, // y', a_{n+1}
  String.raw`${LETTER}(?:\^\{\(\w\)\}|(?<=f)\^(?:\d|\{-?\d\})|(?<=g)\^\{-1\})(?= ?\()`, // f^{-1}(x), y^{(4)}(0)
  String.raw`\\frac\{(?:d|\\partial)[^{}+-]*\}\{(?:d|\\partial) ?${LETTER}(?:\^\d)?\}`, // dy/dx
].join('|');
const DECIMAL = String.raw`(?<![\d.])(?:\d*\.\d*\\overline ?(?:\{\d+\}|\d)|\d*\.\d+(?:e[-+]?\d+)?|\d+e\d+|\d+e-\d\d+|\d{16,})`;
const AS_SYMBOL = new RegExp(`(${DECORATED})|${DECIMAL}`, 'g');

/** The parser rounds decimals, and small ones to 0, so they too pass through it as symbols. */
function asSymbol(written: string, variable: string | undefined): string {
  const text = variable?.replace(/\\text|[\\{} ]/g, '') ?? written.replace(/\\overline ?\{?(\d+)\}?/, '($1)');
  return `\\mathrm{${variable ? 'name' : 'number'}${Buffer.from(text).toString('hex')}}`;
}

/** Puts the decimals back. */
function withDecimals(tree: Tree): Tree {
  if (Array.isArray(tree)) return [tree[0], ...tree.slice(1).map(withDecimals)];
  const [, hex] = (typeof tree === 'string' && /^number([\da-f]+)$/.exec(tree)) || [];
  return hex === undefined ? tree : { num: Buffer.from(hex, 'hex').toString() };
}

const HEAD = new RegExp(String.raw`(?:\\mathrm\{name\w+\}|(?<![_^])${LETTER}) ?$`);
const OPERATION = new RegExp(String.raw`\\(?!(?:${GREEK}|frac|cdot|pi|mathrm|call)(?![a-z]))`);

/** V(0), f(x + 1) and u(x, t) apply a function. a(b + c), x(2y) and P(1.05)^t multiply. */
function isCall(head: string, inside: string, next: string | undefined): boolean {
  if (head === 'f' || inside.includes(',')) return true;
  const letters = inside.replace(/\\mathrm\{\w+\}|\\(?:frac|cdot|pi|call)/g, '');
  if (/^[ei]$/.test(head) || OPERATION.test(inside) || letters.includes(head)) return false;
  if (/.[-+]/.test(inside)) return /^(?:[ghFG]|\\Gamma|\\delta) .*[xtn]|^[uH] t/.test(`${head} ${letters}`);
  if (/^[abckmnrxz]$/.test(head) && /[a-z]/i.test(letters) && letters.length > 1) return false;
  return next !== '^' || /[a-z]/i.test(letters) || /^[01]$/.test(inside);
}

/** \call{f}{x} for each f(x), from the inside out. A second argument is given to the result of the first. */
function withCalls(latex: string): string {
  const opened: number[] = [];
  let done = '';
  for (const [i, character] of latex.split('').entries()) {
    if (character === '(') opened.push(done.length);
    const start = character === ')' ? (opened.pop() ?? 0) : 0;
    const [head] = HEAD.exec(done.slice(Math.max(start - 100, 0), start)) ?? [];
    const inside = head && done.slice(start + 1).trim();
    if (head && inside && isCall(head.trim(), inside, latex[i + 1])) {
      const call = inside.split(',').reduce((applied, argument) => `\\call{${applied}}{${argument}}`, head);
      done = `${done.slice(0, start - head.length)}{${call}}`;
    } else done += character;
  }
  return done;
}

const RESPELLINGS: Rewrites = [
  [/\\sqrt ?\(([^()]*)\)/g, '\\sqrt[$1]'],
  [/\^ ?(-?\d+|-[a-z]|-?\\mathrm\{\w+\})/g, '^{$1}'],
  [/\^ ?\(([^()]*)\)/g, '^{$1}'],
  [/(?<![\d.^_])(\d+) ?(\\frac(?:\{\d+\}\{\d+\}| ?\d\d))/g, '($1+$2)'], // a mixed number
  [/(?<![\d.^_])(\d+) (\d+\/\d+)/g, '($1+$2)'],
  [/(?<=\d) (?!\d{3}(?!\d))(\d+)/g, '{$1}'], // 5 6 is not 56, though 10 000 is one number
  [/(?<![\d.^_/])(\d+) ?\/ ?(\d+)(?= ?[a-z(]| ?\\(?:pi|sqrt))/g, '\\frac{$1}{$2}'], // 1/2 x
  [/e(?<=\de)(?<!\\mathrm\{\w*)/g, '{e}'], // 2e+1 is not 20
  [/(\\times|\\cdot) ?10(?= ?\^)/g, '$1{10}'], // as one number, it would be rounded
  [/\\exp ?\(([^()]*)\)/g, 'e^{$1}'],
  [/\\(ln|log) ?(\d+|[a-z])(?= ?\\(?:ln|log|cdot|times))|\\(ln|log) ?\{([^{}]*)\}/g, '\\$1$3($2$4)'],
  [/- ?-/g, '+'],
  [/\\?%/g, ''],
];

function respell(latex: string): string {
  // Degrees are a unit, except in the argument of a function.
  const plain = /\\(?:sin|cos|tan|cot|sec|csc)/.test(latex)
    ? latex.replaceAll('^{\\circ}', '^\\circ')
    : latex.replace(/\^(?:\\circ|\{\\circ\})/g, '');
  const called = withCalls(plain.replace(AS_SYMBOL, asSymbol).replaceAll('[', '(').replaceAll(']', ')'));
  return rewrite(called, RESPELLINGS);
}
