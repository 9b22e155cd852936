import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { readConfig } from '../../lib/model/config.js';
import { copyOf, expectRefusal, fixture, readJson, temporaryFolder } from './support.js';

const specOf = async (family: string, changes?: object) => (await readConfig(copyOf(family, changes))).spec;

describe('spec', () => {
  test('of GPT-2', async () => {
    expect(await specOf('gpt2')).toMatchObject({
      vocabSize: 301,
      hiddenSize: 30,
      layerCount: 2,
      headCount: 3,
      kvHeadCount: 3,
      headDim: 10,
      mlpSize: 120,
      contextLength: 512,
      norm: 'layer',
      normEpsilon: Math.fround(1e-5),
      activation: 'gelu',
      ropeFrequencies: [],
    });
  });

  test('of Llama, with a head_dim of its own', async () => {
    expect(await specOf('llama')).toMatchObject({
      vocabSize: 299,
      hiddenSize: 42,
      layerCount: 2,
      headCount: 6,
      kvHeadCount: 2,
      headDim: 24,
      mlpSize: 75,
      contextLength: 512,
      norm: 'rms',
      normEpsilon: Math.fround(1e-5),
      activation: 'swiglu',
      ropeFrequencies: [expect.any(Array)],
    });
  });

  test("absent fields take the family's defaults", async () => {
    const absent = { head_dim: undefined, rms_norm_eps: undefined, num_key_value_heads: null };
    expect(await specOf('qwen2', absent)).toMatchObject({
      headDim: 10,
      normEpsilon: Math.fround(1e-6),
      kvHeadCount: 4,
    });
    expect(await specOf('qwen3', absent)).toMatchObject({ headDim: 128 });
  });

  test('fields that change nothing are accepted', async () => {
    const fields = {
      is_causal: true,
      pretraining_tp: 2,
      attention_dropout: 0.1,
      sliding_window: null,
      note: 'x',
    };
    expect(await specOf('llama', fields)).toEqual(await specOf('llama'));
  });

  test("GPT-2's sizes also go by their usual names", async () => {
    expect(await specOf('gpt2', { num_attention_heads: 5 })).toMatchObject({ headCount: 5, headDim: 6 });
  });

  test.each([
    { use_sliding_window: false, sliding_window: 16, max_window_layers: 0 },
    { use_sliding_window: true, sliding_window: 16, max_window_layers: 2 },
    { use_sliding_window: true, sliding_window: 512, max_window_layers: 0 },
    { use_sliding_window: true, sliding_window: null, max_window_layers: 0 },
  ])('a window that never applies is accepted: %o', async (window) => {
    expect(await specOf('qwen2', { layer_types: undefined, ...window })).toEqual(await specOf('qwen2'));
  });
});

describe('RoPE frequencies', () => {
  const frequencies = async (family: string, changes?: object) =>
    (await specOf(family, changes)).ropeFrequencies[0];

  test.each(['llama', 'qwen2', 'qwen3'])("of %s have the bits of transformers' inv_freq", async (family) => {
    expect(await frequencies(family)).toEqual(readJson(fixture(family), 'expected.json').ropeFrequencies);
  });

  test('are the same in either spelling', async () => {
    const { rope_theta, rope_scaling } = readJson(fixture('llama'), 'config.json');
    const respelt = {
      rope_theta: undefined,
      rope_scaling: undefined,
      rope_parameters: { ...rope_scaling, rope_theta },
    };
    expect(await frequencies('llama', respelt)).toEqual(await frequencies('llama'));
  });

  test('take the trained length from the top of the config first, as transformers does', async () => {
    const { rope_scaling } = readJson(fixture('llama'), 'config.json');
    const length = { original_max_position_embeddings: 301 };
    const fromTop = await frequencies('llama', length);
    expect(fromTop).toEqual(await frequencies('llama', { rope_scaling: { ...rope_scaling, ...length } }));
    expect(fromTop).not.toEqual(await frequencies('llama'));
  });

  test('are divided by a linear factor', async () => {
    const scaled = await frequencies('qwen2', { rope_scaling: { type: 'linear', factor: 4 } });
    expect(scaled).toEqual((await frequencies('qwen2')).map((frequency) => frequency / 4));
  });
});

describe('Gemma 3', () => {
  const GEMMA = 'gemma3_text';
  const older = {
    layer_types: undefined,
    rope_parameters: undefined,
    sliding_window_pattern: 2,
    rope_theta: 3e4,
    rope_local_base_freq: 700,
    rope_scaling: { rope_type: 'linear', factor: 3 },
  };

  test("has transformers' inv_freq for each type of layer", async () => {
    const { full_attention, sliding_attention } = readJson(fixture(GEMMA), 'expected.json').ropeFrequencies;
    const { layers, ropeFrequencies } = await specOf(GEMMA);
    expect(layers.map(({ window, ropeTable }) => [window, ropeFrequencies[ropeTable]])).toEqual([
      [19, sliding_attention],
      [0, full_attention],
      [19, sliding_attention],
    ]);
  });

  test('is the same in either layout of the config', async () => {
    expect(await specOf(GEMMA, older)).toEqual(await specOf(GEMMA));
  });

  test("takes transformers' defaults", async () => {
    const folder = temporaryFolder();
    writeFileSync(join(folder, 'config.json'), JSON.stringify({ model_type: GEMMA }));
    const { spec, eosTokens } = await readConfig(folder);
    expect(spec).toMatchObject({ vocabSize: 262_208, kvHeadCount: 4, headDim: 256, attentionScale: 1 / 16 });
    expect(spec.layers.map(({ window }) => window)).toEqual(
      Array.from({ length: 26 }, (_, i) => (i % 6 === 5 ? 0 : 4096)),
    );
    expect(spec.ropeFrequencies.map((table) => Math.round(1 / table[64]))).toEqual([1000, 100]);
    expect(eosTokens).toEqual([1]);
  });
});

describe('EOS ids', () => {
  test.each([
    ['gpt2', [300]],
    ['llama', [296, 298]],
    ['qwen2', [292, 290]],
    ['gemma3_text', [1, 5]],
  ])('of %s', async (family, ids) => {
    expect((await openCheckpoint(fixture(family))).eosTokens).toEqual(ids);
  });

  test('come from config.json when generation_config.json has none, and its sampling settings are ignored', async () => {
    const folder = copyOf('qwen2');
    writeFileSync(join(folder, 'generation_config.json'), '{"repetition_penalty": 2, "top_k": 1}');
    const { native, ...original } = await readConfig(fixture('qwen2'));
    expect(await readConfig(folder)).toMatchObject({ ...original, eosTokens: [290] });
  });

  test.each([[null], [50256], [-1]])('are empty for %s', async (id) => {
    expect((await readConfig(copyOf('gpt2', { eos_token_id: id }))).eosTokens).toEqual([]);
  });
});

describe('refusals', () => {
  test.each<[string, string, object]>([
    ['llama', 'model_type', { model_type: 'mamba' }],
    ['llama', 'model_type', { model_type: 'constructor' }],
    ['llama', 'architectures', { architectures: ['LlamaForSequenceClassification'] }],
    ['llama', 'hidden_act', { hidden_act: 'gelu' }],
    ['llama', 'quantization_config', { quantization_config: { quant_method: 'gptq' } }],
    ['llama', 'rope_scaling.type', { rope_scaling: { type: 'dynamic', factor: 2 } }],
    ['llama', 'rope_scaling.low_freq_factor', { rope_scaling: { rope_type: 'llama3', factor: 8 } }],
    ['llama', 'partial_rotary_factor', { partial_rotary_factor: 0.5 }],
    ['llama', 'num_key_value_heads', { num_key_value_heads: 4 }],
    ['llama', 'head_dim', { head_dim: 7 }],
    ['llama', 'head_dim', { head_dim: 1e8 }],
    ['qwen2', 'hidden_size', { hidden_size: 4e8 }],
    ['llama', 'is_causal', { is_causal: false }],
    ['gpt2', 'is_causal', { is_causal: null }],
    ['llama', 'sliding_window', { sliding_window: 16 }],
    ['llama', 'attention_chunk_size', { attention_chunk_size: 16 }],
    ['llama', 'per_layer_config', { per_layer_config: { 0: { rms_norm_eps: 1 } } }],
    ['qwen3', 'rope_parameters.full_attention', { rope_parameters: { full_attention: { rope_theta: 5 } } }],
    ['llama', 'hidden_size', { hidden_size: '42' }],
    ['llama', 'vocab_size', { vocab_size: undefined }],
    ['llama', 'attention_bias', { attention_bias: 'yes' }],
    ['qwen3', 'rope_parameters.rope_type', { rope_parameters: { rope_type: 'yarn', factor: 4 } }],
    ['qwen3', 'layer_types', { layer_types: ['full_attention', 'sliding_attention'] }],
    [
      'qwen2',
      'use_sliding_window',
      { use_sliding_window: true, sliding_window: 16, max_window_layers: 1, layer_types: null },
    ],
    ['llama', 'num_hidden_layers', { num_hidden_layers: 2e9 }],
    ['gemma3_text', 'attn_logit_softcapping', { attn_logit_softcapping: 50 }],
    ['gemma3_text', 'final_logit_softcapping', { final_logit_softcapping: 30 }],
    ['gemma3_text', 'use_bidirectional_attention', { use_bidirectional_attention: true }],
    ['gemma3_text', 'hidden_activation', { hidden_activation: 'gelu' }],
    ['gemma3_text', 'layer_types', { layer_types: ['full_attention'] }],
    ['gemma3_text', 'layer_types', { layer_types: Array(3).fill('chunked_attention') }],
    ['gemma3_text', 'sliding_window', { sliding_window: null }],
    ['gemma3_text', 'rope_scaling.rope_type', { rope_scaling: { rope_type: 'yarn', factor: 4 } }],
    ['gemma3_text', 'rope_parameters.rope_theta', { rope_parameters: { rope_theta: 5 } }],
    ['gpt2', 'activation_function', { activation_function: 'gelu' }],
    ['gpt2', 'scale_attn_weights', { scale_attn_weights: false }],
    ['gpt2', 'scale_attn_by_inverse_layer_idx', { scale_attn_by_inverse_layer_idx: true }],
    ['gpt2', 'add_cross_attention', { add_cross_attention: true }],
    ['gpt2', 'n_head', { n_head: 4 }],
    ['gpt2', 'eos_token_id', { eos_token_id: '</s>' }],
  ])('%s: %s', async (family, field, changes) => {
    await expectRefusal(
      openCheckpoint(copyOf(family, changes)),
      'INVALID_MODEL',
      `config.json: ${field}: expected`,
    );
  });

  test('a config that is not JSON', async () => {
    const folder = copyOf('gpt2');
    writeFileSync(join(folder, 'config.json'), '{"model_type": ');
    await expectRefusal(openCheckpoint(folder), 'INVALID_MODEL', 'config.json: not valid JSON');
  });

  test('a path that holds no model', async () => {
    const folder = temporaryFolder();
    await expectRefusal(openCheckpoint(folder), 'MODEL_NOT_FOUND', 'config.json');
    await expectRefusal(
      openCheckpoint(join(folder, 'typo')),
      'MODEL_NOT_FOUND',
      'neither a folder nor a hub id',
    );
  });

  test('a revision of a folder', async () => {
    await expectRefusal(openCheckpoint(fixture('gpt2'), { revision: 'v2' }), 'INVALID_ARGUMENT', 'revision');
  });
});
