// Objectives that a user writes from terms and signals.
import { expect, test } from 'vitest';
import { type Objective, objectives, policyLoss, type Signal } from '../../lib/index.js';
import { expectClose, expectError } from '../expect.js';
import { makeBatch, randomValues } from './batch.js';
import { expectFormula } from './compare.js';
import { FORMULAS } from './formulas/index.js';
import {
  aggregate,
  clamp,
  mean,
  nll,
  quantile,
  r,
  sigmoid,
  sum,
  type Token,
  viewOf,
} from './formulas/notation.js';

const batch = makeBatch('token');
const { tokens } = viewOf(batch);

test('a token term and a sequence term, with an array of the caller, through JSON', () => {
  const trust = randomValues(batch.offsets.length - 1, 0.1, 0.5);
  const objective: Objective = {
    terms: [
      {
        tokens: ['gt', 'entropy', 0.3],
        shape: 'ratio',
        trust: { rule: 'two-side', low: ['sub', 1, 'trust'], high: 1.5 },
        weight: ['div', 'entropy', ['mean', 'entropy']],
        regularizers: [{ estimator: 'k2', anchor: 'refLogprobs', coefficient: 'trust', maxGap: 0.5 }],
        entropy: 0.1,
        aggregate: 'sequence-mean',
        scale: 2,
      },
      {
        over: 'sequences',
        link: 'sigmoid',
        anchor: 'oldLogprobs',
        average: true,
        slope: 'rewards',
        offset: 1,
      },
    ],
  };
  expectFormula({ ...batch, trust }, JSON.parse(JSON.stringify(objective)), (view) => {
    const meanEntropy = mean(view.tokens, (t) => t.sgH);
    const value = (t: Token) => {
      const width = trust[t.sequence.index];
      const surrogate = (-t.A * clamp(r(t), 1 - width, 1.5) * t.sgH) / meanEntropy;
      return surrogate + (width * clamp(t.l - t.lr, -0.5, 0.5) ** 2) / 2 - 0.1 * t.H;
    };
    const scores = sum(view.groups.flat(), (s) => sigmoid(s.R * mean(s.tokens, (t) => t.l - t.lo) + 1));
    const kept = (t: Token) => t.sgH > 0.3;
    return 2 * aggregate(view, { aggregate: 'sequence-mean' }, value, kept) + scores / view.sequences.length;
  });
});

test('the terms of presets add', () => {
  const terms = [...objectives.dpo().terms, ...objectives.sft().terms];
  expectFormula(
    batch,
    { terms },
    (view) => FORMULAS.dpo.loss(view, FORMULAS.dpo.defaults) + nll(view, () => true),
  );
});

const entropies = tokens.map((t) => t.H);
const positive = tokens.filter((t) => t.A > 0);
const centre = mean(tokens, (t) => t.H);

test.each<[Signal, (t: Token) => number]>([
  [['pow', ['abs', 'advantages'], 1.5], (t) => Math.abs(t.A) ** 1.5],
  [['sqrt', ['exp', 'advantages']], (t) => Math.exp(t.A / 2)],
  [['floor', ['log', 'entropy']], (t) => Math.floor(Math.log(t.H))],
  [['clamp', 'advantages', -0.5, 'entropy'], (t) => clamp(t.A, -0.5, t.H)],
  [
    ['add', ['le', 'rewards', 0], ['mul', 2, ['lt', 'rewards', 0]]],
    (t) => +(t.sequence.R <= 0) + 2 * +(t.sequence.R < 0),
  ],
  [['where', ['not', ['ge', 'rewards', 1]], 'entropy', -1], (t) => (t.sequence.R >= 1 ? -1 : t.H)],
  [['next', 'entropy'], (t) => t.sequence.tokens.find((u) => u.row > t.row)?.H ?? 0],
  [['sequenceSum', 'entropy'], (t) => sum(t.sequence.tokens, (u) => u.H)],
  [['sequenceMean', 'entropy'], (t) => mean(t.sequence.tokens, (u) => u.H)],
  [['sequenceMax', 'logprobs'], (t) => Math.max(...t.sequence.tokens.map((u) => u.l))],
  [['groupSum', 'rewards'], (t) => sum(t.sequence.group, (s) => s.R)],
  [['groupMean', 'rewards'], (t) => mean(t.sequence.group, (s) => s.R)],
  [['groupMax', 'rewards'], (t) => Math.max(...t.sequence.group.map((s) => s.R))],
  [['mean', ['perToken', 'rewards']], () => mean(tokens, (t) => t.sequence.R)],
  [['sum', 'entropy', ['gt', 'advantages', 0]], () => sum(positive, (t) => t.H)],
  [['std', 'entropy'], () => Math.sqrt(sum(entropies, (H) => (H - centre) ** 2) / (tokens.length - 1))],
  [['largest', 'entropy', 3], () => entropies.toSorted((a, b) => b - a)[2]],
  [
    ['quantile', 'entropy', 0.37, ['gt', 'advantages', 0]],
    () =>
      quantile(
        positive.map((t) => t.H),
        0.37,
      ),
  ],
  [['add', ['given', 'entropy', 5], ['given', 'absent', 7]], (t) => t.H + 7],
])('signal %j', (signal, value) => {
  // The gradient of the sum of -signal * logprob shows the signal at each token.
  const { gradLogprobs } = policyLoss(batch, {
    terms: [{ shape: 'log', advantage: signal, aggregate: 'sum' }],
  });
  expectClose(
    tokens.map((t) => -gradLogprobs[t.row]),
    tokens.map(value),
    1e-5,
  );
});

test('a cycle, and what is not plain data, are refused', () => {
  const cycle: unknown[] = ['exp'];
  cycle.push(cycle);
  const run = (weight: unknown) => () =>
    policyLoss(batch, { terms: [{ shape: 'log', weight: weight as Signal }] });
  expectError(run(cycle), 'nested at most 200 deep');
  expectError(run(Math.abs), 'plain data');
  expectError(run(['mul', 2, Number.NaN]), 'term.weight: expected a finite number');
  expectError(run(null), 'term.weight: expected a signal');
});

test('signals can be reported', () => {
  const { metrics } = policyLoss(batch, { ...objectives.ppo(), metrics: { up: ['gt', 'advantages', 0] } });
  expect(metrics.up).toBeCloseTo(positive.length / tokens.length, 12);
});

test.each<[object, string]>([
  [{ shape: 'cubic' }, 'cubic'],
  [{ shape: ['gate'] }, 'gate'],
  [{ shape: 'log', wieght: 1 }, 'wieght'],
  [{ shape: 'log', weight: ['tanh', 1] }, 'tanh'],
  [{ shape: 'log', weight: ['add', 1] }, 'add'],
  [{ shape: 'log', weight: 'confidence' }, 'confidence'],
  [{ shape: { positive: 'log', negatve: 'ratio' } }, 'negatve'],
  [{ shape: { positive: 'log' } }, 'shape.negative'],
  [{ shape: ['gate', 1, 2] }, 'gate'],
  [{ shape: 'ratio', trust: { rule: 'trpo', low: 0, high: 2 } }, 'trust.rule'],
  [{ over: 'pairs', link: 'probit', anchor: 0 }, 'link'],
  [{ over: 'pairs', link: 'hinge', anchor: 0, slope: 'entropy' }, 'for each sequence'],
])('the term %j is refused', (term, text) => {
  expectError(() => policyLoss(batch, { terms: [term] }), text);
});
