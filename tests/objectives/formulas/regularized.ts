import {
  accuracy,
  aggregate,
  CLIP,
  CLIP_CHANGES,
  clamp,
  d,
  formula,
  isCorrect,
  k3,
  mean,
  ppo,
  r,
  sgR,
  type Token,
  tokenwise,
} from './notation.js';
import { ESTIMATORS } from './shared.js';

const RPG = { clipLow: 0.2, clipHigh: 0.28, dualClip: 3, estimator: 'urkl', coefficient: 1e-4 };
const DIVERGENCES = ['fkl', 'rkl', 'ufkl', 'urkl'].map((estimator) => ({ estimator, coefficient: 0.3 }));
const SLOPES: Record<string, (x: number) => number> = {
  fkl: () => -1,
  ufkl: Math.expm1,
  rkl: (x) => (x + 1) * Math.exp(x),
  urkl: (x) => x * Math.exp(x),
};

export const regularized = {
  rpg: formula(
    RPG,
    [...CLIP_CHANGES, ...DIVERGENCES],
    tokenwise((t, o) => {
      const k = ESTIMATORS[o.estimator](d(t));
      return ppo(t, o) + o.coefficient * (o.estimator === 'fkl' ? k : clamp(k, -10, 10));
    }),
  ),
  rpgReinforce: formula(
    { ...RPG, ppoStyle: false },
    [...DIVERGENCES, { ppoStyle: true, coefficient: 0.3 }, { ppoStyle: true, dualClip: null }],
    tokenwise((t, o) => {
      const [ratio, low, high] = [sgR(t), 1 - o.clipLow, 1 + o.clipHigh];
      const penalty = o.coefficient * SLOPES[o.estimator](Math.log(clamp(ratio, low, high)));
      if (!o.ppoStyle) return -(t.A * clamp(ratio, low, high) - penalty) * t.l;
      const isCut =
        (t.A > 0 && ratio > high) || (t.A < 0 && (ratio < low || ratio > (o.dualClip ?? Infinity)));
      return isCut ? 0 : -(t.A * ratio - penalty) * t.l;
    }),
  ),
  mdpo: formula(
    { stepSize: 1 },
    [{ stepSize: 0.25 }],
    tokenwise((t, o) => -t.A * r(t) + (r(t) * d(t) - r(t) + 1) / o.stepSize),
  ),
  apoAsymmetric: formula(
    { ...CLIP, lengthBase: 1.00001, kl: { coefficient: 0.001 }, aggregate: 'sequence-mean' },
    [{ lengthBase: 1.3 }, { kl: { coefficient: 0.5 } }],
    tokenwise((t, o) => {
      const rho = accuracy(t.sequence);
      const scale = t.A > 0 && rho > 0 && rho < 1 ? 1 - Math.exp(-Math.E * rho) : 1;
      const correct = t.sequence.group.filter(isCorrect);
      const D = t.sequence.tokens.length - mean(correct, (s) => s.tokens.length);
      const w = !isCorrect(t.sequence) && correct.length > 0 && D > 0 ? 2 - o.lengthBase ** -D : 1;
      return w * ppo(t, o) + o.kl.coefficient * scale * k3(t.l - t.lr);
    }),
  ),
  papo: formula(
    { ...CLIP, perception: 0.01, doubleEntropy: 0, aggregate: 'sequence-mean' },
    [{ perception: 0.2 }, { doubleEntropy: 0.03 }],
    tokenwise((t, o, { batch }) => {
      const lm = batch.maskedImageLogprobs[t.row];
      return ppo(t, o) - o.perception * k3(t.l - lm) - o.doubleEntropy * (t.l + lm);
    }),
  ),
  epo: formula(
    { ...CLIP, entropyCoefficient: 0.001, kappa: 1, penalty: 0.1, bandLow: 0.8, bandHigh: 1.2 },
    [{ entropyCoefficient: 0.1 }, { kappa: 3 }, { penalty: 1 }, { bandLow: 0.3 }, { bandHigh: 2 }],
    tokenwise((t, o, { batch }) => {
      const relative = t.sgH / batch.historicalEntropy[t.sequence.index];
      const P = relative < o.bandLow || relative > o.bandHigh ? o.penalty : 0;
      return ppo(t, o) - o.entropyCoefficient * (t.H - o.kappa * P);
    }),
  ),
  targetedEntropy: formula(
    { ...CLIP, coefficient: 0.001, target: 0.55 },
    [{ coefficient: 0.1 }, { target: 3 }, { aggregate: 'sequence-sum' }],
    (view, o) =>
      aggregate(view, o, (t) => ppo(t, o)) +
      o.coefficient * Math.abs(mean(view.tokens, (t) => t.H) - o.target),
  ),
  aepoArbitrary: formula({ ...CLIP, alpha: 1 }, [{ alpha: 0.2 }], (view, o) => {
    const isExtra = (t: Token) => view.batch.exploratory[t.sequence.index] === 1;
    const extra = mean(view.tokens.filter(isExtra), (t) => -t.A * t.l);
    return (
      aggregate(
        view,
        o,
        (t) => ppo(t, o),
        (t) => !isExtra(t),
      ) +
      o.alpha * extra
    );
  }),
  rover: formula(
    { temperature: 1 },
    [{ temperature: 0.4 }, { aggregate: 'constant', maxLength: 12 }],
    tokenwise((t, o, { batch }) => {
      const next = t.sequence.tokens[t.sequence.tokens.indexOf(t) + 1];
      const v = next ? batch.meanLogprobs[next.row] - batch.oldMeanLogprobs[next.row] : 0;
      return (o.temperature * d(t) - (t.A + o.temperature * v)) ** 2;
    }),
  ),
};
