// A Llama checkpoint of random weights, so that a workload needs no download.
import { rmSync } from 'node:fs';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { attempt } from '../../core/files.js';
import { safetensorsHeader } from '../../model/safetensors.js';
import { BYTES_PER_VALUE, type Dtype, noise, toMatrix } from '../inputs.js';
import type { ModelShape } from '../shapes.js';

/** A prime, so that the rows of a tensor that repeats these values all differ. */
const POOL_VALUES = 1_048_573;
const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

function tensorShapes({ hidden, mlp, layers, heads, kvHeads, headDim, vocab }: ModelShape) {
  const layer = Object.entries({
    input_layernorm: [hidden],
    'self_attn.q_proj': [heads * headDim, hidden],
    'self_attn.k_proj': [kvHeads * headDim, hidden],
    'self_attn.v_proj': [kvHeads * headDim, hidden],
    'self_attn.o_proj': [hidden, heads * headDim],
    post_attention_layernorm: [hidden],
    'mlp.gate_proj': [mlp, hidden],
    'mlp.up_proj': [mlp, hidden],
    'mlp.down_proj': [hidden, mlp],
  });
  const shapes = new Map([
    ['embed_tokens', [vocab, hidden]],
    ['norm', [hidden]],
  ]);
  for (let i = 0; i < layers; i++)
    for (const [name, shape] of layer) shapes.set(`layers.${i}.${name}`, shape);
  return shapes;
}

function* checkpointBytes(model: ModelShape, dtype: Dtype, deviation: number): Generator<ArrayBufferView> {
  const shapes = [...tensorShapes(model)];
  const entries = shapes.map(([name, shape]) => {
    const byteLength = shape.reduce((size, side) => size * side, BYTES_PER_VALUE[dtype]);
    return [`model.${name}.weight`, { dtype: dtype.toUpperCase(), shape, byteLength }] as const;
  });
  yield safetensorsHeader(new Map(entries));
  const pool = toMatrix(noise(POOL_VALUES, model.hidden ** -0.5, 1), 1, dtype).data;
  let at = 0;
  for (const [name, [rows, cols]] of shapes) {
    // The last norm's weight is the deviation of the logits.
    if (cols === undefined)
      yield toMatrix(new Float32Array(rows).fill(name === 'norm' ? deviation : 1), 1, dtype).data;
    for (let left = rows * (cols ?? 0); left > 0; at %= POOL_VALUES) {
      const piece = pool.subarray(at, at + left);
      yield piece;
      left -= piece.length;
      at += piece.length;
    }
  }
}

/** The folder exists only while `use` runs. */
export async function withRandomModel<T>(
  shape: ModelShape,
  dtype: Dtype,
  use: (folder: string) => Promise<T>,
  logitDeviation = 3,
): Promise<T> {
  const folder = await attempt('write to', tmpdir(), () => mkdtemp(join(tmpdir(), 'coppice-bench-')));
  const remove = (signal?: NodeJS.Signals) => {
    for (const name of SIGNALS) process.off(name, remove);
    rmSync(folder, { recursive: true, force: true });
    if (signal) process.kill(process.pid, signal);
  };
  for (const name of SIGNALS) process.on(name, remove);
  try {
    const config = {
      model_type: 'llama',
      hidden_size: shape.hidden,
      intermediate_size: shape.mlp,
      num_hidden_layers: shape.layers,
      num_attention_heads: shape.heads,
      num_key_value_heads: shape.kvHeads,
      head_dim: shape.headDim,
      vocab_size: shape.vocab,
      max_position_embeddings: shape.contextLength,
      tie_word_embeddings: true,
    };
    const weights = checkpointBytes(shape, dtype, logitDeviation) as Iterable<Uint8Array>;
    await attempt('write to', folder, async () => {
      await writeFile(join(folder, 'config.json'), JSON.stringify(config));
      await writeFile(join(folder, 'model.safetensors'), weights);
    });
    return await use(folder);
  } finally {
    remove();
  }
}
