// Compiles an objective for any batch, into the text that the C library reads. docs/c-library.md has the format.
import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import { PER_SEQUENCE, PER_TOKEN, STANDARD } from './batch.js';
import { lowerTeacher, lowerTerms } from './compile.js';
import type { Objective } from './objective.js';
import { isMacro, MACROS, partsOf, type Signal } from './signal.js';
import { hasKl, hasRatio, type Target } from './terms.js';

const FORMAT_VERSION = 1;

function word(name: string): string {
  if (/^#?[a-z_]\w*$/i.test(name)) return name;
  throw invalid('a name in the objective', 'letters, digits and underscores', name);
}

function expression(signal: Signal): string {
  if (typeof signal === 'number') return `${check.finite('a number in the objective', signal)}`;
  if (typeof signal === 'string') return word(signal);
  const [operation, operands] = partsOf(signal);
  if (isMacro(operation)) return expression(MACROS[operation](...operands));
  return `(${operation} ${operands.map(expression).join(' ')})`;
}

/** The reader counts what a name with # stands for. */
const ANY_BATCH: Target = {
  totals: { tokens: '#tokens', sequences: '#sequences' },
  node: expression,
  pairs: (name) => ({ pairs: word(name), count: `#pairs_${name}` }),
};

/** One for each leaf: its path, and its value. */
function linesOf(value: unknown, path: string[] = []): string[] {
  if (value === undefined) return [];
  if (typeof value !== 'object') return [`${path.join('.')} ${typeof value === 'boolean' ? +value : value}`];
  return Object.entries(value as object).flatMap(([key, item]) => linesOf(item, [...path, key]));
}

export function portableText(objective: Objective): string {
  const terms = lowerTerms(objective, ANY_BATCH, ['given', 'weights', 1]);
  const { teacher, contrast, ...divergence } = lowerTeacher(objective.teacher);
  const [first] = terms.tokenTerms;
  const metrics = Object.entries({ ...(terms.hasDivergence && { kl: 'divergence' }), ...objective.metrics });
  const lines = linesOf({
    'coppice-objective': FORMAT_VERSION,
    ...terms.lowered,
    entropy: terms.hasEntropy ? 'entropy' : 0,
    divergence: terms.hasDivergence ? 'divergence' : 0,
    teacher: teacher && { logits: word(teacher), contrast: contrast && word(contrast), ...divergence },
    reports: { ratio: first !== undefined && hasRatio(first), kl: first !== undefined && hasKl(first) },
    metrics: metrics.map(([name, signal]) => ({ name: word(name), signal: expression(signal) })),
    arrays: {
      token: PER_TOKEN.join(' '),
      sequence: PER_SEQUENCE.join(' '),
      other: [...STANDARD].filter((name) => ![...PER_TOKEN, ...PER_SEQUENCE].includes(name)).join(' '),
    },
  });
  return `${lines.join('\n')}\nend\n`;
}
