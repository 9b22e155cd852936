// Another precision or KV type is another model, to every job.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import {
  type Flags,
  job,
  manifestOf,
  model,
  newFolder,
  rollout,
  rowsOf,
  tryRollout,
} from '../cli/coppice.js';
import { open } from '../engine/support.js';
import { arithmeticLog, expectRefusal, logOf, score } from '../score/support.js';
import { clientOf } from '../server/harness.js';
import { startServer } from '../server/support.js';
import { online, outcomeIn, train, unbroken } from '../train/support.js';

async function expectRefused(flags: Flags, text: string): Promise<void> {
  expect(await tryRollout(flags)).toMatchObject({ code: 2, stderr: expect.stringContaining(text) });
}

async function wholeRun(flags: Flags) {
  return rowsOf((await rollout({ ...flags, out: newFolder() })).out);
}

test('a rollout has the bits of that engine, and is resumed in no other', async () => {
  const flags = job({ precision: 'int8' });
  await rollout({ ...flags, limit: 2 });
  expect(manifestOf(flags.out).settings).toMatchObject({ precision: 'int8', kvDtype: 'f16' });
  const [row] = await rowsOf(flags.out);
  const engine = await open(model('llama'), { precision: 'int8' });
  const [scored] = await engine.score({ prompt: row.prompt_ids ?? [], completions: [row.completion_ids] });
  expect([...scored.logprobs]).toEqual(row.logprobs);

  await expectRefused({ ...flags, precision: undefined }, '--precision was int8, now exact');
  await expectRefused({ ...flags, 'kv-dtype': 'bf16' }, '--kv-dtype was f16, now bf16');
  await expectRefused({ ...flags, device: 'cuda' }, "--precision: expected 'exact' on a GPU");
  await rollout({
    ...flags,
    'kv-dtype': 'f16',
    'max-running': 2,
    'max-step-tokens': 5,
    'no-speculation': true,
  });
  expect(await rowsOf(flags.out)).toEqual(await wholeRun(flags));
});

test('an int8 run that records no KV type goes on with float32', async () => {
  const flags = job({ precision: 'int8' });
  await rollout({ ...flags, 'kv-dtype': 'f32', limit: 2 });
  const manifest = manifestOf(flags.out);
  delete manifest.settings.kvDtype;
  // As version 0.2 records this model.
  manifest.sources.model = {
    name: model('llama'),
    revision: null,
    fingerprint: '38f76985f75c83590907dc97c038dcea60c3858dad2e9a4ce9141409ce8e0c57',
  };
  writeFileSync(join(flags.out, '_manifest.json'), JSON.stringify(manifest));

  await expectRefused({ ...flags, 'kv-dtype': 'bf16' }, '--kv-dtype was f32, now bf16');
  await rollout({ ...flags, limit: 4 });
  await rollout(flags);
  expect(await rowsOf(flags.out)).toEqual(await wholeRun({ ...flags, 'kv-dtype': 'f32' }));
});

test("score reads with all its models at its own precision, whatever the run's", async () => {
  const flags = job({ precision: 'bf16', 'kv-dtype': 'int8', limit: 2 });
  const sampled = await wholeRun(flags);
  await rollout(flags);
  const numerics = { precision: 'bf16', kvDtype: 'int8' } as const;
  const logprobs = sampled.map((row) => row.logprobs);
  const both = { model: model('llama'), refModel: model('llama'), out: newFolder() };
  const { rows, warnings } = await score(flags.out, { ...both, ...numerics });
  expect(warnings).toEqual([]);
  expect(rows).toMatchObject(logprobs.map((each) => ({ logprobs: each, ref_logprobs: each })));
  const alone = await score(flags.out, { refModel: model('llama'), ...numerics });
  expect(alone.rows).toMatchObject(logprobs.map((each) => ({ ref_logprobs: each })));
  const exact = await score(both.out, { model: model('llama') });
  expect(exact.warnings.join()).toContain('--precision is exact for logprobs and bf16 for ref_logprobs');
  expect(exact.rows.map((row) => row.logprobs)).not.toEqual(logprobs);

  await expectRefusal(
    score(flags.out, { ...both, precision: 'bf16' }),
    'RUN_MISMATCH',
    '--kv-dtype was int8',
  );
  await expectRefusal(
    score(logOf(arithmeticLog(1)), numerics),
    'INVALID_ARGUMENT',
    '--precision needs --model',
  );
});

test('training has a first ratio of exactly 1, and resumes to the same adapter', async () => {
  const flags = online({
    precision: 'int8',
    'kv-dtype': 'int8',
    'objective-options': '{"kl":{"coefficient":0.1}}',
  });
  await train({ ...flags, steps: 1 });
  await expectRefusal(
    train({ ...flags, 'kv-dtype': undefined }),
    'RUN_MISMATCH',
    '--kv-dtype was int8, now f16',
  );
  await expectRefusal(
    train({ ...flags, precision: 'bf16' }),
    'RUN_MISMATCH',
    '--precision was int8, now bf16',
  );
  const { metrics } = await train(flags);
  expect(metrics.map((line) => line['train/ratio'])).toEqual([1, 1]);
  expect(metrics[0]['train/kl']).toBe(0);
  expect(await outcomeIn(flags.out)).toEqual(await unbroken(flags));
  expect(await outcomeIn(flags.out)).not.toEqual(await unbroken({ ...flags, precision: undefined }));
});

test('a server tells its own, and a run moves only between equal models', async () => {
  const [half, other] = await Promise.all([
    startServer({ precision: 'int8', 'kv-dtype': 'bf16' }),
    startServer({ precision: 'int8' }),
  ]);
  const told = { precision: 'int8', kv_dtype: 'bf16' };
  expect((await clientOf(half.url).get('/v1/models')).data).toMatchObject([told]);
  expect(await clientOf(half.url).get('/server_info')).toMatchObject(told);

  const local = job({ precision: 'int8', 'kv-dtype': 'bf16' });
  const remote = {
    ...local,
    model: undefined,
    threads: undefined,
    precision: undefined,
    'kv-dtype': undefined,
  };
  await rollout({ ...remote, endpoint: half.url, limit: 2 });
  await expectRefused(
    { ...remote, endpoint: other.url },
    '--kv-dtype of the model (--model) was bf16, now f16',
  );
  await expectRefused(
    { ...remote, endpoint: half.url, 'kv-dtype': 'f16' },
    '--kv-dtype does not go with --endpoint',
  );
  await rollout({ ...local, limit: 4 });
  await rollout({ ...remote, endpoint: half.url });
  expect(await rowsOf(local.out)).toEqual(await wholeRun(local));
});
