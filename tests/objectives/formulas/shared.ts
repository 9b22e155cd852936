// PPO under all the options that policy presets share.
import {
  aggregate,
  CLIP,
  clamp,
  d,
  formula,
  k3,
  mean,
  type Options,
  pessimistic,
  quantile,
  r,
  sum,
  type Token,
  type View,
} from './notation.js';

export const ESTIMATORS: Record<string, (x: number) => number> = {
  k1: (x) => x,
  abs: Math.abs,
  k2: (x) => (x * x) / 2,
  k3,
  fkl: (x) => -x,
  ufkl: (x) => Math.exp(x) - x - 1,
  rkl: (x) => x * Math.exp(x),
  urkl: (x) => (x - 1) * Math.exp(x) + 1,
};

function pooled(t: Token, level: string, value: (t: Token) => number, tokens = t.sequence.tokens): number {
  if (level === 'sequence-sum') return sum(tokens, value);
  if (level === 'sequence-mean') return mean(tokens, value);
  return level === 'sequence-max' ? Math.max(...tokens.map(value)) : value(t);
}

function kl(t: Token, { estimator = 'k3', coefficient = 0.001, maxValue = Infinity, ...o }: Options): number {
  const k = (x: number) => clamp(ESTIMATORS[estimator](x), -maxValue, maxValue);
  const [x, sgX] = [t.l - t.lr, t.sgL - t.lr];
  const value = o.k2Slope ? k(sgX) + (x * x - sgX * sgX) / 2 : k(x);
  return coefficient * value * (o.timesRatio ? r(t) : 1);
}

function mismatch(view: View, { level = 'token', mode, low = 0, high = 2, normalize }: Options) {
  const weight = (t: Token) => {
    const rho = Math.exp(pooled(t, level, (u) => u.lo - u.ls));
    if (mode !== 'mask') return clamp(rho, low, high);
    return rho < low || rho > high ? 0 : rho;
  };
  const units = level === 'token' ? view.tokens : view.sequences.flatMap((s) => s.tokens.slice(0, 1));
  const scale = normalize ? mean(units, weight) : 1;
  return (t: Token) => weight(t) / scale;
}

function isAccepted(t: Token, { estimator = 'k1', level = 'token', low = 0, high }: Options): boolean {
  const measure =
    estimator === 'k1'
      ? Math.exp(pooled(t, level, (u) => u.lo - u.ls))
      : pooled(t, level, (u) => ESTIMATORS[estimator](u.ls - u.lo));
  return measure >= low && measure <= high;
}

export function sharedLoss(view: View, o: Options): number {
  const { batch } = view;
  const read = (values: ArrayLike<number>, t: Token) =>
    values[values.length === view.sequences.length ? t.sequence.index : t.row];
  const width = (option: number | string, t: Token) =>
    typeof option === 'string' ? read(batch[option], t) : option;
  const kept = o.reject ? (t: Token) => isAccepted(t, o.reject) : undefined;
  const correction = o.mismatch ? mismatch(view, o.mismatch) : () => 1;
  const cut = o.topEntropy
    ? quantile(
        view.tokens.map((t) => t.sgH),
        1 - o.topEntropy,
      )
    : -Infinity;

  const surrogate = (t: Token) => {
    const [low, high] = [1 - width(o.clipLow, t), 1 + width(o.clipHigh, t)];
    const tokens = kept ? t.sequence.tokens.filter(kept) : t.sequence.tokens;
    if (o.level !== 'clip-then-mean')
      return pessimistic(t.A, Math.exp(pooled(t, o.level, d, tokens)), low, high, o.dualClip);
    const clipped = (u: Token) => (u.A < 0 ? Math.max(d(u), Math.log(low)) : Math.min(d(u), Math.log(high)));
    return -t.A * Math.exp(mean(tokens, clipped));
  };
  const isSilenced = (t: Token) =>
    t.sgH < cut ||
    (t.A < 0 && mean(t.sequence.tokens, (u) => u.ls - u.sgL) > (o.offPolicyThreshold ?? Infinity));
  const value = (t: Token) =>
    (isSilenced(t) ? 0 : surrogate(t) * correction(t) * (batch.weights ? read(batch.weights, t) : 1)) +
    (o.kl ? kl(t, o.kl) : 0) -
    (o.entropyCoefficient ? o.entropyCoefficient * t.H : 0);
  return aggregate(view, o, value, kept);
}

/** A preset that is PPO with other defaults. */
export const ppoWith = (defaults: Options, changes: Options[] = [{ clipLow: 0.05 }], required?: Options) =>
  formula({ ...CLIP, ...defaults }, changes, sharedLoss, { required });
