import {
  accuracy,
  aggregate,
  CLIP,
  CLIP_CHANGES,
  clamp,
  d,
  formula,
  isCorrect,
  mean,
  nll,
  type Options,
  pessimistic,
  quantile,
  r,
  sgD,
  sgR,
  sum,
  type Token,
  tokenwise,
  type View,
} from './notation.js';
import { ppoWith } from './shared.js';

/** The value `bound`, with the slope `slope * bound`. */
const held = (t: Token, bound: number, slope = 1) => bound * (1 + slope * (r(t) / sgR(t) - 1));

function gppo(view: View, o: Options): number {
  const [low, high] = [1 - o.clipLow, 1 + o.clipHigh];
  const value = (t: Token) => {
    if (t.A > 0) return -t.A * (sgR(t) > high ? held(t, high, o.slopeHigh) : r(t));
    return -t.A * (sgR(t) < low ? held(t, low, o.slopeLow) : Math.min(r(t), o.dualClip));
  };
  return aggregate(view, o, value) + o.nll * nll(view, (t) => t.A > 0);
}
const GPPO = { clipLow: 0.2, clipHigh: 0.28, dualClip: 10, nll: 0 };

export function bapoBounds({ tokens }: View, o: Options): [number, number] {
  const positive = (high: number) => sum(tokens, (t) => (t.A > 0 ? t.A * Math.min(sgR(t), high) : 0));
  const negative = (low: number) => sum(tokens, (t) => (t.A < 0 ? -t.A * Math.max(sgR(t), low) : 0));
  let [low, high] = [o.lowStart, o.highStart];
  while (positive(high) / negative(low) < o.target) {
    if (low < o.lowEnd) low = Math.min(low + o.stepSize, o.lowEnd);
    else if (high < o.highEnd) high = Math.min(high + o.stepSize, o.highEnd);
    else break;
  }
  return [low, high];
}

const rec = (isKept: (ratio: number, A: number, o: Options) => boolean) =>
  tokenwise((t, o) => (isKept(sgR(t), t.A, o) ? -t.A * t.l * (o.importance ? sgR(t) : 1) : 0));
const isInside = (ratio: number, _: number, o: Options) => ratio >= 1 - o.clipLow && ratio <= 1 + o.clipHigh;
const REC = { clipLow: 0.2, clipHigh: 0.2, importance: false };
const REC_CHANGES = [{ clipLow: 0.6 }, { clipHigh: 2 }, { importance: true }];

export const trustRegions = {
  gppo: formula(GPPO, [...CLIP_CHANGES, { nll: 0.1 }], gppo),
  ceGppo: formula({ ...GPPO, slopeLow: 0.5, slopeHigh: 1 }, [{ slopeLow: 0.75 }, { slopeHigh: 0.4 }], gppo),
  aepoAgentic: formula({ ...CLIP, dualClip: 3, alpha: 0.2 }, [...CLIP_CHANGES, { alpha: 1.5 }], (view, o) => {
    const centre = mean(view.tokens, (t) => t.sgH);
    const deviation = Math.sqrt(sum(view.tokens, (t) => (t.sgH - centre) ** 2) / (view.tokens.length - 1));
    return aggregate(view, o, (t) => {
      const A = t.A * (1 + (o.alpha * (t.sgH - centre)) / deviation);
      if (A < 0) return -A * clamp(r(t), 1 - o.clipLow, o.dualClip);
      return -A * (sgR(t) > 1 + o.clipHigh ? held(t, 1 + o.clipHigh) : r(t));
    });
  }),
  dcpo: formula(
    { clipLow: 0.16, clipHigh: 0.2, dualClip: 10, maxRatio: 10, aggregate: 'sequence-mean' },
    [...CLIP_CHANGES, { maxRatio: 1.3 }],
    tokenwise((t, o) => {
      const q = Math.exp(t.lo);
      const low = 0.5 + 0.5 * Math.sqrt(Math.max(1 - (4 * o.clipLow) / q, 0));
      const high = Math.min(0.5 + 0.5 * Math.sqrt(1 + (4 * o.clipHigh) / q), o.maxRatio);
      return pessimistic(t.A, r(t), low, high, o.dualClip);
    }),
  ),
  bapo: formula(
    { target: 1, lowStart: 0.6, lowEnd: 0.8, highStart: 1.2, highEnd: 2, stepSize: 0.05, dualClip: 3 },
    [
      { target: 0.1 },
      { target: 0.1, lowStart: 0.7, highStart: 1.1 },
      { target: 0.92 },
      { target: 0.92, stepSize: 0.3 },
      { target: 5, highEnd: 3.02 },
      { lowEnd: 0.9 },
      { dualClip: null },
    ],
    (view, o) => {
      const [low, high] = bapoBounds(view, o);
      return aggregate(view, o, (t) => pessimistic(t.A, r(t), low, high, o.dualClip));
    },
  ),
  hapoToken: formula(
    { clipLow: 0.2, clipHigh: 0.28, dualClip: 10, quantile: 0.8 },
    [...CLIP_CHANGES, { quantile: 0.4 }],
    (view, o) => {
      const logs = view.tokens.map((t) => Math.log(t.sgH));
      const pivot = quantile(logs, o.quantile);
      const [above, below] = [Math.max(...logs) - pivot, pivot - Math.min(...logs)];
      return aggregate(view, o, (t) => {
        const gap = Math.log(t.sgH) - pivot;
        const h = gap / (gap > 0 ? above : below);
        const [low, high] = h > 0 ? [o.clipLow, o.clipHigh * (1 + h)] : [o.clipLow * (1 - h), o.clipHigh];
        const inZone = sgR(t) > 1 - low / 2 && sgR(t) < 1 + high / 2;
        const w = (h > 0 && !inZone) || (h <= 0 && inZone) ? 1 + h : 1;
        return w * pessimistic(t.A, r(t), 1 - low, 1 + high, o.dualClip);
      });
    },
  ),
  ngrpo: ppoWith({ clipLow: 0.16, clipHigh: 0.24 }),
  litePpo: ppoWith({}),
  topr: formula(
    { level: 'sequence-sum' },
    [{ level: 'token' }],
    tokenwise((t, o) => {
      const ratio = o.level === 'token' ? sgR(t) : Math.exp(sum(t.sequence.tokens, sgD));
      return -t.A * t.l * (t.A > 0 ? 1 : Math.min(ratio, 1));
    }),
  ),
  aLol: formula(
    { clipLow: 0.9, clipHigh: 0.9, level: 'sequence-sum', aggregate: 'sequence-sum' },
    [{ clipLow: 0.2 }, { clipHigh: 0.2 }, { level: 'token' }],
    tokenwise((t, o) => {
      const ratio = Math.exp(sum(o.level === 'token' ? [t] : t.sequence.tokens, (u) => u.sgL - u.lr));
      return -Math.max(t.A, 0) * clamp(ratio, 1 - o.clipLow, 1 + o.clipHigh) * t.l;
    }),
  ),
  cpgd: formula(
    { ...CLIP, coefficient: 0.01, maxSlope: 2, aggregate: 'group-mean' },
    [{ clipLow: 0.05 }, { clipHigh: 0.5 }, { coefficient: 0.3 }, { maxSlope: 0.5 }],
    tokenwise((t, o) => {
      const gain = Math.min(t.A * d(t), t.A * clamp(d(t), Math.log(1 - o.clipLow), Math.log(1 + o.clipHigh)));
      // The paper's sg(min(r - 1, c)) l, moved by a constant so that its value is the divergence.
      const drift = Math.min(sgR(t) - 1, o.maxSlope) * (t.l - t.sgL) + sgR(t) - 1 - sgD(t);
      return -gain + o.coefficient * drift;
    }),
  ),
  recOneSide: formula(
    REC,
    REC_CHANGES,
    rec((ratio, A, o) => (A > 0 ? ratio <= 1 + o.clipHigh : ratio >= 1 - o.clipLow)),
  ),
  recTwoSide: formula(REC, REC_CHANGES, rec(isInside)),
  recRing: formula(
    { ...REC, ringLow: 0.4, ringHigh: 3 },
    [...REC_CHANGES, { ringLow: 0.7 }, { ringHigh: 1.5 }],
    rec((ratio, A, o) => isInside(ratio, A, o) || (A >= 0 ? ratio <= o.ringLow : ratio >= o.ringHigh)),
  ),
  opmd: formula(
    { coefficient: 0.1 },
    [{ coefficient: 0.5 }],
    tokenwise((t, o) => -t.A * t.l + o.coefficient * d(t) ** 2),
  ),
  asymRe: formula(
    { coefficient: 0.1 },
    [{ coefficient: 0.5 }],
    tokenwise((t, o) => -(t.A + o.coefficient) * t.l),
  ),
  redWeight: formula(
    { tau: 1 },
    [{ tau: 2 }],
    tokenwise((t, o) => -Math.exp(t.A / o.tau) * t.A * t.l),
  ),
  gpg: formula(
    {},
    [{ aggregate: 'sequence-mean' }],
    tokenwise((t) => -t.A * t.l),
  ),
  nft: formula(
    { floor: 1, grpoWeight: false, scale: 1e-3, aggregate: 'sum' },
    [{ floor: 0.3 }, { grpoWeight: true }, { scale: 0.1 }],
    tokenwise((t, o) => {
      const rho = clamp(accuracy(t.sequence), 0.02, 0.98);
      const w = o.scale * (o.grpoWeight ? Math.sqrt((1 - rho) / rho) : 1 - rho);
      if (isCorrect(t.sequence)) return -w * d(t);
      const [u, sgU] = [r(t), sgR(t)].map((ratio) => (1 - rho * ratio) / (1 - rho));
      return -w * Math.log(Math.max(sgU, o.floor) + u - sgU);
    }),
  ),
  bgpo: formula(
    {},
    [{ aggregate: 'sequence-mean' }],
    tokenwise((t) => -t.A * (t.A > 0 ? 1 + d(t) : r(t))),
  ),
};
