import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { cpuInfo } from '../../lib/kernels/device.js';
import { copyOf, editTensors, expectRefusal, FAMILIES, fixture } from '../model/support.js';
import { expectLikeTransformers, open } from './support.js';

describe.each(FAMILIES)('%s against transformers', (family) => {
  test.for(cpuInfo().available)('on %s', async (instructionSet, { onTestFinished }) => {
    vi.stubEnv('COPPICE_ISA', instructionSet);
    onTestFinished(() => void vi.unstubAllEnvs());
    await expectLikeTransformers(await open(fixture(family), { device: 'cpu' }), family, 5e-5);
  });
});

test('stacked tensors may differ in dtype', async () => {
  const folder = copyOf('qwen2');
  editTensors(folder, (tensors) => {
    const tensor = tensors['model.layers.0.self_attn.k_proj.weight'];
    const widened = Float32Array.from({ length: tensor.data.length / 2 }, (_, i) => {
      const bits = tensor.data.readUInt16LE(2 * i);
      const exponent = (bits >> 10) & 31;
      const magnitude = ((bits & 1023) + (exponent ? 1024 : 0)) * 2 ** (Math.max(exponent, 1) - 25);
      return bits >> 15 ? -magnitude : magnitude;
    });
    Object.assign(tensor, { dtype: 'F32', data: Buffer.from(widened.buffer) });
  });
  const request = { prompt: [5, 6, 7], completions: [[8, 9, 10]] };
  expect(await (await open(folder)).score(request)).toEqual(
    await (await open(fixture('qwen2'))).score(request),
  );
});

test('a folder without a tokenizer works with ids', async () => {
  const folder = copyOf('gpt2');
  rmSync(join(folder, 'tokenizer.json'));
  const engine = await open(folder);
  const [sample] = await engine.generate({ prompt: [1, 2], maxTokens: 3, ignoreEos: true });
  expect([sample.tokens.length, sample.text, engine.hasTokenizer]).toEqual([3, '', false]);
  await expectRefusal(engine.generate({ prompt: 'text' }), 'INVALID_MODEL', 'no tokenizer');
  await expectRefusal(engine.generate({ prompt: [1], stop: 'x' }), 'INVALID_ARGUMENT', 'no tokenizer');
});

test('an id from the padded vocabulary is valid input', async () => {
  const engine = await open(fixture('qwen2'));
  const last = engine.model.vocabSize - 1;
  expect(await engine.tokenizer.decode([last])).toBe('');
  const [score] = await engine.score({ prompt: [last], completions: [[last]] });
  expect(score.logprobs[0]).toBeLessThan(0);
  await expectRefusal(engine.generate({ prompt: [last + 1] }), 'INVALID_PROMPT', 'prompt[0]');
});
