import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, test, vi } from 'vitest';
import * as advantages from '../../lib/advantages/index.js';
import { familyName } from '../../lib/bench/case.js';
import { toFloats } from '../../lib/bench/inputs.js';
import { lastLevelCacheBytes } from '../../lib/bench/machine.js';
import { planBench } from '../../lib/bench/plan.js';
import { parseShape } from '../../lib/bench/shapes.js';
import { CONTRACTS } from '../../lib/bench/user-kernel.js';
import { rolloutPhases } from '../../lib/bench/workloads/cost.js';
import { withRandomModel } from '../../lib/bench/workloads/random-model.js';
import { Engine } from '../../lib/engine/engine.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { headLoss, logitsLoss } from '../../lib/kernels/loss/logits-loss.js';
import { policyLoss, valueLoss } from '../../lib/kernels/loss/policy-loss.js';
import { sample, tokenLogprobs } from '../../lib/kernels/sample.js';
import { grpo } from '../../lib/objectives/standard.js';
import { scratchFolder } from '../data/scratch.js';
import { fixture } from '../model/support.js';
import { bench, SHAPE, TINY } from './support.js';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

test('every case passes its check in every dtype and instruction set, and leaves nothing behind', async () => {
  const [folder, before] = [scratchFolder(), process.env.COPPICE_ISA];
  vi.stubEnv('TMPDIR', folder);
  const { results, skipped } = await bench({
    isa: ['all'],
    dtypes: ['f32', 'bf16', 'f16', 'bf16-products', 'int8'],
    shrink: 31,
  });
  for (const set of cpuInfo().available) {
    const families = results
      .filter(({ instructionSet }) => instructionSet === set)
      .map((each) => familyName(each.case));
    expect([...new Set(families)].join(' ')).toBe(
      'matmul attention sample tokenLogprobs policyLoss valueLoss logitsLoss headLoss advantages env overhead ' +
        'group long-prefix one-sequence learner',
    );
  }
  expect([skipped, readdirSync(folder), process.env.COPPICE_ISA]).toEqual([[], [], before]);
});

test('a model gives its shape, dtype and tokenizer, and skips what its context cannot hold', async () => {
  const filter = ['matmul/7', 'long-prefix', 'one-sequence'];
  const { results, skipped } = await bench({ model: fixture('qwen2'), filter, dtypes: ['f32'], shrink: 4 });
  expect(results.map((result) => result.case)).toEqual([
    'matmul/7x40x108/f32',
    'one-sequence/qwen2/1x4x1x32/f16',
  ]);
  expect(skipped).toEqual([
    { case: 'long-prefix/qwen2/1x512x16x8/f16', reason: expect.stringContaining('520 tokens') },
  ]);
});

test('a workload is refused for one bit of one logprob', async () => {
  const { generate } = Engine.prototype;
  vi.spyOn(Engine.prototype, 'generate').mockImplementation(async function (this: Engine, request) {
    const samples = await generate.call(this, request);
    const { buffer, byteOffset } = samples[1].logprobs;
    new Int32Array(buffer, byteOffset)[2] ^= 1;
    return samples;
  });
  await expect(bench({ filter: ['^group'] })).rejects.toThrow(
    /sample 1, against its rescoring: logprobs\[2\]/,
  );
  await expect(bench({ filter: ['^learner'] })).rejects.toThrow(
    /^learner.*the KL from the sampler: expected 0/,
  );
});

test('the work of a decode step is twice the weights of the model that is made, and its attention', async () => {
  const shape = parseShape(SHAPE);
  const engine = await withRandomModel(shape, 'bf16', (folder) => Engine.load(folder));
  await engine.close();
  const weights = engine.model.parameterCount - 5 * 70; // less the norms
  const sizes = { promptCount: 3, promptLength: 10, sharedLength: 4, n: 5, newTokens: 2 };
  const [prefill, ...steps] = rolloutPhases(shape, sizes, 'int8');
  expect(steps).toEqual([{ int8Ops: 15 * 2 * weights, flops: 15 * 11 * 320, bytes: weights + 22 * 320 }]);
  expect(prefill.flops).toBe((10 + 3 * 45 + 3 * 10) * 160);
  expect(prefill.int8Ops).toBe(2 * (3 * weights + 19 * ((weights - 307 * 70) / 2 + 2 * 20 * 70)));
});

test('attention is charged for the positions that it reads, not for whole blocks', async () => {
  const { groups } = await planBench({ ...TINY, filter: ['attention'] });
  const positions = groups.flat().map((each) => each.case.phases[0].bytes / (2 * 20 * 4));
  expect(positions).toEqual([16 + 5 * 37, 5 * 53, 53]);
});

test('attention passes with each type of cache, and is charged for its bytes', async () => {
  const options: Partial<typeof TINY> = { filter: ['attention'], kvDtypes: ['f16', 'bf16', 'int8'] };
  expect((await bench(options)).results).toHaveLength(9);
  const { groups } = await planBench({ ...TINY, ...options });
  expect(groups.at(-1).map((each) => each.case.phases[0].bytes / 53)).toEqual([80, 80, 56]);
});

test('the losses pass where a tiny vocabulary makes their terms cancel', async () => {
  const { results } = await bench({
    shape: `${SHAPE},vocab=2`,
    filter: ['logitsLoss', 'headLoss'],
    shrink: 16,
  });
  expect(results).toHaveLength(3);
});

test('the last-level cache counts once for all the cores that share it', () => {
  const root = scratchFolder();
  for (const [cpu, sharers] of ['0-1', '0-1', '2'].entries()) {
    for (const [index, size] of ['32K', '4096K'].entries()) {
      const folder = join(root, `cpu${cpu}/cache/index${index}`);
      mkdirSync(folder, { recursive: true });
      writeFileSync(join(folder, 'size'), `${size}\n`);
      writeFileSync(join(folder, 'shared_cpu_list'), index ? sharers : `${cpu}`);
    }
  }
  expect([lastLevelCacheBytes(root), lastLevelCacheBytes(join(root, 'none'))]).toEqual([8 * 2 ** 20, null]);
});

describe("a user's kernel", () => {
  const sum = (count: number, term: (i: number) => number) =>
    Array.from({ length: count }, (_, i) => term(i)).reduce((a, b) => a + b);
  const grpoOf = ({ clip, entropyCoefficient }) =>
    grpo({ clipLow: clip, clipHigh: clip, entropyCoefficient });
  const batchOf = ({ offsets, advantages, oldLogprobs }) => ({ offsets, advantages, oldLogprobs });

  /** From the contract in docs/reference/bench.md alone: the fields that are checked, and a right kernel. */
  const KERNELS = {
    matmul: [
      'output',
      ({ input, weight }) => {
        const [{ rows, cols }, values] = [weight, toFloats(weight)];
        const at = (i) =>
          sum(cols, (k) => input.data[Math.floor(i / rows) * cols + k] * values[(i % rows) * cols + k]);
        return { output: new Float32Array(input.rows * rows).map((_, i) => at(i)) };
      },
    ],
    attention: [
      'output',
      ({ queries, keys, values, blockTables, sequences, context, heads, kvHeads, headDim }) => {
        const [rows, output] = [queries.rows / sequences, new Float32Array(queries.data.length)];
        for (let query = 0; query < queries.rows * heads; query++) {
          const [row, kvHead] = [Math.floor(query / heads), Math.floor((query % heads) / (heads / kvHeads))];
          const table = blockTables.subarray(Math.floor(row / rows) * Math.ceil(context / 16));
          const start = (at) => (table[at >> 4] * 16 + (at % 16)) * keys.cols + kvHead * headDim;
          const weights = Array.from({ length: context - rows + (row % rows) + 1 }, (_, at) =>
            Math.exp(
              sum(headDim, (d) => queries.data[query * headDim + d] * keys.data[start(at) + d]) /
                headDim ** 0.5,
            ),
          );
          const total = weights.reduce((a, b) => a + b);
          for (let d = 0; d < headDim; d++)
            output[query * headDim + d] =
              sum(weights.length, (at) => weights[at] * values.data[start(at) + d]) / total;
        }
        return { output };
      },
    ],
    sample: ['logprobs samplingLogprobs entropy', ({ logits, topP }) => sample(logits, { topP, seed: 7 })],
    tokenLogprobs: ['logprobs entropy', ({ logits, tokens }) => tokenLogprobs(logits, tokens)],
    policyLoss: [
      'loss gradLogprobs',
      (input) =>
        policyLoss({ ...batchOf(input), logprobs: input.logprobs, entropy: input.entropy }, grpoOf(input)),
    ],
    logitsLoss: [
      'loss gradLogits',
      (input) =>
        logitsLoss(input.logits, input.tokens, batchOf(input), grpoOf(input), { gradScale: input.gradScale }),
    ],
    headLoss: [
      'loss gradHidden gradWeight',
      (input) => headLoss(input.hidden, input.weight, input.tokens, batchOf(input), grpoOf(input)),
    ],
    valueLoss: ['loss gradValues', ({ clip, ...batch }) => valueLoss(batch, { clip })],
    grpo: ['advantages', ({ epsilon, ...batch }) => ({ advantages: advantages.grpo(batch, { epsilon }) })],
    gae: [
      'advantages returns',
      ({ gamma, lambda, ...batch }) => advantages.gae(batch, { gamma, lambda, whiten: false }),
    ],
  } as const;

  async function verify(contract: string, kernel: (input) => object, options = {}): Promise<void> {
    const { groups } = await planBench({ ...TINY, dtypes: ['f32'], ...options });
    const planned = groups.flat().filter((each) => each.case.contract === contract);
    for (const { case: subject, targets } of planned) {
      const open = await subject.prepare({ rotationBytes: 1 }).openUser((input) => async () => kernel(input));
      const trial = open(targets[0]);
      await trial.run(1);
      await trial.verify();
    }
  }

  test.for(CONTRACTS)(
    '%s passes when right, and fails for a small error or a NaN in any result',
    async (contract) => {
      const [fields, kernel] = KERNELS[contract];
      await verify(contract, kernel);
      for (const field of fields.split(' ')) {
        for (const error of [0.002, NaN]) {
          const spoilt = (input) => {
            const output = kernel(input);
            const values = output[field];
            if (field === 'loss') return { ...output, loss: values + error };
            values[values.length - 1] +=
              error * values.reduce((most, value) => Math.max(most, Math.abs(value)), 0.1 ** 9) + error / 1e4;
            return output;
          };
          await expect(verify(contract, spoilt)).rejects.toThrow(new RegExp(`^${field}.*: expected `));
        }
        await expect(verify(contract, (input) => ({ ...kernel(input), [field]: undefined }))).rejects.toThrow(
          field,
        );
      }
    },
  );

  test('may not leave its results as they were at its first call', async () => {
    const known = new WeakMap();
    const lazy = (input) => known.get(input) ?? known.set(input, KERNELS.gae[1](input)).get(input);
    await expect(verify('gae', lazy)).rejects.toThrow(/^at its next call.*advantages\[0\].*got NaN/);
  });

  test('may return its inputs beside its results', () =>
    verify('gae', (input) => ({ ...input, ...KERNELS.gae[1](input) })));

  test("policyLoss's gradEntropy is checked if it is given", async () => {
    const wrong = (input) => ({ ...KERNELS.policyLoss[1](input), gradEntropy: input.entropy });
    await expect(verify('policyLoss', wrong)).rejects.toThrow('gradEntropy[0]');
  });

  test('sample may not ignore top-p, nor always take the best token', async () => {
    const wide = { batch: 200 };
    await expect(verify('sample', ({ logits }) => sample(logits, { seed: 0 }), wide)).rejects.toThrow(
      'that top-p keeps',
    );
    const greedy = ({ logits, topP }) => {
      const [best, drawn] = [sample(logits, { temperature: 0 }), sample(logits, { topP })];
      const samplingLogprobs = best.logprobs.map(
        (logprob, i) => logprob + drawn.samplingLogprobs[i] - drawn.logprobs[i],
      );
      return { ...best, samplingLogprobs };
    };
    await expect(verify('sample', greedy, wide)).rejects.toThrow('standard deviations');
  });

  test('is given copies that fill the rotation, and takes turns over them', async () => {
    const [[{ case: subject, targets }]] = (await planBench({ ...TINY, filter: ['matmul/7.*f32'] })).groups;
    const seen: ArrayBuffer[] = [];
    const open = await subject.prepare({ rotationBytes: 2.5 * 70 * 74 * 4 }).openUser(
      ({ weight }) =>
        () =>
          seen.push(weight.data.buffer),
    );
    await open(targets[0]).run(2);
    await open(targets[0]).run(3);
    expect(seen.map((buffer) => seen.indexOf(buffer))).toEqual([0, 1, 2, 0, 1]);
  });
});
