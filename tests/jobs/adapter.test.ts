import { expect, test } from 'vitest';
import { taskSeed } from '../../lib/core/random.js';
import { checkResumable } from '../../lib/jobs/resume.js';
import { job, manifestOf, model, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { open } from '../engine/support.js';
import { expectError } from '../expect.js';
import { readJson, saveAdapter, temporaryFolder } from '../model/support.js';

/** Of rank 1, on one projection. */
function adapterOf(scale: number): string {
  const { hidden_size: size, intermediate_size: inner } = readJson(model('llama'), 'config.json');
  const tensor = (...shape: number[]) => {
    const values = Float32Array.from({ length: shape[0] * shape[1] }, (_, i) => scale * Math.sin(i));
    return { dtype: 'F32', shape, data: Buffer.from(values.buffer) };
  };
  const name = 'base_model.model.model.layers.0.mlp.down_proj.lora';
  const tensors = { [`${name}_A.weight`]: tensor(1, inner), [`${name}_B.weight`]: tensor(size, 1) };
  return saveAdapter(temporaryFolder(), tensors);
}

test('--adapter and the penalties shape the rows, and a resume must keep them', async () => {
  const adapter = adapterOf(0.5);
  const penalties = { 'repetition-penalty': 1.5, 'presence-penalty': 0.5, 'frequency-penalty': -0.25 };
  const flags = job({ adapter, ...penalties, n: 1, limit: 1, 'max-tokens': 30 });
  await rollout(flags);
  const [row] = await rowsOf(flags.out);

  const engine = await open(model('llama'));
  await engine.loadAdapter('a', adapter);
  const [expected] = await engine.generate({
    ...{ prompt: row.prompt_ids ?? [], maxTokens: 30, seed: taskSeed(0, '0', 0), adapter: 'a' },
    ...{ repetitionPenalty: 1.5, presencePenalty: 0.5, frequencyPenalty: -0.25 },
  });
  expect(row).toMatchObject({
    logprobs: [...expected.logprobs],
    sampling_logprobs: [...expected.samplingLogprobs],
  });

  expect(await tryRollout({ ...flags, adapter: adapterOf(0.25) })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('the adapter (--adapter) was'),
  });
  const stored = manifestOf(flags.out);
  const neutral = { ...stored, settings: { presencePenalty: 0 } };
  expectError(
    () => checkResumable('run', stored, neutral),
    '`presencePenalty` was 0.5, now 0',
    'RUN_MISMATCH',
  );
});
