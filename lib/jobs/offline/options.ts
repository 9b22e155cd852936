// The options of `coppice evaluate` and `coppice returns`, in the groups of their help.
import { ESTIMATORS, WEIGHTINGS } from '../../advantages/off-policy/estimators.js';
import * as s from '../../core/schema.js';
import { sourceFields } from '../../data/sources/options.js';
import { sameName } from '../../text/names.js';
import { type LogMap, parseLogMap } from './roles.js';

export const BASELINES = ['state', 'value', 'group'] as const;
const WEIGHTS = ['rw', 'aw', 'aLol', 'sirius'] as const;

/** As text, in any letter case, and with or without hyphens. */
const spelt = (choices: readonly string[], text: string) =>
  choices.find((each) => sameName(each, text)) ?? text;
const choice = <const T extends string>(...choices: T[]) =>
  s.annotated(s.oneOf(choices), { fromText: (text) => spelt(choices, text) });

const gamma = s.option(s.fraction, 'the discount of each step', { default: 1, argument: 'g' });
const constant = (about: string, schema = s.positive) => s.option(schema, about, { argument: 'c' });

const logFields = {
  ...sourceFields,
  map: s.option(s.object as s.Schema<LogMap>, 'such as reward=click,propensity=p,value=none', {
    ...{ default: {}, argument: 'pairs', shown: 'usual names' },
    fromText: (text, earlier) => ({ ...(earlier as LogMap), ...parseLogMap(text) }),
  }),
  stateColumns: s.option(s.names, 'the columns that make up a state'),
};

export const EVALUATE_FIELDS = {
  Input: {
    ...logFields,
    skipBadRows: s.option(s.boolean, 'count and skip malformed rows, unless they are steps of episodes'),
  },
  Estimators: {
    estimator: s.option(s.names, `of logged, ${ESTIMATORS.join(', ')}`, {
      shown: 'all that the columns allow',
    }),
    clip: constant('use min(w, c) for a weight w'),
    switch: constant('use 0 for a weight above c'),
    shrinkage: constant('use c w / (w^2 + c)'),
    subGaussian: constant('use w / (1 - c + c w)', s.fraction),
    gamma,
    weighting: s.option(s.oneOf(WEIGHTINGS), 'of the steps of an episode', {
      default: WEIGHTINGS[0],
      argument: 'how',
    }),
  },
  'Measures of the data set': {
    randomReturn: s.option(s.number(), "a random policy's mean return, for TQ", { argument: 'r' }),
    expertReturn: s.option(s.number(), "an expert's mean return, for TQ", { argument: 'r' }),
    referencePairs: s.option(s.count, 'distinct state-action pairs of a reference set, for SACo'),
  },
};

const largestRatio = (within: string) =>
  s.option(s.positive, `vTrace's largest ratio in the ${within}`, { default: 1, argument: 'c' });

export const RETURNS_FIELDS = {
  Input: logFields,
  Advantages: {
    advantage: s.option(choice('gae', 'vTrace', 'none'), 'gae, vTrace, none', {
      shown: 'gae if the steps have values',
    }),
    gamma,
    lambda: s.option(s.fraction, 'the decay of the trace', { default: 1, argument: 'l' }),
    whiten: s.option(s.boolean, "standardise gae's advantages over all steps", { default: false }),
    clipValue: largestRatio('value targets'),
    clipPolicy: largestRatio('advantages'),
    bootstrap: s.option(
      choice('last-value', 'zero'),
      'after an episode that is cut short without a next_value: last-value or zero',
      { default: 'last-value', argument: 'how' },
    ),
  },
  'Trajectory weights': {
    weights: s.option(s.list(s.oneOf(WEIGHTS)), `of ${WEIGHTS.join(', ')}`, {
      ...{ default: [], argument: 'names', shown: 'none' },
      fromText: (text, earlier) =>
        [earlier, text.split(',').map((name) => spelt(WEIGHTS, name.trim()))].flat(),
    }),
    temperature: s.option(s.positive, 'of rw and aw', { default: 0.1, argument: 't' }),
    baseline: s.option(choice(...BASELINES), `of aw and aLol: ${BASELINES.join(', ')}`, {
      argument: 'role',
      shown: 'the first there is',
    }),
  },
  Output: {
    out: s.described(s.string, 'a .parquet, .csv, .jsonl or .jsonl.gz file, which is replaced', {
      argument: 'file',
    }),
  },
};

export type LogOptions = s.OutputOf<typeof logFields> & { skipBadRows?: boolean };
export type EvaluateOptions = s.OutputOfGroups<typeof EVALUATE_FIELDS>;
export type ReturnsOptions = s.OutputOfGroups<typeof RETURNS_FIELDS>;
