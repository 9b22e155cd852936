import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { open } from '../engine/support.js';
import { copyOf, editTensors, fixture, temporaryFolder } from '../model/support.js';
import { writeAdapter } from './adapter.js';
import { ENDLESS, type Json, PROMPT, replyTo, serveHere, until } from './harness.js';

const SAMPLE = { prompt: PROMPT, n: 3, max_tokens: 17, seed: 1, ignore_eos: true };
const DISK = '/update_weights_from_disk';
const weightsOf = (folder: string) => readFileSync(join(folder, 'model.safetensors'));

/** The tiny Qwen3 with two matrices swapped. */
function retrained(): string {
  const folder = copyOf('qwen3');
  const [a, b] = ['gate', 'up'].map((name) => `model.layers.0.mlp.${name}_proj.weight`);
  editTensors(folder, (tensors) => Object.assign(tensors, { [a]: tensors[b], [b]: tensors[a] }));
  return folder;
}

async function freshLogprobs(folder: string): Promise<number[][]> {
  const engine = await open(folder, { threads: 1 });
  const samples = await engine.generate({ prompt: PROMPT, n: 3, maxTokens: 17, seed: 1, ignoreEos: true });
  return samples.map(({ logprobs }) => [...logprobs]);
}

const logprobsOf = ({ completions }: Json) => completions.map(({ logprobs }: Json) => logprobs);

test('truncated, mismatched, oversized and abandoned uploads under load leave the old version serving', async () => {
  const [next, scratch] = [retrained(), temporaryFolder()];
  const misshapen = retrained();
  editTensors(misshapen, (tensors) =>
    Object.assign(tensors, { 'model.norm.weight': tensors['lm_head.weight'] }),
  );
  vi.stubEnv('TMPDIR', scratch);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { post, get, begin } = await serveHere();
  const upload = (query = '') => begin(`/coppice/weights${query}`, { method: 'PUT' });
  const [old, weights] = [await post('/coppice/generate', SAMPLE), weightsOf(next)];

  let isLoaded = true;
  const load = Array.from({ length: 5 }, async () => {
    do expect(await post('/coppice/generate', SAMPLE)).toEqual(old);
    while (isLoaded);
  });
  const refused = [
    [weights.subarray(0, -1), 400, 'INVALID_MODEL'],
    [weights.subarray(0, 5), 400, 'INVALID_MODEL'],
    [weightsOf(fixture('qwen2')), 400, 'INVALID_MODEL'],
    [weightsOf(misshapen), 400, 'expected shape'],
    [Buffer.concat([weights, weights, weights]), 413, '--max-upload-size'],
  ] as const;
  for (const [bytes, status, text] of refused) {
    const outgoing = upload('?in_flight=abort');
    outgoing.write(bytes);
    expect(await replyTo(outgoing.end())).toMatchObject({ status, text: expect.stringContaining(text) });
  }
  // One has sent every byte of the file, but not the end of its body.
  const abandoned = [weights, ...[1, 2, 3].map((part) => weights.subarray(0, part * 9001))].map((bytes) => {
    const outgoing = upload('?in_flight=abort');
    outgoing.write(bytes);
    return outgoing;
  });
  await until(() => readdirSync(scratch).length === 4);
  expect(await replyTo(upload().end())).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
  for (const outgoing of abandoned) outgoing.destroy();
  await until(() => readdirSync(scratch).length === 0);
  isLoaded = false;
  await Promise.all(load);
  expect((await get('/v1/models')).data[0].version).toBe(0);

  const { version } = JSON.parse((await replyTo(upload().end(weights))).text);
  const updated = await post('/coppice/generate', SAMPLE);
  expect(logprobsOf(updated)).toEqual(await freshLogprobs(next));
  expect(logprobsOf(updated)).not.toEqual(logprobsOf(old));
  expect(updated.completions[0].versions).toEqual(Array(17).fill(version));
  expect(readdirSync(scratch)).toEqual([]);
});

test("an upload's options reach the engine", async () => {
  const { engine, post, begin } = await serveHere();
  const folder = retrained();
  editTensors(folder, (tensors) => delete tensors['model.norm.weight']);
  const upload = (query: string) =>
    replyTo(begin(`/coppice/weights?${query}`, { method: 'PUT' }).end(weightsOf(folder)));
  expect((await upload('partial=false&dtype=')).text).toContain('model.norm.weight');
  expect((await upload('dtype=int8')).text).toContain('dtype: expected');
  expect((await upload('partail=true')).text).toContain("unknown option 'partail'");

  const update = vi.spyOn(engine, 'updateWeights');
  const running = post('/coppice/generate', ENDLESS);
  await until(() => engine.stats().generatedTokens > 0);
  expect((await upload('partial=True&in_flight=abort&dtype=f16')).status).toBe(200);
  expect(update.mock.lastCall[1]).toMatchObject({ dtype: 'f16' });
  expect((await running).completions[0].finish_reason).toBe('abort');
});

test('weights come from disk, under a label', async () => {
  const weightsRoot = temporaryFolder();
  cpSync(retrained(), join(weightsRoot, 'step-1'), { recursive: true });
  const { post, get } = await serveHere(undefined, { weightsRoot });
  const body = {
    model_path: 'step-1',
    weight_version: 'one',
    load_format: null,
    flush_cache: true,
    keep_pause: true,
  };
  expect(await post(DISK, body)).toMatchObject({ success: true, version: 1 });
  expect(await get('/is_paused')).toEqual({ is_paused: true });
  await post('/continue_generation');
  expect(logprobsOf(await post('/coppice/generate', SAMPLE))).toEqual(
    await freshLogprobs(join(weightsRoot, 'step-1')),
  );
  expect((await post('/generate', { input_ids: PROMPT })).meta_info.weight_version).toBe('one');
  await post(DISK, { model_path: join(weightsRoot, 'step-1/model.safetensors') });
  expect(await get('/get_weight_version')).toEqual({ weight_version: '2', version: 2 });
});

test('keep_pause allows no step after the update, and abort_all_requests ends queued requests too', async () => {
  const { engine, post, get, refusal } = await serveHere(undefined, { weightsRoot: retrained() });
  const body = { model_path: '.', keep_pause: true };
  expect(await refusal(`${DISK}?in_flight=bogus`, body)).toContain("got 'in_flight'");
  await refusal(DISK, { ...body, model_path: 'config.json' });
  expect(engine.isPaused).toBe(false);

  const running = post('/coppice/generate', ENDLESS);
  await until(() => engine.stats().generatedTokens > 0);
  await post(DISK, body);
  const queued = post('/coppice/generate', SAMPLE);
  await until(async () => (await get('/v1/loads')).num_reqs === 2);
  await post(DISK, { ...body, abort_all_requests: true });
  expect(new Set((await running).completions.flatMap(({ versions }: Json) => versions))).toEqual(
    new Set([0]),
  );
  expect((await queued).completions[0].finish_reason).toBe('abort');
});

test('paths stay inside --weights-root, after links', async () => {
  const parent = temporaryFolder();
  const [weightsRoot, outside] = [join(parent, 'root'), join(parent, 'root-beside')];
  cpSync(retrained(), outside, { recursive: true });
  mkdirSync(join(weightsRoot, 'linked-file'), { recursive: true });
  symlinkSync(outside, join(weightsRoot, 'linked-folder'));
  symlinkSync(join(outside, 'model.safetensors'), join(weightsRoot, 'linked-file/model.safetensors'));
  const { engine, refusal, send, url } = await serveHere(undefined, { weightsRoot });

  for (const path of [outside, '../root-beside', 'linked-folder', 'linked-file', '../absent']) {
    expect(await refusal(DISK, { model_path: path })).toContain('stays inside --weights-root');
    expect(await refusal('/v1/load_lora_adapter', { lora_name: 'a', lora_path: path })).toContain(
      'stays inside',
    );
  }
  // A URL is only a name that the folder lacks.
  for (const path of ['absent', `${url}/health`, 'a\0b']) {
    expect(await refusal(DISK, { model_path: path }, 404)).toContain('MODEL_NOT_FOUND');
  }
  expect(await (await send(DISK, { model_path: '.' })).json()).toMatchObject({
    success: false,
    message: expect.any(String),
  });
  expect(engine.version).toBe(0);
  expect(await (await serveHere()).refusal(DISK, { model_path: outside })).toContain(
    'without --weights-root',
  );
});

test('adapters are loaded, chosen by name on every route, replaced and unloaded', async () => {
  const weightsRoot = temporaryFolder();
  for (const seed of [1, 2]) writeAdapter(join(weightsRoot, `lora-${seed}`), seed);
  const { engine, post, get, refusal } = await serveHere(undefined, { weightsRoot });
  const sample = async (model?: string) =>
    logprobsOf(await post('/coppice/generate', { ...SAMPLE, model }))[0];

  await post('/v1/load_lora_adapter', { lora_name: 'p', lora_path: 'lora-1' });
  expect((await get('/v1/models')).data).toMatchObject([{ id: 'tiny' }, { id: 'p', parent: 'tiny' }]);
  const first = await sample('p');
  expect(first).not.toEqual(await sample());
  const echoed = await post('/v1/completions', { ...SAMPLE, model: 'p', logprobs: 0, echo: true });
  const { scores } = await post('/coppice/score', {
    model: 'p',
    prompt: PROMPT.slice(0, 1),
    completions: [PROMPT.slice(1)],
  });
  expect(echoed.choices[0].logprobs.token_logprobs).toEqual([null, ...scores[0].logprobs, ...first]);
  const sampling_params = { sampling_seed: 1, max_new_tokens: 1 };
  const native = await post('/generate', {
    input_ids: PROMPT,
    lora_path: 'p',
    return_logprob: true,
    sampling_params,
  });
  expect(native.meta_info.output_token_logprobs[0][0]).toBe(first[0]);

  const again = { lora_name: 'p', lora_path: 'lora-2' };
  expect(await refusal('/v1/load_lora_adapter', { ...again, load_inplace: false })).toContain('load_inplace');
  expect(await refusal('/v1/load_lora_adapter', { ...again, lora_name: 'tiny' })).toContain("the model's");
  await post('/load_lora_adapter', again);
  await post('/load_lora_adapter', { ...again, lora_name: 'q' });
  expect(await sample('p')).toEqual(await sample('q'));
  expect(await sample('p')).not.toEqual(first);

  await post('/v1/unload_lora_adapter', { lora_name: 'p' });
  expect(engine.adapters).toEqual(['q']);
  expect(await refusal('/v1/completions', { ...SAMPLE, model: 'p' }, 404)).toContain("'tiny' or 'q'");
  expect(await refusal('/v1/unload_lora_adapter', { lora_name: 'p' }, 404)).toContain('a loaded adapter');
});
