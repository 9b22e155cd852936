import { expect, test } from 'vitest';
import { Engine, Learner } from '../../lib/index.js';
import { job, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { copyOf, editTensors, expectRefusal, FAMILIES, fixture } from '../model/support.js';
import { open } from './support.js';

const precision = 'int8';
const request = { prompt: [3, 14, 15], n: 16, maxTokens: 40, ignoreEos: true, seed: 0 };

test.for(FAMILIES)('%s is close to the exact model, and not the same', async (family) => {
  const [exact, int8] = [await open(fixture(family)), await open(fixture(family), { precision })];
  const samples = await int8.generate(request);
  const scores = await exact.score({
    prompt: request.prompt,
    completions: samples.map(({ tokens }) => tokens),
  });
  const gaps = samples.flatMap(({ samplingLogprobs }, i) =>
    [...samplingLogprobs].map((logprob, t) => scores[i].logprobs[t] - logprob),
  );
  const kl = gaps.reduce((sum, gap) => sum + Math.expm1(gap) - gap, 0) / gaps.length;
  expect(kl).toBeGreaterThan(1e-6);
  expect(kl).toBeLessThan(0.02);
});

test('an update is quantized like a load, and what needs the exact weights is refused', async () => {
  const changed = copyOf('qwen3');
  editTensors(changed, (tensors) => tensors['model.layers.0.mlp.up_proj.weight'].data.fill(0, 0, 400));
  const engine = await open(fixture('qwen3'), { precision });
  const before = await engine.generate(request);
  await engine.updateWeights(changed);
  const logprobsOf = async (each: Engine) => (await each.generate(request)).map(({ logprobs }) => logprobs);
  expect(await logprobsOf(engine)).toEqual(await logprobsOf(await open(changed, { precision })));
  expect(await logprobsOf(engine)).not.toEqual(before.map(({ logprobs }) => logprobs));

  await expectRefusal(engine.updateWeights(changed, { partial: true }), 'INVALID_ARGUMENT', 'partial');
  await expectRefusal(Learner.load(engine), 'UNAVAILABLE', 'exact');
  await expectRefusal(Engine.load(changed, { precision, device: 'cuda' }), 'INVALID_ARGUMENT', 'precision');
});

test('a job samples in int8, and is not resumed in another precision', async () => {
  const flags = job({ precision, limit: 2 });
  await rollout(flags);
  const [row] = await rowsOf(flags.out);
  const engine = await open(String(flags.model), { precision });
  const [score] = await engine.score({ prompt: row.prompt_ids ?? [], completions: [row.completion_ids] });
  expect([...score.logprobs]).toEqual(row.logprobs);
  const { code, stderr } = await tryRollout({ ...flags, precision: undefined, limit: 3 });
  expect([code, stderr]).toEqual([2, expect.stringContaining('--precision was int8')]);
});
