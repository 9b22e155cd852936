// Gradients with respect to logits, hidden states and the head, against finite differences in float64.
import { describe, expect, test, vi } from 'vitest';
import { headLoss, logitsLoss, lossTotals, objectives, policyLoss, tokenLogprobs } from '../../lib/index.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { expectClose, expectError } from '../expect.js';
import { seeded } from '../random.js';

const ROWS = 11;
const VOCAB = 37;
const TEMPERATURE = 0.7;
const random = seeded(5);
const matrixOf = (rows: number, cols: number, deviation: number) => ({
  data: random.normals(rows * cols, deviation),
  rows,
  cols,
});
const logits = matrixOf(ROWS, VOCAB, 1.5);
const teacherLogits = matrixOf(ROWS, VOCAB, 1.5);
const contrastLogits = { ...teacherLogits, data: teacherLogits.data.map((y) => y + 0.1 * random.normal()) };
const tokens = Int32Array.from(random.ids(ROWS, VOCAB));
const near = (deviation: number) =>
  tokenLogprobs(logits, tokens, { temperature: TEMPERATURE }).logprobs.map(
    (l) => l + deviation * random.normal(),
  );
const batch = {
  offsets: Int32Array.of(0, 4, 5, 9, 11),
  mask: Uint8Array.of(1, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1),
  advantages: random.normals(ROWS),
  oldLogprobs: near(0.25),
  refLogprobs: near(0.5),
};
const live = [...batch.mask.keys()].filter((row) => batch.mask[row]);
const options = { temperature: TEMPERATURE };

const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const rowOf = (data: ArrayLike<number>, row: number) =>
  Array.from({ length: VOCAB }, (_, col) => data[row * VOCAB + col]);
function logSoftmax(row: number[]): number[] {
  const best = Math.max(...row);
  const logTotal = Math.log(sum(row.map((x) => Math.exp((x - best) / TEMPERATURE))));
  return row.map((x) => (x - best) / TEMPERATURE - logTotal);
}
const kl = (p: number[], q: number[]) =>
  sum(p.map((lp, i) => (lp > -Infinity ? Math.exp(lp) * (lp - q[i]) : 0)));
const entropyOf = (p: number[]) => -kl(p, new Array(VOCAB).fill(0));
const teacherAt = (row: number) => logSoftmax(rowOf(teacherLogits.data, row));
const ratioAt = (p: number[], row: number) => Math.exp(p[tokens[row]] - batch.oldLogprobs[row]);
function clippedAt(p: number[], row: number): number {
  const [r, a] = [ratioAt(p, row), batch.advantages[row]];
  return -Math.min(r * a, Math.min(Math.max(r, 0.8), 1.2) * a);
}

function finiteDifferences(loss: (x: Float64Array) => number, at: ArrayLike<number>): number[] {
  const x = Float64Array.from(at);
  return Array.from(x, (value, i) => {
    const [up, down] = [1e-6, -1e-6].map((step) => {
      x[i] = value + step;
      return loss(x);
    });
    x[i] = value;
    return (up - down) / 2e-6;
  });
}

/** The objective, its extra inputs, and one token's loss given its log-softmax. */
const CASES = {
  'clipped, with entropy': [
    objectives.ppo({ entropyCoefficient: 0.3 }),
    {},
    (p, row) => clippedAt(p, row) - 0.3 * entropyOf(p),
  ],
  'an exact KL to the reference': [
    objectives.ppo({ entropyCoefficient: 0.1, kl: { estimator: 'exact', coefficient: 0.4 } }),
    { refLogits: teacherLogits },
    (p, row) => clippedAt(p, row) - 0.1 * entropyOf(p) + 0.4 * kl(p, teacherAt(row)),
  ],
  'mdpo, exact': [
    objectives.mdpo({ exact: true, stepSize: 0.5 }),
    { oldLogits: teacherLogits },
    (p, row) => -ratioAt(p, row) * batch.advantages[row] + 2 * kl(p, teacherAt(row)),
  ],
  'distill, reverse': [objectives.distill(), { teacherLogits }, (p, row) => kl(p, teacherAt(row))],
  'distill, forward and weighted': [
    objectives.distill({ direction: 'forward' }),
    { teacherLogits, weights: batch.advantages },
    (p, row) => batch.advantages[row] * kl(teacherAt(row), p),
  ],
  alignDistil: [
    objectives.alignDistil(),
    { teacherLogits, contrastLogits },
    (p, row) => {
      const [y, other] = [rowOf(teacherLogits.data, row), rowOf(contrastLogits.data, row)];
      const [q, otherQ] = [logSoftmax(y), logSoftmax(other)];
      const alpha = 15 * sum(q.map((lq, i) => Math.abs(Math.exp(lq) - Math.exp(otherQ[i])))) + 0.001;
      return (0.1 / alpha) * kl(p, logSoftmax(y.map((value, i) => value + alpha * (value - other[i]))));
    },
  ],
};
const meanOf = (tokenLoss) => (x: ArrayLike<number>) =>
  sum(live.map((row) => tokenLoss(logSoftmax(rowOf(x, row)), row))) / live.length;

describe.each(Object.entries(CASES))('%s', (_, [objective, inputs, tokenLoss]) => {
  test.for(cpuInfo().available)('from logits, on %s', (instructionSet, { onTestFinished }) => {
    vi.stubEnv('COPPICE_ISA', instructionSet);
    onTestFinished(() => void vi.unstubAllEnvs());
    const { loss, gradLogits } = logitsLoss(logits, tokens, { ...batch, ...inputs }, objective, options);
    expectClose([loss], [meanOf(tokenLoss)(logits.data)], 2e-6);
    expectClose(gradLogits, finiteDifferences(meanOf(tokenLoss), logits.data), 1e-6);
  });
});

describe('every kind of objective is policyLoss and the chain rule', () => {
  const rich = {
    ...batch,
    rewards: Float32Array.of(1, 0, 0, 1),
    groups: Int32Array.of(7, 7, 3, 3),
    oldMeanLogprobs: random.normals(ROWS),
  };
  const fromLogits = tokenLogprobs(logits, tokens, { ...options, meanLogprobs: true });

  test('tokenLogprobs gives the mean logprob', () => {
    const expected = Array.from(tokens, (_, row) => sum(logSoftmax(rowOf(logits.data, row))) / VOCAB);
    expectClose(fromLogits.meanLogprobs, expected, 2e-6);
  });

  test.each([
    objectives.cispo({ kl: { coefficient: 0.1 } }),
    objectives.gspo({ clipLow: 0.1, clipHigh: 0.1, entropyCoefficient: 0.1 }),
    objectives.klCov({ fraction: 0.3 }),
    objectives.hapoToken(),
    objectives.dft(),
    objectives.nft(),
    objectives.orpo(),
    objectives.rover(),
  ])('$name', (objective) => {
    const plain = policyLoss({ ...rich, ...fromLogits }, objective);
    const { gradLogits, logprobs, entropy, ...fused } = logitsLoss(logits, tokens, rich, objective, options);
    expect(fused).toEqual(plain);
    for (const row of live) {
      expect([logprobs[row], entropy[row]]).toEqual([fromLogits.logprobs[row], fromLogits.entropy[row]]);
    }
    const linearised = meanOf(
      (p, row) =>
        live.length * (plain.gradLogprobs[row] * p[tokens[row]] + plain.gradEntropy[row] * entropyOf(p)),
    );
    const expected = finiteDifferences(linearised, logits.data);
    expectClose(gradLogits, expected, 2e-6 * Math.max(...expected.map(Math.abs)));
  });
});

describe('logitsLoss', () => {
  const objective = objectives.grpo({ entropyCoefficient: 0.05 });
  const expected = logitsLoss(logits, tokens, batch, objective, options);

  test('in place, in shared memory, with anything in masked rows', () => {
    const data = new Float32Array(new SharedArrayBuffer(4 * logits.data.length + 4), 4);
    data.set(logits.data);
    data.fill(Number.NaN, VOCAB, 2 * VOCAB);
    const result = logitsLoss({ ...logits, data }, tokens.with(1, -100), batch, objective, {
      ...options,
      inPlace: true,
      threads: 3,
    });
    expect(result.gradLogits).toBe(data);
    expect({ ...result, gradLogits: data.slice() }).toEqual(expected);
  });

  test('a masked id may be anything, in any kind of array', () => {
    for (const ids of [[...tokens].with(1, Number.NaN), new Uint32Array(tokens.with(1, -100))]) {
      expect(logitsLoss(logits, ids, batch, objective, options)).toEqual(expected);
    }
    expectError(() => logitsLoss(logits, [...tokens].with(2, 0.5), batch, objective), 'tokens[2]');
  });

  test('small importance weights shrink the fused gradient as they do the plain one', () => {
    const weighted = { ...batch, weights: new Float32Array(4).fill(0.01) };
    const [small, whole] = [weighted, batch].map(
      (each) => logitsLoss(logits, tokens, each, objectives.ppo(), options).gradLogits,
    );
    expectClose(
      small,
      whole.map((value) => value * 0.01),
      1e-9,
    );
  });

  test.each([
    ['bf16', 7, 8],
    ['f16', 10, 5],
  ])('%s logits get a %s gradient, correctly rounded', (dtype, mantissaBits, exponentBits) => {
    const bias = 2 ** (exponentBits - 1) - 1;
    const decode = (bits: number) => {
      const exponent = (bits & 0x7fff) >> mantissaBits;
      const mantissa = (bits % 2 ** mantissaBits) / 2 ** mantissaBits + (exponent ? 1 : 0);
      return (bits >> 15 ? -1 : 1) * mantissa * 2 ** (Math.max(exponent, 1) - bias);
    };
    const data = Uint16Array.from(logits.data, () => {
      const magnitude = ((bias - 2) << mantissaBits) + random.below(4 << mantissaBits);
      return magnitude | (random.below(2) << 15);
    });
    const scaled = { ...options, gradScale: 16 };
    const wide = logitsLoss(
      { ...logits, data: Float32Array.from(data, decode) },
      tokens,
      batch,
      objective,
      options,
    );
    const narrow = logitsLoss({ ...logits, data, dtype }, tokens, batch, objective, scaled);
    expect(narrow.loss).toBe(wide.loss);
    for (const [i, bits] of narrow.gradLogits.entries()) {
      const step = Math.abs(decode(bits + 1) - decode(bits));
      expect(Math.abs(decode(bits) - 16 * wide.gradLogits[i])).toBeLessThanOrEqual(step / 2);
    }
  });

  test('impossible tokens get no gradient, with or without a teacher', () => {
    const ban = (matrix) => ({
      ...matrix,
      data: matrix.data.map((x, i) => (i % VOCAB === banned ? -Infinity : x)),
    });
    const banned = [...Array(VOCAB).keys()].find((id) => !tokens.includes(id));
    const inputs = { ...batch, teacherLogits: ban(teacherLogits), contrastLogits: ban(contrastLogits) };
    for (const each of [objective, objectives.distill({ direction: 'forward' }), objectives.alignDistil()]) {
      const { gradLogits } = logitsLoss(ban(logits), tokens, inputs, each, options);
      expect(gradLogits.every(Number.isFinite)).toBe(true);
      expect(Math.abs(gradLogits[banned])).toBe(0);
    }
  });

  test('an empty mask gives zeros', () => {
    const data = logits.data.slice();
    const empty = { ...batch, mask: new Uint8Array(ROWS) };
    expect(logitsLoss({ ...logits, data }, tokens, empty, objective, { inPlace: true }).loss).toBe(0);
    expect(data.every((value) => value === 0)).toBe(true);
  });

  test('bad input is named, and found before the logits are overwritten', () => {
    const data = logits.data.slice();
    const call =
      (changes, ids = tokens, goal = objective) =>
      () =>
        logitsLoss({ ...logits, data }, ids, { ...batch, ...changes }, goal, { inPlace: true });
    expectError(call({}, tokens.with(10, VOCAB)), 'tokens[10]');
    expectError(call({}, tokens.subarray(1)), 'tokens');
    expectError(call({ oldLogprobs: undefined }), 'oldLogprobs');
    expectError(call({ advantages: batch.advantages.with(9, Number.NaN) }), 'advantages[9]', 'NON_FINITE');
    expectError(call({ advantages: batch.advantages.with(9, Infinity) }), 'advantages[9]', 'NON_FINITE');
    expectError(call({ offsets: Int32Array.of(0, 3), mask: undefined }), 'logits.rows');
    expectError(call({}, tokens, objectives.distill()), 'teacherLogits');
    expectError(
      call({ teacherLogits: matrixOf(ROWS, 5, 1) }, tokens, objectives.distill()),
      "policy's shape",
    );
    expect(data).toEqual(logits.data);
    expectError(() => policyLoss({ ...batch, logprobs: near(0) }, objectives.distill()), 'logitsLoss');
    data[3 * VOCAB] = Number.NaN;
    expectError(call({}), 'row 3', 'NON_FINITE');
  });
});

describe('headLoss', () => {
  const WIDTH = 19;
  const hidden = matrixOf(ROWS, WIDTH, 0.3);
  const weight = matrixOf(VOCAB, WIDTH, 1);
  const project = (h: ArrayLike<number>, w: ArrayLike<number>) =>
    Array.from({ length: ROWS * VOCAB }, (_, i) =>
      sum(
        Array.from(
          { length: WIDTH },
          (_, k) => h[Math.floor(i / VOCAB) * WIDTH + k] * w[(i % VOCAB) * WIDTH + k],
        ),
      ),
    );
  const projected = { ...logits, data: Float32Array.from(project(hidden.data, weight.data)) };
  const threeRows = { ...options, chunkBytes: 3 * 4 * VOCAB };

  test('matches finite differences, in chunks', () => {
    const [objective, inputs, tokenLoss] = CASES['an exact KL to the reference'];
    const loss = meanOf(tokenLoss);
    const result = headLoss(hidden, weight, tokens, { ...batch, ...inputs }, objective, threeRows);
    expectClose([result.loss], [loss(projected.data)], 1e-5);
    const byHidden = finiteDifferences((h) => loss(project(h, weight.data)), hidden.data);
    const byWeight = finiteDifferences((w) => loss(project(hidden.data, w)), weight.data);
    expectClose(result.gradHidden, byHidden, 1e-5 * Math.max(...byHidden.map(Math.abs)));
    expectClose(result.gradWeight, byWeight, 1e-5 * Math.max(...byWeight.map(Math.abs)));
  });

  test.each([threeRows, options])('an objective of two passes gives what logitsLoss gives', (settings) => {
    const objective = objectives.dpo();
    const { loss, gradLogits } = logitsLoss(projected, tokens, batch, objective, options);
    const result = headLoss(hidden, weight, tokens, batch, objective, settings);
    const expected = Array.from(hidden.data, (_, i) =>
      sum(rowOf(gradLogits, Math.floor(i / WIDTH)).map((g, id) => g * weight.data[id * WIDTH + (i % WIDTH)])),
    );
    expectClose([result.loss, ...result.gradHidden], [loss, ...expected], 1e-6);
  });

  test.each([objectives.grpo(), objectives.klCov({ fraction: 0.3 }), objectives.dpo()])(
    'micro-batches of $name add up',
    (objective) => {
      const whole = headLoss(hidden, weight, tokens, batch, objective, options);
      const totals = lossTotals({ ...batch, logprobs: whole.logprobs }, objective);
      const gradWeight = new Float32Array(weight.data.length);
      const parts = [0, 2].map((first) => {
        const offsets = batch.offsets.subarray(first, first + 3);
        const [start, , end] = offsets;
        const rows = Object.fromEntries(
          Object.entries(batch).map(([name, all]) => [name, all.subarray(start, end)]),
        );
        return headLoss(
          { data: hidden.data.subarray(start * WIDTH, end * WIDTH), rows: end - start, cols: WIDTH },
          weight,
          tokens.subarray(start, end),
          { ...rows, offsets: offsets.map((offset) => offset - start), totals },
          objective,
          { ...threeRows, gradWeight },
        );
      });
      expectClose([parts[0].loss + parts[1].loss], [whole.loss], 1e-12);
      expectClose([...parts[0].gradHidden, ...parts[1].gradHidden], whole.gradHidden, 1e-7);
      expectClose(gradWeight, whole.gradWeight, 1e-6 * Math.max(...whole.gradWeight.map(Math.abs)));
    },
  );

  test('names hidden when it holds NaN, and refuses to add the gradient to the weight itself', () => {
    const broken = { ...hidden, data: hidden.data.with(3 * WIDTH, Number.NaN) };
    expectError(
      () => headLoss(broken, weight, tokens, batch, objectives.ppo()),
      'hidden and weight: row 3',
      'NON_FINITE',
    );
    expectError(
      () => headLoss(hidden, weight, tokens, batch, objectives.ppo(), { gradWeight: weight.data }),
      'gradWeight',
    );
  });

  test('a teacher may be a head, and the gradient of the weight added to or skipped', () => {
    const student = matrixOf(ROWS, WIDTH, 0.3);
    const run = (teacher, more) =>
      headLoss(student, weight, tokens, { ...batch, teacherLogits: teacher }, objectives.distill(), more);
    const whole = run(projected, options);
    const gradWeight = new Float32Array(weight.data.length).fill(1);
    expect(run({ hidden, weight }, { ...threeRows, gradWeight }).gradWeight).toBe(gradWeight);
    expectClose(
      gradWeight,
      whole.gradWeight.map((value) => value + 1),
      2e-6,
    );
    expect(run(projected, { ...options, gradWeight: false })).toEqual({ ...whole, gradWeight: null });
    expectError(() => headLoss(hidden, teacherLogits, tokens, batch, objectives.ppo()), '[vocabulary, 19]');
  });
});
