import { join } from 'node:path';
import { fixture, readTensors, saveAdapter } from '../model/support.js';
import { seeded } from '../random.js';

/** A random LoRA of rank 1 on one matrix of the tiny Qwen3. Returns `folder`. */
export function writeAdapter(folder: string, seed: number): string {
  const layer = 'model.layers.0.self_attn.v_proj';
  const [rows, cols] = readTensors(join(fixture('qwen3'), 'model.safetensors'))[`${layer}.weight`].shape;
  const { normals } = seeded(seed);
  const matrix = (shape: number[]) => ({
    dtype: 'F32',
    shape,
    data: Buffer.from(normals(shape[0] * shape[1]).buffer),
  });
  const tensors = {
    [`base_model.model.${layer}.lora_A.weight`]: matrix([1, cols]),
    [`base_model.model.${layer}.lora_B.weight`]: matrix([rows, 1]),
  };
  return saveAdapter(folder, tensors);
}
