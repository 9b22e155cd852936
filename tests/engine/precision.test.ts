import { expect, test } from 'vitest';
import { engineFingerprint } from '../../lib/engine/engine.js';
import { Engine } from '../../lib/index.js';
import { copyOf, editTensors, expectRefusal, FAMILIES, fixture } from '../model/support.js';
import { ALL_NUMERICS, open } from './support.js';

const request = { prompt: [3, 14, 15], n: 16, maxTokens: 40, ignoreEos: true, seed: 0 };
const logprobsOf = async (engine: Engine) => (await engine.generate(request)).map(({ logprobs }) => logprobs);

const MAX_KL = { exact: 0, f32: 0, f16: 1e-5, bf16: 1e-3, int8: 0.02 };

test.for(FAMILIES)(
  '%s is close to the exact model at every precision and KV type, and not the same',
  async (family) => {
    const exact = await open(fixture(family));
    const samples = await exact.generate(request);
    const completions = samples.map(({ tokens }) => tokens);
    const divergences = new Set<number>();
    for (const numerics of ALL_NUMERICS) {
      const scores = await (await open(fixture(family), numerics)).score({
        prompt: request.prompt,
        completions,
      });
      const gaps = samples.flatMap(({ logprobs }, i) =>
        [...logprobs].map((logprob, t) => scores[i].logprobs[t] - logprob),
      );
      const kl = gaps.reduce((sum, gap) => sum + Math.expm1(gap) - gap, 0) / gaps.length;
      const limit = Math.max(MAX_KL[numerics.precision], MAX_KL[numerics.kvDtype]);
      expect(kl, JSON.stringify(numerics)).toBeLessThanOrEqual(limit);
      divergences.add(kl);
    }
    expect(divergences.size).toBe(ALL_NUMERICS.length);
  },
);

test('the KV type follows the precision, and each pair has a fingerprint of its own', async () => {
  const load = (options = {}) => open(fixture('llama'), options);
  expect(await load()).toMatchObject({ precision: 'exact', kvDtype: 'f32' });
  expect(await load({ kvDtype: 'f16' })).toMatchObject({ precision: 'exact', kvDtype: 'f16', device: 'cpu' });
  for (const precision of ['bf16', 'int8'])
    expect(await load({ precision })).toMatchObject({ precision, kvDtype: 'f16', device: 'cpu' });
  const fingerprints = await Promise.all(ALL_NUMERICS.map((each) => load(each).then(engineFingerprint)));
  expect(new Set(fingerprints).size).toBe(ALL_NUMERICS.length);
});

test.for([
  [{ precision: 'f16' }, 'precision'],
  [{ kvDtype: 'fp8' }, 'kvDtype'],
  [{ precision: 'int8', device: 'cuda' }, "`precision`: expected 'exact' on a GPU"],
  [{ precision: 'bf16', device: 'cuda' }, "`precision`: expected 'exact' on a GPU"],
  [{ kvDtype: 'f16', device: 'cuda' }, "`kvDtype`: expected 'f32' on a GPU"],
] as const)('%j is refused', ([options, text]) =>
  expectRefusal(Engine.load(fixture('llama'), options as never), 'INVALID_ARGUMENT', text),
);

test.for([
  { precision: 'int8', kvDtype: 'int8' },
  { precision: 'bf16', kvDtype: 'f16' },
] as const)('at $precision, an update is rounded like a load', async (numerics) => {
  const changed = copyOf('qwen3');
  editTensors(changed, (tensors) => tensors['model.layers.0.mlp.up_proj.weight'].data.fill(0, 0, 400));
  const engine = await open(fixture('qwen3'), numerics);
  const before = await logprobsOf(engine);
  await engine.updateWeights(changed);
  expect(await logprobsOf(engine)).toEqual(await logprobsOf(await open(changed, numerics)));
  expect(await logprobsOf(engine)).not.toEqual(before);
  if (numerics.precision === 'int8')
    await expectRefusal(engine.updateWeights(changed, { partial: true }), 'INVALID_ARGUMENT', 'partial');
});
