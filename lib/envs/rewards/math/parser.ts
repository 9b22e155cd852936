// LaTeX to a syntax tree, by Compute Engine. It only parses: its own evaluation has no bound on time.
import { tokens } from './latex.js';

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

function parseBinomial(parser: LatexParser): Tree {
  const argument = () => parser.parseGroup() ?? parser.parseToken() ?? 'Nothing';
  return ['Binomial', argument(), argument()];
}

let loading: Promise<Parse> | undefined;

export function loadParser(): Promise<Parse> {
  loading ??= import('@cortex-js/compute-engine').then(({ ComputeEngine }) => {
    const engine = new ComputeEngine();
    engine.latexDictionary = [
      ...engine.latexDictionary,
      { latexTrigger: '\\binom', parse: parseBinomial },
      { latexTrigger: '\\budgeted', parse: parseWithinBudget },
    ];
    return (latex) => {
      if (!isArithmetic(latex)) return undefined;
      try {
        return engine.parse(`\\budgeted ${respell(latex)}`, { canonical: false }).json as Tree;
      } catch {
        return undefined; // malformed or too involved, which is a wrong answer like any other
      }
    };
  });
  return loading;
}

/** Only what can be evaluated is worth parsing. */
function isArithmetic(latex: string): boolean {
  return tokens(latex).every(({ text }) => /^[\w +\-*/^!|.%()[\]{}]$/.test(text) || COMMAND.test(text));
}

const GREEK = 'alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|varphi|psi|omega|Delta';
const COMMAND = new RegExp(
  String.raw`^\\(?:frac|sqrt|binom|cdot|times|div|pi|infty|circ|%|overline|[lr](?:floor|ceil)|exp|ln|lg|log|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|${GREEK})$`,
);

/** For what the parser reads otherwise than a person does. */
const RESPELLINGS: [RegExp, string][] = [
  [/\[/g, '('],
  [/\]/g, ')'],
  [/\\sqrt ?\(([^()]*)\)/g, '\\sqrt[$1]'],
  [/\^ ?(-?\d+|-[a-z])/g, '^{$1}'],
  [/\^ ?\(([^()]*)\)/g, '^{$1}'],
  [/(?<![\d.^_])(\d+) ?(\\frac(?:\{\d+\}\{\d+\}| ?\d\d))/g, '($1+$2)'], // a mixed number
  [/(?<![\d.^_/])(\d+) ?\/ ?(\d+)(?= ?[a-z(]| ?\\(?:pi|sqrt))/g, '\\frac{$1}{$2}'], // 1/2 x
  [/(?<=\d)(?<!\.\d+)e(?!\d)/g, '{e}'], // 2e+1 is not 20
  [/\\exp ?\(([^()]*)\)/g, 'e^{$1}'],
  [/\\(ln|log) ?(\d+|[a-z])(?= ?\\(?:ln|log|cdot|times))|\\(ln|log) ?\{([^{}]*)\}/g, '\\$1$3($2$4)'],
  [/(?<!\\[a-zA-Z]*)([a-zA-Z])_(?:\{(\w+)\}|(\w))/g, '\\mathrm{$1sub$2$3}'],
  [/- ?-/g, '+'],
  [/\\?%/g, ''],
];

function respell(latex: string): string {
  // Degrees are a unit, except in the argument of a function.
  const plain = /\\(?:sin|cos|tan|cot|sec|csc)/.test(latex)
    ? latex.replaceAll('^{\\circ}', '^\\circ')
    : latex.replace(/\^(?:\\circ|\{\\circ\})/g, '');
  return RESPELLINGS.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), plain);
}
