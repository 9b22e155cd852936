import {
  CLIP,
  CLIP_CHANGES,
  clamp,
  d,
  formula,
  mean,
  ppo,
  r,
  sgD,
  sgR,
  sigmoid,
  sum,
  type Token,
  tokenwise,
} from './notation.js';
import { ppoWith } from './shared.js';

const GSPO = { clipLow: 3e-4, clipHigh: 4e-4, level: 'sequence-mean', aggregate: 'sequence-mean' };

export const standard = {
  reinforce: formula(
    {},
    [{ aggregate: 'sequence-sum' }],
    tokenwise((t) => -t.A * t.l),
  ),
  sft: formula(
    {},
    [{ aggregate: 'sequence-mean' }],
    tokenwise((t) => -t.l),
  ),
  ppo: formula(
    CLIP,
    CLIP_CHANGES,
    tokenwise((t, o) => ppo(t, o)),
  ),
  dualClipPpo: ppoWith({ dualClip: 3 }, [{ dualClip: 10 }, { dualClip: null }]),
  grpo: ppoWith({ aggregate: 'sequence-mean' }, [{ kl: { coefficient: 0.04 } }]),
  drGrpo: ppoWith({ aggregate: 'constant' }, [{ maxLength: 100 }], { maxLength: 16 }),
  dapo: ppoWith({ clipHigh: 0.28 }),
  rloo: ppoWith({ level: 'sequence-sum', aggregate: 'sequence-mean' }),
  gspo: ppoWith(GSPO, CLIP_CHANGES),
  gspoToken: formula(
    GSPO,
    CLIP_CHANGES,
    tokenwise((t, o) => ppo(t, o, Math.exp(mean(t.sequence.tokens, sgD) + t.l - t.sgL))),
  ),
  cispo: formula(
    CLIP,
    [{ clipLow: 1 }, { clipHigh: 4 }],
    tokenwise((t, o) => -clamp(sgR(t), 1 - o.clipLow, 1 + o.clipHigh) * t.A * t.l),
  ),
  sapo: formula(
    { tauPositive: 1, tauNegative: 1.05, aggregate: 'sequence-mean' },
    [{ tauPositive: 2 }, { tauNegative: 0.5 }],
    tokenwise((t, o) => {
      const tau = t.A > 0 ? o.tauPositive : o.tauNegative;
      return (-t.A * 4 * sigmoid(tau * (r(t) - 1))) / tau;
    }),
  ),
  gmpo: formula(
    { clipLow: 0.4, clipHigh: 0.4, aggregate: 'sequence-mean' },
    [{ clipLow: 0.1 }, { clipHigh: 0.7 }],
    tokenwise((t, o) => {
      const clipped = (u: Token) => (u.A < 0 ? Math.max(d(u), -o.clipLow) : Math.min(d(u), o.clipHigh));
      return -t.A * Math.exp(mean(t.sequence.tokens, clipped));
    }),
  ),
  vespo: formula(
    { kPositive: 2, lambdaPositive: 3, kNegative: 3, lambdaNegative: 2, againstSampler: false },
    [
      { kPositive: 1 },
      { lambdaPositive: 1 },
      { kNegative: 1 },
      { lambdaNegative: 1 },
      { againstSampler: true },
    ],
    tokenwise((t, o) => {
      const z = sum(t.sequence.tokens, (u) => sgD(u) + (o.againstSampler ? u.lo - u.ls : 0));
      const w = Math.exp(clamp(z, Math.log(1e-8), 20));
      const [k, lambda] = t.A >= 0 ? [o.kPositive, o.lambdaPositive] : [o.kNegative, o.lambdaNegative];
      return -(w ** k) * Math.exp(lambda * (1 - w)) * t.A * t.l;
    }),
  ),
  tis: ppoWith({ mismatch: { high: 2 } }, [{ mismatch: { high: 1.2 } }, { mismatch: null }]),
  mis: ppoWith({ mismatch: { level: 'sequence-sum', mode: 'mask', high: 3 } }),
  offPolicyMask: ppoWith({ offPolicyThreshold: 0.5 }, [{ offPolicyThreshold: -0.2 }]),
  topEntropy: ppoWith({ topEntropy: 0.2 }, [{ topEntropy: 0.6 }, { topEntropy: null }]),
};
