// The losses that start from one number for each token.
import { CheckedBatch, type LossBatch } from '../../kernels/loss/batch.js';
import { compile } from '../../kernels/loss/compile.js';
import { policyLoss } from '../../kernels/loss/policy-loss.js';
import { valueLoss } from '../../kernels/loss/value-loss.js';
import { grpo } from '../../objectives/standard.js';
import type { Case, CaseSettings } from '../case.js';
import { noise } from '../random.js';
import { verifyArray, verifyNumber } from '../verify.js';
import { CLIP, ENTROPY_COEFFICIENT, grpoBatch, offsetsOf } from './grpo-reference.js';
import { type Problem, prepared } from './problem.js';

const TOKENS = 2 ** 18;
const SEQUENCE_LENGTH = 256;
const SLOPE_TOLERANCE = { relative: 1e-5, ofLargest: 1e-7 };
export const LOSS_TOLERANCE = 1e-5;

export const OBJECTIVE = grpo({ clipLow: CLIP, clipHigh: CLIP, entropyCoefficient: ENTROPY_COEFFICIENT });
/** The same, for a user's kernel. */
export const GRPO_SETTINGS = { clip: CLIP, entropyCoefficient: ENTROPY_COEFFICIENT };

export const programOf = (batch: LossBatch, source: 'batch' | 'logits') =>
  compile(OBJECTIVE, new CheckedBatch(batch), source).native;

export function policyProblem(tokens: number) {
  const logprobs = noise(tokens, 1, 1).map((value) => value - 2);
  const entropy = noise(tokens, 1, 2).map((value) => value + 2);
  const { batch, loss, byLogprob, byEntropy } = grpoBatch(logprobs, entropy, SEQUENCE_LENGTH);
  const input = { ...batch, logprobs, entropy, ...GRPO_SETTINGS };
  return {
    input,
    rotating: ['logprobs', 'entropy', 'advantages', 'oldLogprobs'],
    verify(output) {
      verifyNumber('loss', output.loss, loss, LOSS_TOLERANCE);
      verifyArray('gradLogprobs', output.gradLogprobs, byLogprob, SLOPE_TOLERANCE);
      if (output.gradEntropy) verifyArray('gradEntropy', output.gradEntropy, byEntropy, SLOPE_TOLERANCE);
    },
    ours: ({ offsets, advantages, oldLogprobs, logprobs, entropy }, threads) =>
      policyLoss({ offsets, advantages, oldLogprobs, logprobs, entropy }, OBJECTIVE, { threads }),
    probe: () => ({
      kind: 'loss',
      bytes: 0, // its inputs are on the host
      arguments: { program: programOf({ ...batch, logprobs, entropy }, 'batch') },
    }),
  } satisfies Problem<typeof input>;
}

function valueProblem(tokens: number) {
  const [values, returns] = [noise(tokens, 1, 1), noise(tokens, 1, 2)];
  const oldValues = noise(tokens, CLIP, 3).map((drift, t) => values[t] + drift);
  let loss = 0;
  const gradient = Float64Array.from(values, (value, t) => {
    const free = value - returns[t];
    const clipped = Math.min(Math.max(value, oldValues[t] - CLIP), oldValues[t] + CLIP) - returns[t];
    loss += Math.max(free ** 2, clipped ** 2) / 2 / tokens;
    return free ** 2 >= clipped ** 2 ? free / tokens : 0;
  });
  const input = { offsets: offsetsOf(tokens, SEQUENCE_LENGTH), values, returns, oldValues, clip: CLIP };
  return {
    input,
    rotating: ['values', 'returns', 'oldValues'],
    verify(output) {
      verifyNumber('loss', output.loss, loss, LOSS_TOLERANCE);
      verifyArray('gradValues', output.gradValues, gradient, SLOPE_TOLERANCE);
    },
    ours: ({ clip, ...batch }, threads) => valueLoss(batch, { clip, threads }),
  } satisfies Problem<typeof input>;
}

export function tokenLossCases({ shrink }: CaseSettings): Case[] {
  const count = Math.ceil(TOKENS / shrink);
  const described = (contract: string, arrays: number) => ({
    race: `${contract}/${count}`,
    contract,
    amount: { count, unit: 'token' },
    phases: [{ bytes: 4 * arrays * count }],
  });
  return [
    {
      ...described('policyLoss', 6),
      hasGpuKernel: true,
      prepare: (rotation) => prepared(policyProblem(count), rotation),
    },
    { ...described('valueLoss', 4), prepare: (rotation) => prepared(valueProblem(count), rotation) },
  ];
}
