import { randomValues } from '../batch.js';
import { aggregate, CLIP, d, formula, mean, ppo, r, type Token, tokenwise, type View } from './notation.js';
import { ppoWith } from './shared.js';

export function covariance({ tokens }: View): (t: Token) => number {
  const [A, l] = [mean(tokens, (t) => t.A), mean(tokens, (t) => t.sgL)];
  return (t) => (t.A - A) * (t.sgL - l);
}

export const masks = {
  klCov: formula(
    { fraction: 2e-4, coefficient: 0.1 },
    [{ fraction: 0.15 }, { coefficient: 1 }],
    (view, o) => {
      const score = covariance(view);
      const count = Math.max(1, Math.floor(o.fraction * view.tokens.length));
      const top = view.tokens.toSorted((a, b) => score(b) - score(a)).slice(0, count);
      return aggregate(view, o, (t) => -t.A * r(t) + (top.includes(t) ? o.coefficient * Math.abs(d(t)) : 0));
    },
  ),
  icePop: ppoWith({ mismatch: { mode: 'mask', low: 0.5, high: 5 } }),
  segmentPo: formula(
    { ...CLIP, threshold: 0.9 },
    [{ threshold: 0.3 }, { threshold: 0.1, aggregate: 'sequence-mean' }],
    (view, o) =>
      aggregate(
        view,
        o,
        (t) => ppo(t, o),
        (t) => Math.exp(t.lo) < o.threshold,
      ),
  ),
  gtpoTrajectory: formula(
    { aggregate: 'sequence-mean' },
    [{ aggregate: 'token-mean' }],
    tokenwise((t, _, { batch }) => -(batch.weights?.[t.row] ?? Number.NaN) * t.A * Math.exp(t.l - t.sgL)),
    { inputs: ({ offsets }) => ({ weights: randomValues(offsets[offsets.length - 1], 0, 2) }) },
  ),
};
