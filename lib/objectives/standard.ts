// The objectives that trainers ship. docs/reference/objectives.md has every preset's paper and formula.
import { policyPreset } from './policy-preset.js';
import { clip, clipped, trustRegion } from './quantities.js';

export const reinforce = policyPreset('reinforce', {}, () => ({ shape: 'log' }));
export const sft = policyPreset('sft', {}, () => ({ shape: 'log', advantage: 1 }));

export const ppo = policyPreset('ppo', clip(), clipped);
export const dualClipPpo = policyPreset('dualClipPpo', clip(0.2, 0.2, 3), clipped);
export const grpo = policyPreset('grpo', { ...clip(), aggregate: 'sequence-mean' }, clipped);
export const drGrpo = policyPreset('drGrpo', { ...clip(), aggregate: 'constant' }, clipped);
export const dapo = policyPreset('dapo', clip(0.2, 0.28), clipped);
export const rloo = policyPreset(
  'rloo',
  { ...clip(), level: 'sequence-sum', aggregate: 'sequence-mean' },
  clipped,
);

const GSPO = { ...clip(3e-4, 4e-4), level: 'sequence-mean', aggregate: 'sequence-mean' } as const;
export const gspo = policyPreset('gspo', GSPO, clipped);
export const gspoToken = policyPreset('gspoToken', GSPO, (o) => ({
  ...clipped(o),
  ratio: { route: 'local' },
}));

export const cispo = policyPreset('cispo', clip(), (o) => ({
  shape: 'weighted-log',
  trust: trustRegion(o, 'truncate'),
}));

export const sapo = policyPreset(
  'sapo',
  { tauPositive: 1, tauNegative: 1.05, aggregate: 'sequence-mean' },
  (o) => ({
    shape: { positive: ['gate', o.tauPositive], negative: ['gate', o.tauNegative] },
  }),
);

/** Its clip widths are in log space. */
export const gmpo = policyPreset(
  'gmpo',
  { clipLow: 0.4, clipHigh: 0.4, level: 'clip-then-mean', aggregate: 'sequence-mean' },
  (o) => ({
    shape: 'ratio',
    trust: { rule: 'ppo', low: ['exp', ['sub', 0, o.clipLow]], high: ['exp', o.clipHigh] },
  }),
);

export const vespo = policyPreset(
  'vespo',
  {
    kPositive: 2,
    lambdaPositive: 3,
    kNegative: 3,
    lambdaNegative: 2,
    againstSampler: false,
    level: 'sequence-sum',
  },
  (o) => ({
    shape: {
      positive: ['gamma', o.kPositive, o.lambdaPositive],
      negative: ['gamma', o.kNegative, o.lambdaNegative],
    },
    ratio: {
      denominator: o.againstSampler ? 'samplingLogprobs' : 'oldLogprobs',
      clamp: [Math.log(1e-8), 20],
    },
  }),
);

export const tis = policyPreset('tis', { ...clip(), mismatch: { high: 2 } }, clipped);
export const mis = policyPreset(
  'mis',
  { ...clip(), mismatch: { level: 'sequence-sum', mode: 'mask', high: 3 } },
  clipped,
);
export const offPolicyMask = policyPreset('offPolicyMask', { ...clip(), offPolicyThreshold: 0.5 }, clipped);
export const topEntropy = policyPreset('topEntropy', { ...clip(), topEntropy: 0.2 }, clipped);
