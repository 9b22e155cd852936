// The losses, forward and backward: from a number for each token, from logits, or from hidden states.
import { clamp } from '../../advantages/math/vector.js';
import { lossProgram } from '../../kernels/loss/batch.js';
import { headLoss } from '../../kernels/loss/logits-loss.js';
import { policyLoss, valueLoss } from '../../kernels/loss/policy-loss.js';
import { grpo } from '../../objectives/standard.js';
import { type Case, type CaseSettings, floatDtypes } from '../case.js';
import type { Dtype } from '../inputs.js';
import { BYTES_PER_VALUE, evenOffsets, integers, noise, normals, toFloats, toMatrix } from '../inputs.js';
import { type Check, near, nearRows, verifyNumber } from '../verify.js';
import { fromProblem, type Problem } from './problem.js';
import { addScaled, product, type Softmax, softmaxRows } from './reference.js';

const [TOKENS, LONG_SEQUENCE] = [2 ** 18, 256];
const [FUSED_TOKENS, FUSED_SEQUENCE] = [1024, 64];
/**
 * The rows of a fused loss repeat a few patterns, each time with another token and advantage. That changes nothing
 * for a kernel, and lets the reference give every element of the gradients without a product of the full size.
 */
const PATTERNS = 5;
const LOGIT_DEVIATION = 2;
const GRADIENT_TOLERANCE = { relative: 1e-5, ofLargest: 1e-7 };
/** Twice the rounding of a gradient's element. f16 also has a smallest step. */
const ROUNDING = {
  f32: { relative: 1e-4, absolute: 0 },
  bf16: { relative: 2 ** -7, absolute: 0 },
  f16: { relative: 2 ** -10, absolute: 2 ** -24 },
};

const CLIP = 0.2;
const ENTROPY_COEFFICIENT = 0.01;
/** Log ratios inside the trust region and on both sides of it. None is so near an edge that rounding decides. */
const DRIFTS = [-0.4, -0.1, 0, 0.1, 0.4];

const OBJECTIVE = grpo({ clipLow: CLIP, clipHigh: CLIP, entropyCoefficient: ENTROPY_COEFFICIENT });
/** The same, for a user's kernel. */
const GRPO_SETTINGS = { clip: CLIP, entropyCoefficient: ENTROPY_COEFFICIENT };

function nearLoss(loss: number): Check {
  return (name, actual) => verifyNumber(name, actual, loss, 1e-5);
}

/** A batch around these logprobs, the check of its loss, and each token's derivatives by its logprob and its entropy. */
function grpoBatch(logprobs: ArrayLike<number>, entropy: ArrayLike<number>, sequenceLength: number) {
  const count = logprobs.length;
  const offsets = evenOffsets(count, sequenceLength);
  const advantages = noise(count, 1, 5);
  const picks = integers(count, DRIFTS.length, 6);
  const oldLogprobs = Float32Array.from(picks, (pick, t) => logprobs[t] - DRIFTS[pick]);
  const [byLogprob, byEntropy] = [new Float64Array(count), new Float64Array(count)];
  const sequences = offsets.length - 1;
  let loss = 0;
  for (let sequence = 0; sequence < sequences; sequence++) {
    const weight = 1 / (sequences * (offsets[sequence + 1] - offsets[sequence]));
    for (let t = offsets[sequence]; t < offsets[sequence + 1]; t++) {
      const ratio = Math.exp(logprobs[t] - oldLogprobs[t]);
      const free = -advantages[t] * ratio;
      const clipped = -advantages[t] * clamp(ratio, 1 - CLIP, 1 + CLIP);
      loss += weight * (Math.max(free, clipped) - ENTROPY_COEFFICIENT * entropy[t]);
      byLogprob[t] = free >= clipped ? weight * free : 0;
      byEntropy[t] = -weight * ENTROPY_COEFFICIENT;
    }
  }
  return { batch: { offsets, advantages, oldLogprobs }, loss: nearLoss(loss), byLogprob, byEntropy };
}

export function policyProblem(tokens: number) {
  const logprobs = noise(tokens, 1, 1).map((value) => value - 2);
  const entropy = noise(tokens, 1, 2).map((value) => value + 2);
  const { batch, loss, byLogprob, byEntropy } = grpoBatch(logprobs, entropy, LONG_SEQUENCE);
  const ofTokens = { ...batch, logprobs, entropy };
  const input = { ...ofTokens, ...GRPO_SETTINGS };
  return {
    input,
    rotating: ['logprobs', 'entropy', 'advantages', 'oldLogprobs'],
    expect: ({ gradEntropy }) => ({
      loss,
      gradLogprobs: near(byLogprob, GRADIENT_TOLERANCE),
      ...(!!gradEntropy && { gradEntropy: near(byEntropy, GRADIENT_TOLERANCE) }),
    }),
    ours: ({ offsets, advantages, oldLogprobs, logprobs, entropy }, threads) =>
      policyLoss({ offsets, advantages, oldLogprobs, logprobs, entropy }, OBJECTIVE, { threads }),
    // No copies rotate, since its inputs are on the host.
    probe: () => ({ kind: 'loss', bytes: 0, arguments: { program: lossProgram(OBJECTIVE, ofTokens) } }),
  } satisfies Problem<typeof input>;
}

function valueProblem(tokens: number) {
  const [values, returns] = [noise(tokens, 1, 1), noise(tokens, 1, 2)];
  const oldValues = noise(tokens, CLIP, 3).map((drift, t) => values[t] + drift);
  let loss = 0;
  const gradient = Float64Array.from(values, (value, t) => {
    const free = value - returns[t];
    const clipped = clamp(value, oldValues[t] - CLIP, oldValues[t] + CLIP) - returns[t];
    loss += Math.max(free ** 2, clipped ** 2) / 2 / tokens;
    return free ** 2 >= clipped ** 2 ? free / tokens : 0;
  });
  const input = { offsets: evenOffsets(tokens, LONG_SEQUENCE), values, returns, oldValues, clip: CLIP };
  return {
    input,
    rotating: ['values', 'returns', 'oldValues'],
    expect: () => ({ loss: nearLoss(loss), gradValues: near(gradient, GRADIENT_TOLERANCE) }),
    ours: ({ clip, ...batch }, threads) => valueLoss(batch, { clip, threads }),
  } satisfies Problem<typeof input>;
}

function repeated(patterns: Float32Array, rows: number, dtype: Dtype) {
  const cols = patterns.length / PATTERNS;
  const values = new Float32Array(rows * cols);
  for (let at = 0; at < values.length; at += patterns.length)
    values.set(patterns.subarray(0, values.length - at), at);
  return toMatrix(values, cols, dtype);
}

function fusedReference(softmaxes: readonly Softmax[], rows: number) {
  const vocab = softmaxes[0].probabilities.length;
  const tokens = integers(rows, vocab, 4);
  const { batch, loss, byLogprob, byEntropy } = grpoBatch(
    Array.from(tokens, (token, row) => softmaxes[row % PATTERNS].logprob(token)),
    Array.from(tokens, (_, row) => softmaxes[row % PATTERNS].entropy),
    FUSED_SEQUENCE,
  );
  // By each logit. The gradient of a token's logprob is onehot - probabilities.
  const entropyGradients = softmaxes.map(({ probabilities, entropy, logprob }) =>
    probabilities.map((probability, token) => -probability * (logprob(token) + entropy)),
  );
  const addGradient = (target: Float64Array, row: number, scale: number) => {
    addScaled(target, -scale * byLogprob[row], softmaxes[row % PATTERNS].probabilities, 0);
    addScaled(target, scale * byEntropy[row], entropyGradients[row % PATTERNS], 0);
    target[tokens[row]] += scale * byLogprob[row];
    return target;
  };
  return { tokens, batch, loss, byLogprob, byEntropy, entropyGradients, addGradient };
}

function logitsProblem(rows: number, vocab: number, dtype: Dtype) {
  const patterns = normals(PATTERNS * vocab, LOGIT_DEVIATION, 3);
  const softmaxes = softmaxRows(toFloats(toMatrix(patterns, vocab, dtype)), vocab);
  const { tokens, batch, loss, addGradient } = fusedReference(softmaxes, rows);
  const gradScale = dtype === 'f16' ? 1024 : 1;
  const input = { logits: repeated(patterns, rows, dtype), tokens, ...batch, ...GRPO_SETTINGS, gradScale };
  const scratch = new Float64Array(vocab);
  // In a small vocabulary a row's terms may cancel, so the bound has a part that does not shrink with the row.
  const { relative, absolute: step } = ROUNDING[dtype];
  const absolute = step + (1e-6 * gradScale) / rows / Math.sqrt(vocab);
  const expectedRow = (row: number) => addGradient(scratch.fill(0), row, gradScale);
  const check = nearRows([rows, vocab], expectedRow, { relative, absolute, ofLargest: 1e-5 });
  const gradLogits: Check = (name, data) =>
    check(name, data instanceof Uint16Array && dtype !== 'f32' ? toFloats({ data, dtype }) : data);
  return {
    input,
    rotating: ['logits'],
    expect: () => ({ loss, gradLogits }),
    // On the CPU too: most of a call of `logitsLoss` would go on the pages of a new gradient.
    probe: () => ({
      kind: 'loss',
      bytes: input.logits.data.byteLength,
      arguments: { ...input, program: lossProgram(OBJECTIVE, batch) },
    }),
  } satisfies Problem<typeof input>;
}

function headProblem(rows: number, width: number, vocab: number, dtype: Dtype) {
  const patterns = toFloats(toMatrix(normals(PATTERNS * width, 1, 1), width, dtype));
  const weight = toMatrix(noise(vocab * width, LOGIT_DEVIATION / Math.sqrt(width), 2), width, dtype);
  const weights = toFloats(weight);
  const softmaxes = softmaxRows(product(patterns, weights, width), vocab);
  const { tokens, batch, loss, byLogprob, byEntropy, ...fused } = fusedReference(softmaxes, rows);

  const throughWeights = (factors: Float64Array) => {
    const sum = new Float64Array(width);
    for (let token = 0; token < vocab; token++) addScaled(sum, factors[token], weights, token * width);
    return sum;
  };
  const means = softmaxes.map(({ probabilities }) => throughWeights(probabilities));
  const tilts = fused.entropyGradients.map(throughWeights);
  const logitSums = softmaxes.map(() => new Float64Array(vocab));
  for (let row = 0; row < rows; row++) fused.addGradient(logitSums[row % PATTERNS], row, 1);

  const scratch = new Float64Array(width);
  const hiddenRow = (row: number) => {
    addScaled(scratch.fill(0), byLogprob[row], weights, tokens[row] * width);
    addScaled(scratch, -byLogprob[row], means[row % PATTERNS], 0);
    addScaled(scratch, byEntropy[row], tilts[row % PATTERNS], 0);
    return scratch;
  };
  const weightRow = (token: number) => {
    scratch.fill(0);
    for (let i = 0; i < PATTERNS; i++) addScaled(scratch, logitSums[i][token], patterns, i * width);
    return scratch;
  };
  const input = { hidden: repeated(patterns, rows, dtype), weight, tokens, ...batch, ...GRPO_SETTINGS };
  // A row's terms may cancel, so the bound has a part that does not shrink with the row.
  const tolerance = { ofLargest: 1e-3, absolute: 1e-5 / rows / Math.sqrt(vocab) };
  const gradHidden = nearRows([rows, width], hiddenRow, tolerance);
  const gradWeight = nearRows([vocab, width], weightRow, tolerance);
  return {
    input,
    rotating: ['weight'],
    expect: () => ({ loss, gradHidden, gradWeight }),
    ours: ({ hidden, weight }, threads) => headLoss(hidden, weight, tokens, batch, OBJECTIVE, { threads }),
  } satisfies Problem<typeof input>;
}

export function lossCases(settings: CaseSettings): Case[] {
  const { hidden, vocab } = settings.shape;
  const [tokens, rows] = [TOKENS, FUSED_TOKENS].map((count) => Math.ceil(count / settings.shrink));
  const named = (contract: string, ...sizes: number[]) => {
    return { group: `${contract}/${sizes.join('x')}`, contract, amount: { count: sizes[0], unit: 'token' } };
  };
  return [
    {
      ...named('policyLoss', tokens),
      phases: [{ bytes: 6 * 4 * tokens }],
      hasGpuKernel: true,
      prepare: fromProblem(() => policyProblem(tokens)),
    },
    {
      ...named('valueLoss', tokens),
      phases: [{ bytes: 4 * 4 * tokens }],
      prepare: fromProblem(() => valueProblem(tokens)),
    },
    ...floatDtypes(settings, ['f32', 'bf16']).map((dtype) => ({
      ...named('logitsLoss', rows, vocab),
      variant: dtype,
      phases: [{ bytes: 2 * rows * vocab * BYTES_PER_VALUE[dtype] }],
      hasGpuKernel: true,
      prepare: fromProblem(() => logitsProblem(rows, vocab, dtype)),
    })),
    ...floatDtypes(settings, ['bf16']).map((dtype) => ({
      ...named('headLoss', rows, hidden, vocab),
      variant: dtype,
      phases: [{ flops: 6 * rows * hidden * vocab, bytes: hidden * vocab * (BYTES_PER_VALUE[dtype] + 4) }],
      isSlow: true,
      prepare: fromProblem(() => headProblem(rows, hidden, vocab, dtype)),
    })),
  ];
}
