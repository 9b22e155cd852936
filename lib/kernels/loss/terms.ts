// Checks terms, and writes them as native/binding/objective_values.cpp reads them.
import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import { denominator, groupCount } from './aggregate.js';
import {
  ACTIONS,
  ESTIMATORS,
  LEVELS,
  LINKS,
  type Ratio,
  type Regularizer,
  type SequenceTerm,
  SHAPES,
  type Shape,
  type TokenTerm,
  TRUST_RULES,
  type TrustRegion,
} from './objective.js';
import { product, type Signal } from './signal.js';

/** What terms are written for: one batch, or any that the C library is given. */
export interface Target {
  readonly totals: Record<'tokens' | 'sequences', Signal>;
  node(signal: Signal): number | string;
  /** The batch's array of that name, and how many pairs the whole step has. */
  pairs(name: string): { pairs: Int32Array | string; count: Signal };
}

/** Keeps e^x, and with it every gradient, far inside float32. */
export const MAX_LOG = 20;
const SHAPE_PARAMETERS: Record<string, number> = { gate: 1, saturate: 1, gamma: 2, nft: 2 };

function indexIn<T extends string>(name: string, value: unknown, choices: readonly T[]): number {
  return choices.indexOf(check.oneOf(name, value, choices));
}

function limit(name: string, value: number | undefined, fallback = Infinity): number {
  return value === undefined ? fallback : check.finite(name, value, 0);
}

function compileRatio(program: Target, ratio: Ratio, isNeeded: boolean): object {
  const {
    level = 'token',
    route = 'pooled',
    denominator = 'oldLogprobs',
    clamp = [-MAX_LOG, MAX_LOG],
  } = check.options('ratio', ratio, ['level', 'route', 'denominator', 'clamp']);
  const minLog = check.finite('ratio.clamp[0]', clamp?.[0]);
  return {
    level: indexIn('level', level, LEVELS),
    pooled: check.oneOf('route', route, ['pooled', 'local']) === 'pooled',
    denominator: isNeeded && denominator !== null ? program.node(denominator) : undefined,
    minLog,
    maxLog: check.finite('ratio.clamp[1]', clamp[1], minLog),
  };
}

function sidesOf(shape: TokenTerm['shape']): Record<'positive' | 'negative', Shape | 'none'> {
  if (typeof shape !== 'object' || shape === null || Array.isArray(shape)) {
    const both = (shape as Shape | undefined) ?? 'none';
    return { positive: both, negative: both };
  }
  const names = ['positive', 'negative'] as const;
  const sides = check.options('shape', shape as Record<'positive' | 'negative', Shape>, names);
  for (const name of names) if (!sides[name]) throw invalid(`shape.${name}`, 'a shape', sides[name]);
  return sides;
}

function compileSide(
  program: Target,
  shape: Shape | 'none',
  trust: TrustRegion,
  isNegative: boolean,
): object {
  const [name, ...parameters] = (Array.isArray(shape) ? shape : [shape]) as Signal[];
  const index = indexIn('shape', name, SHAPES);
  const needed = SHAPE_PARAMETERS[SHAPES[index]] ?? 0;
  // 'log-ratio' alone has an optional one.
  if (parameters.length < needed || parameters.length > (name === 'log-ratio' ? 1 : needed))
    throw invalid('shape', `['${name}', ...] with ${needed} parameters`, shape);

  const { rule, low, high, dual, holdSlopes = [1, 1] } = trust;
  const rules = Object.keys(TRUST_RULES) as (keyof typeof TRUST_RULES)[];
  const actions = Array.isArray(rule) ? rule : TRUST_RULES[check.oneOf('trust.rule', rule, rules)];
  const corner = (action: unknown, bound: Signal, end: 0 | 1): object => ({
    action: indexIn('trust.rule', action, ACTIONS),
    bound: program.node(bound),
    holdSlope: check.finite('trust.holdSlopes', holdSlopes?.[end]),
  });
  const first = isNegative ? 2 : 0;
  return {
    shape: index,
    first: program.node(parameters[0] ?? 0),
    second: program.node(parameters[1] ?? 0),
    low: corner(actions[first], low, 0),
    high: isNegative && dual !== undefined ? corner('zero', dual, 1) : corner(actions[first + 1], high, 1),
  };
}

function compileRegularizer(program: Target, regularizer: Regularizer): object {
  const {
    estimator,
    k2Slope = false,
    timesRatio = false,
  } = check.options('regularizer', regularizer, [
    'estimator',
    'anchor',
    'coefficient',
    'maxGap',
    'maxValue',
    'maxSlope',
    'k2Slope',
    'timesRatio',
  ]);
  const exponentiates = ['k3', 'ufkl', 'rkl', 'urkl'].includes(estimator);
  return {
    estimator: indexIn('estimator', estimator, ESTIMATORS),
    anchor: program.node(regularizer.anchor),
    coefficient: program.node(regularizer.coefficient),
    maxGap: limit('maxGap', regularizer.maxGap, exponentiates ? MAX_LOG : Infinity),
    maxValue: limit('maxValue', regularizer.maxValue),
    maxSlope: limit('maxSlope', regularizer.maxSlope),
    k2Slope: check.boolean('k2Slope', k2Slope),
    timesRatio: check.boolean('timesRatio', timesRatio),
  };
}

/** Whether the term forms a ratio, and so needs its denominator. */
export function hasRatio({ shape, trust, regularizers = [] }: TokenTerm): boolean {
  const isShaped = shape !== undefined && (shape !== 'log' || trust !== undefined);
  return isShaped || regularizers.some(({ timesRatio }) => timesRatio);
}

/** Whether the first regularizer is the KL to the reference. */
export const hasKl = ({ regularizers }: TokenTerm): boolean => regularizers?.[0]?.anchor === 'refLogprobs';

/** `weights` are the caller's. They go on the surrogate if there is one, and otherwise on the whole term. */
export function compileTokenTerm(program: Target, term: TokenTerm, weights: Signal | undefined): object {
  const {
    shape,
    regularizers = [],
    trust = { rule: 'none', low: 0, high: 0 },
  } = check.options('term', term, [
    'over',
    'tokens',
    'shape',
    'advantage',
    'weight',
    'ratio',
    'trust',
    'regularizers',
    'entropy',
    'divergence',
    'offset',
    'aggregate',
    'maxLength',
    'scale',
  ]);
  check.options('trust', trust, ['rule', 'low', 'high', 'dual', 'holdSlopes']);
  if (!Array.isArray(regularizers)) throw invalid('regularizers', 'an array', regularizers);
  const sides = sidesOf(shape);
  const scale = product(term.scale, shape ? 1 : weights);
  return {
    regularizers: regularizers.map((regularizer) => compileRegularizer(program, regularizer)),
    tokens: program.node(term.tokens ?? 1),
    factor: program.node(['div', scale, denominator(term, program.totals)]),
    advantage: program.node(shape ? (term.advantage ?? 'advantages') : 0),
    weight: program.node(shape ? product(term.weight, weights) : 0),
    ratio: compileRatio(program, term.ratio ?? {}, hasRatio(term)),
    positive: compileSide(program, sides.positive, trust, false),
    negative: compileSide(program, sides.negative, trust, true),
    entropy: program.node(term.entropy ?? 0),
    divergence: program.node(term.divergence ?? 0),
    offset: program.node(term.offset ?? 0),
  };
}

export function compileSequenceTerm(
  program: Target,
  term: SequenceTerm,
  weights: Signal | undefined,
): object {
  const { over, pairs: name = 'pairs' } = check.options('term', term, [
    'over',
    'link',
    'anchor',
    'average',
    'logOdds',
    'slope',
    'offset',
    'weight',
    'pairs',
    'chosen',
    'rejected',
    'margin',
  ]);
  const { pairs, count } =
    over === 'pairs'
      ? program.pairs(name)
      : { pairs: undefined, count: over === 'groups' ? groupCount() : program.totals.sequences };
  return {
    pairs,
    link: indexIn('link', term.link, LINKS),
    anchor: program.node(term.anchor),
    average: check.boolean('average', term.average ?? false),
    logOdds: check.boolean('logOdds', term.logOdds ?? false),
    slope: program.node(term.slope ?? 1),
    offset: program.node(term.offset ?? 0),
    factor: program.node(['div', product(term.weight, weights), count]),
    chosen: check.finite('chosen', term.chosen ?? 1),
    rejected: check.finite('rejected', term.rejected ?? -1),
    margin: check.finite('margin', term.margin ?? 0),
  };
}
