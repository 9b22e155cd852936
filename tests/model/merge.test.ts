import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { type Engine, type Learner, mergeAdapter } from '../../lib/index.js';
import { narrow, widen } from '../../lib/model/floats.js';
import { mergedChunks } from '../../lib/model/merge.js';
import { start } from '../cli/coppice.js';
import { collect, scratchFile } from '../data/scratch.js';
import { open } from '../engine/support.js';
import { expectClose } from '../expect.js';
import { ids, warmLearner } from '../learner/support.js';
import {
  copyOf,
  editTensors,
  expectRefusal,
  FAMILIES,
  fixture,
  patchJson,
  readJson,
  readTensors,
  saveAdapter,
  temporaryFolder,
} from './support.js';

const newFolder = () => join(temporaryFolder(), 'merged');
const logprobsOf = async (policy: Engine | Learner) =>
  (await policy.score({ prompt: ids(3, 7), completions: [ids(19, 8)] }))[0].logprobs;

async function trained(family: string, rank = 5) {
  const learner = await warmLearner(family, { rank });
  const adapter = temporaryFolder();
  await learner.save(adapter);
  return { adapter, expected: await logprobsOf(learner), base: await logprobsOf(learner.engine) };
}

/** Adds `value` to all of one GPT-2 weight. */
function constantAdapter(value: number): string {
  const { n_embd: size } = readJson(fixture('gpt2'), 'config.json');
  const matrix = (shape: number[], fill: number) => ({
    dtype: 'F32',
    shape,
    data: Buffer.from(new Float32Array(size).fill(fill).buffer),
  });
  const module = 'base_model.model.transformer.h.0.attn.c_proj';
  return saveAdapter(temporaryFolder(), {
    [`${module}.lora_A.weight`]: matrix([1, size], 1),
    [`${module}.lora_B.weight`]: matrix([size, 1], value),
  });
}

test.each(FAMILIES)(
  "a merged %s has the learner's logprobs, and the base's shards and tokenizer",
  async (family) => {
    const { adapter, expected, base } = await trained(family);
    const out = newFolder();
    const result = await mergeAdapter({ adapter, out });
    expect(result).toMatchObject({ model: fixture(family), dtype: 'f32' });
    expect(result.roundingError).toBeLessThan(1e-5);
    expectClose(await logprobsOf(await open(out)), expected, 1e-4);
    expect(() => expectClose(base, expected, 1e-2)).toThrow();

    expect(readdirSync(dirname(out))).toEqual(['merged']);
    expect(readdirSync(out)).toEqual(readdirSync(fixture(family)).filter((name) => name !== 'expected.json'));
    const dtypes = { dtype: 'float32', torch_dtype: 'float32' };
    expect(readJson(out, 'config.json')).toEqual({ ...readJson(fixture(family), 'config.json'), ...dtypes });
  },
);

test('a base without its prefix, with a saved mask and a tied copy, merges too, and its floats stay floats', async () => {
  const { adapter, expected } = await trained('gpt2', 3);
  const model = copyOf('gpt2');
  editTensors(model, (tensors) => {
    for (const [name, tensor] of Object.entries(tensors)) {
      delete tensors[name];
      tensors[name.replace('transformer.', '')] = tensor;
    }
    tensors['lm_head.weight'] = tensors['wte.weight'];
    tensors['h.0.attn.bias'] = { dtype: 'BOOL', shape: [3], data: Buffer.alloc(3) };
  });
  const config = join(model, 'config.json');
  writeFileSync(config, readFileSync(config, 'utf8').replace('{', '{"factor": 8.0,'));
  const { out } = await mergeAdapter({ model, adapter, out: temporaryFolder() });
  expectClose(await logprobsOf(await open(out)), expected, 1e-4);
  expect(readTensors(join(out, 'model.safetensors'))).not.toHaveProperty(['lm_head.weight']);
  expect(readFileSync(join(out, 'config.json'), 'utf8')).toContain('"factor": 8.0');
});

test('a large tensor comes in pieces of whole rows', async () => {
  const [rows, cols, rank] = [701, 503, 5];
  const filled = (length: number, period: number) =>
    Float32Array.from({ length }, (_, i) => (i % period) - 3);
  const [weight, left, right] = [filled(rows * cols, 11), filled(rows * rank, 13), filled(rank * cols, 7)];
  const path = scratchFile('tensor', Buffer.concat([Buffer.alloc(3), Buffer.from(weight.buffer)]));
  const tensor = {
    name: 't',
    path,
    offset: 3,
    byteLength: weight.byteLength,
    dtype: 'F32',
    shape: [rows, cols],
  };
  const chunks = await collect(
    mergedChunks(tensor, { left, right, rank, scale: 0.5 }, 'F32', { update: 0, error: 0 }),
  );
  const expected = weight.map((value, i) => {
    for (let k = 0; k < rank; k++)
      value += 0.5 * left[Math.floor(i / cols) * rank + k] * right[k * cols + (i % cols)];
    return value;
  });
  expect(chunks.length).toBeGreaterThan(1);
  expectClose(new Float32Array(new Uint8Array(Buffer.concat(chunks)).buffer), expected, 0);
});

test.each([
  ['BF16', 0x7f80],
  ['F16', 0x7c00],
] as const)('every %s value survives, and a tie goes to the even one', (dtype, infinity) => {
  const bits = Uint16Array.from({ length: infinity }, (_, i) => i);
  const values = widen(bits.buffer, dtype);
  const rounded = (floats: Float32Array) => new Uint16Array(narrow(floats, dtype));
  const between = (share: number) =>
    rounded(values.slice(0, -1).map((low, i) => low + share * (values[i + 1] - low)));
  expectClose(rounded(values), bits, 0);
  expectClose(
    rounded(values.map((value) => -value)),
    bits.map((each) => each | 0x8000),
    0,
  );
  expectClose(between(0.499), bits.slice(0, -1), 0);
  expectClose(between(0.501), bits.slice(1), 0);
  expectClose(
    between(0.5),
    bits.slice(0, -1).map((each) => each + (each & 1)),
    0,
  );
  expect([...widen(narrow(Float32Array.of(NaN, 3.4e38, -Infinity), dtype), dtype)]).toEqual([
    NaN,
    Infinity,
    -Infinity,
  ]);
});

test('what cannot be merged is refused, and leaves nothing behind', async () => {
  const out = newFolder();
  const job = { model: fixture('gpt2'), adapter: constantAdapter(1), out };
  const taken = dirname(scratchFile('mine', ''));
  await expectRefusal(
    mergeAdapter({ ...job, out: taken }),
    'INVALID_ARGUMENT',
    'out: expected a new or empty folder',
  );
  await expectRefusal(
    mergeAdapter({ ...job, out: join(taken, 'mine') }),
    'INVALID_ARGUMENT',
    'out: expected',
  );
  await expectRefusal(mergeAdapter({ ...job, model: undefined }), 'INVALID_ARGUMENT', 'names no base');
  await expectRefusal(
    mergeAdapter({ ...job, model: fixture('llama') }),
    'INVALID_MODEL',
    'is no LoRA matrix',
  );
  await expectRefusal(
    mergeAdapter({ ...job, adapter: constantAdapter(NaN) }),
    'INVALID_MODEL',
    'c_proj holds NaN',
  );
  await expectRefusal(
    mergeAdapter({ ...job, adapter: constantAdapter(7e4), dtype: 'f16' }),
    'INVALID_ARGUMENT',
    'too large for f16',
  );

  const controller = new AbortController();
  const onProgress = () => {
    expect(existsSync(out)).toBe(false);
    controller.abort();
  };
  await expectRefusal(mergeAdapter({ ...job, onProgress, signal: controller.signal }), 'ABORTED', 'aborted');
  expect([readdirSync(dirname(out)), readdirSync(taken)]).toEqual([[], ['mine']]);
});

test("the command warns of an update that rounding loses, and clears a killed merge's files", async () => {
  const bf16 = await mergeAdapter({
    model: fixture('gpt2'),
    adapter: constantAdapter(0),
    out: newFolder(),
    dtype: 'bf16',
  });
  const adapter = constantAdapter(1e-9);
  patchJson(join(adapter, 'adapter_config.json'), { base_model_name_or_path: bf16.out });
  const out = newFolder();
  mkdirSync(join(dirname(out), '.merged.tmp-0/inner'), { recursive: true });
  const { code, stdout, stderr } = await start('merge', { adapter, out, dtype: 'bf16', json: true }).exit;
  expect(code, stderr).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    out,
    modules: 1,
    bytes: bf16.bytes,
    roundingError: expect.closeTo(1, 2),
  });
  expect(stderr).toContain("rounding to bf16 left an error of 100% of the adapter's update");
  expect(readJson(out, 'config.json').dtype).toBe('bfloat16');
  expect(readdirSync(dirname(out))).toEqual(['merged']);
});

test('a full disk is exit 1, naming the path, and leaves nothing behind', async () => {
  const out = newFolder();
  const wrapper = ['sh', '-c', 'trap "" XFSZ; ulimit -f 64; exec "$@"', 'sh'];
  const { code, stderr } = await start(
    'merge',
    { model: fixture('gpt2'), adapter: constantAdapter(1), out },
    { wrapper },
  ).exit;
  expect([code, readdirSync(dirname(out))]).toEqual([1, []]);
  expect(stderr).toMatch(/cannot write .*model\.safetensors/);
});
