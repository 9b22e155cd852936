import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import {
  copyOf,
  editTensors,
  expectRefusal,
  FAMILIES,
  fixture,
  patchJson,
  readTensors,
  type Tensors,
} from './support.js';

const EMBEDDING = 'model.embed_tokens.weight';
const HEAD = 'lm_head.weight';
const SHARDS = ['model-00001-of-00002.safetensors', 'model-00002-of-00002.safetensors'];

const namesUsedIn = async (folder: string) => (await openCheckpoint(folder)).tensors.map(({ name }) => name);

function namesUsed(family: string, edit: (tensors: Tensors) => unknown, config?: object) {
  const folder = copyOf(family, config);
  editTensors(folder, edit);
  return namesUsedIn(folder);
}

describe('sources', () => {
  test.each(FAMILIES)('of %s point at the bytes of every tensor, once', async (family) => {
    const folder = fixture(family);
    const files = readdirSync(folder).filter((file) => file.endsWith('.safetensors'));
    const stored: Tensors = Object.assign({}, ...files.map((file) => readTensors(join(folder, file))));
    const sources = (await openCheckpoint(folder)).tensors;

    expect(sources.map(({ name }) => name).sort()).toEqual(Object.keys(stored).sort());
    for (const { name, path, offset, dtype, byteLength } of sources) {
      const bytes = readFileSync(path).subarray(offset, offset + byteLength);
      expect(dtype).toBe(stored[name].dtype);
      expect(bytes.equals(stored[name].data), name).toBe(true);
    }
  });

  test('of GPT-2 need no prefix, and skip the saved mask', async () => {
    const names = await namesUsed('gpt2', (tensors) => {
      for (const name of Object.keys(tensors)) {
        tensors[name.replace('transformer.', '')] = tensors[name];
        delete tensors[name];
      }
      tensors['h.0.attn.bias'] = { dtype: 'BOOL', shape: [1, 1, 2, 2], data: Buffer.of(1, 0, 1, 1) };
    });
    expect(names).toEqual(expect.arrayContaining(['h.0.attn.c_attn.weight', 'wpe.weight']));
    expect(names).not.toContain('h.0.attn.bias');
  });
});

describe('a tied head', () => {
  test("is GPT-2's default and not Qwen's", async () => {
    const unsaid = { tie_word_embeddings: undefined };
    expect(await namesUsedIn(copyOf('gpt2', unsaid))).not.toContain(HEAD);
    await expectRefusal(openCheckpoint(copyOf('qwen2', unsaid)), 'INVALID_MODEL', `${HEAD} is missing`);
  });

  test('may be stored under the name of the head', async () => {
    const names = await namesUsed('qwen2', (tensors) => {
      tensors[HEAD] = tensors[EMBEDDING];
      delete tensors[EMBEDDING];
    });
    expect(names).toContain(HEAD);
  });

  test('that is stored twice is loaded once', async () => {
    const names = await namesUsed('qwen2', (tensors) =>
      Object.assign(tensors, { [HEAD]: tensors[EMBEDDING] }),
    );
    expect(names).not.toContain(HEAD);
  });

  test('is untied when the two tensors differ, if only in the last byte', async () => {
    const names = await namesUsed('qwen2', (tensors) => {
      const data = Buffer.from(tensors[EMBEDDING].data);
      data[data.length - 1] ^= 1;
      tensors[HEAD] = { ...tensors[EMBEDDING], data };
    });
    expect(names).toEqual(expect.arrayContaining([EMBEDDING, HEAD]));
  });
});

describe('refusals', () => {
  const UP = 'model.layers.1.mlp.up_proj.weight';
  const BIAS = 'model.layers.0.self_attn.o_proj.bias';

  test.each<[string, (tensors: Tensors) => unknown]>([
    [`${UP} is missing`, (tensors) => delete tensors[UP]],
    [`${HEAD} is missing`, (tensors) => delete tensors[HEAD]],
    [`${UP}: expected shape [67, 50], got [50, 67]`, (tensors) => tensors[UP].shape.reverse()],
    [
      `${UP}: expected dtype F32 or BF16 or F16, got I16`,
      (tensors) => Object.assign(tensors[UP], { dtype: 'I16' }),
    ],
    [`${UP}: expected 13400 bytes, got 6700`, (tensors) => Object.assign(tensors[UP], { dtype: 'F32' })],
    [`${UP}.shape: expected`, (tensors) => Object.assign(tensors[UP], { shape: [-67, -50] })],
    [`${BIAS} has no place`, (tensors) => Object.assign(tensors, { [BIAS]: tensors['model.norm.weight'] })],
  ])('%s', async (message, edit) => {
    await expectRefusal(namesUsed('qwen3', edit), 'INVALID_MODEL', message);
  });

  test('more layers than the config has', async () => {
    await expectRefusal(
      openCheckpoint(copyOf('gpt2', { n_layer: 1 })),
      'INVALID_MODEL',
      'tensor transformer.h.1.',
    );
  });

  test.each([
    [-1, 'truncated: tensor transformer.wte.weight'],
    [100, 'no whole header'],
    [0, 'no whole header'],
  ])('a file cut at byte %i', async (end, message) => {
    const folder = copyOf('gpt2');
    const path = join(folder, 'model.safetensors');
    truncateSync(path, end < 0 ? statSync(path).size + end : end);
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', message);
  });

  test('a clone made without Git LFS', async () => {
    const folder = copyOf('gpt2');
    writeFileSync(join(folder, 'model.safetensors'), 'version https://git-lfs.github.com/spec/v1\nsize 1\n');
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', 'git lfs pull');
  });

  test('a folder without safetensors', async () => {
    const folder = copyOf('gpt2');
    rmSync(join(folder, 'model.safetensors'));
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', 'no model.safetensors');
  });

  test('a missing shard', async () => {
    const folder = copyOf('llama');
    rmSync(join(folder, SHARDS[1]));
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', `${SHARDS[1]}: missing`);
  });

  test('a tensor in two shards', async () => {
    const folder = copyOf('llama');
    editTensors(folder, (tensors) => Object.assign(tensors, readTensors(join(folder, SHARDS[0]))), SHARDS[1]);
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', 'is also in');
  });

  test('a shard outside the folder', async () => {
    const folder = copyOf('llama');
    patchJson(join(folder, 'model.safetensors.index.json'), {
      weight_map: { [HEAD]: '../other.safetensors' },
    });
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', `weight_map.${HEAD}`);
  });
});
