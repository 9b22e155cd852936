// Matches a checkpoint's tensors to the decoder's parameters, accounting for every one on both sides.
import type { ModelConfig } from './config.js';
import type { LayerPart, Layout, Module } from './families.js';
import { invalidModel } from './files.js';
import { areCopies, type StoredTensor } from './safetensors.js';
import type { ModelSpec, TensorSource, WeightSources } from './spec.js';

export const HEAD = 'lm_head.weight';
const LABELS = 'score.weight';
/** Saved beside the policy by PPO trainers. The logits do not depend on it. */
const VALUE_HEAD = /^v_head\./;

const DTYPES = new Map<string, { dtype: TensorSource['dtype']; bytes: number }>([
  ['F32', { dtype: 'f32', bytes: 4 }],
  ['BF16', { dtype: 'bf16', bytes: 2 }],
  ['F16', { dtype: 'f16', bytes: 2 }],
]);

/** The sizes of a parameter's stacked parts. Without `inputs` it is a vector. */
interface Shape {
  outputs: number[];
  inputs?: number;
}

export function layerShapes(spec: ModelSpec): Record<LayerPart | 'queryNorm' | 'keyNorm', Shape> {
  const { hiddenSize, headDim, mlpSize } = spec;
  const querySize = spec.headCount * headDim;
  const kvSize = spec.kvHeadCount * headDim;
  return {
    attentionNorm: { outputs: [hiddenSize] },
    qkv: { outputs: [querySize, kvSize, kvSize], inputs: hiddenSize },
    queryNorm: { outputs: [headDim] },
    keyNorm: { outputs: [headDim] },
    attentionOut: { outputs: [hiddenSize], inputs: querySize },
    mlpNorm: { outputs: [hiddenSize] },
    mlpIn: { outputs: spec.activation === 'swiglu' ? [mlpSize, mlpSize] : [mlpSize], inputs: hiddenSize },
    mlpOut: { outputs: [hiddenSize], inputs: mlpSize },
  };
}

/** One name for several parts means that the checkpoint has them stacked already. */
export function partSizes(names: readonly string[], outputs: number[]): number[] {
  return names.length === outputs.length ? outputs : [outputs.reduce((a, b) => a + b)];
}

/** Whether a checkpoint may hold the tensor although the decoder has no use for it. */
export function isSpare(name: string, { buffers }: Layout): boolean {
  return buffers.test(name) || VALUE_HEAD.test(name);
}

export async function locateWeights(
  folder: string,
  { spec, layout, tiedHead, classifier }: ModelConfig,
  stored: ReadonlyMap<string, StoredTensor>,
): Promise<WeightSources> {
  const prefix = [...stored.keys()].some((name) => name.startsWith(layout.prefix)) ? layout.prefix : '';
  const unused = new Set(stored.keys());
  const weights: WeightSources = {};

  function take(name: string, shape: number[], transposed = false): TensorSource {
    const tensor = stored.get(name);
    if (!tensor) throw invalidModel(folder, `tensor ${name} is missing`);
    unused.delete(name);
    return toSource(tensor, shape, transposed);
  }

  function addModule(parameter: string, scope: string, { names, bias }: Module, { outputs, inputs }: Shape) {
    const sizes = partSizes(names, outputs);
    const vector = (kind: string) => names.map((name, i) => take(`${scope}${name}.${kind}`, [sizes[i]]));
    weights[`${parameter}.weight`] = inputs
      ? names.map((name, i) => take(`${scope}${name}.weight`, [sizes[i], inputs], layout.transposed))
      : vector('weight');
    if (bias) weights[`${parameter}.bias`] = vector('bias');
  }

  // As in transformers, a tied checkpoint may hold either tensor, and is untied if it holds two that differ.
  const embeddingName = `${prefix}${layout.embedding}.weight`;
  const [embedding, head] = [stored.get(embeddingName), stored.get(HEAD)];
  const tied = tiedHead && (!embedding || !head || (await areCopies(embedding, head)));
  const tableShape = [spec.vocabSize, spec.hiddenSize];
  weights.embedding = [take(tied && head && !embedding ? HEAD : embeddingName, tableShape)];
  if (classifier) weights.labels = [take(LABELS, [classifier.labels.length, spec.hiddenSize])];
  if (tied || classifier) unused.delete(HEAD);
  else if (head) weights.head = [take(HEAD, tableShape)];
  else throw invalidModel(folder, `tensor ${HEAD} is missing, and tie_word_embeddings is false`);

  if (layout.positions) {
    weights.positions = [take(`${prefix}${layout.positions}.weight`, [spec.contextLength, spec.hiddenSize])];
  }
  const shapes = layerShapes(spec);
  for (let layer = 0; layer < spec.layerCount; layer++) {
    const scope = `${prefix}${layout.layers}.${layer}.`;
    for (const [part, module] of Object.entries(layout.layer)) {
      addModule(`layers.${layer}.${part}`, scope, module, shapes[part as keyof typeof shapes]);
    }
  }
  addModule('finalNorm', prefix, layout.finalNorm, { outputs: [spec.hiddenSize] });

  for (const name of unused) {
    if (isSpare(name, layout)) continue;
    throw invalidModel(folder, `tensor ${name} has no place in the model that config.json describes`);
  }
  return weights;
}

/** `shape` is [length] or [outputs, inputs]. */
export function toSource(tensor: StoredTensor, shape: number[], transposed: boolean): TensorSource {
  const { name, path, offset, data } = tensor;
  const mismatch = (expected: string, got: string) =>
    invalidModel(path, `tensor ${name}: expected ${expected}, got ${got}`);

  const type = DTYPES.get(tensor.dtype);
  if (!type) throw mismatch(`dtype ${[...DTYPES.keys()].join(' or ')}`, tensor.dtype);
  const expected = (transposed ? shape.toReversed() : shape).join(', ');
  const actual = tensor.shape?.join(', ') ?? expected;
  if (expected !== actual) throw mismatch(`shape [${expected}]`, `[${actual}]`);
  const [rows, cols] = shape.length === 2 ? shape : [1, shape[0]];
  const byteLength = rows * cols * type.bytes;
  if (tensor.byteLength !== byteLength) throw mismatch(`${byteLength} bytes`, `${tensor.byteLength}`);
  return { name, ...(data ? { data } : { path, offset }), dtype: type.dtype, rows, cols, transposed };
}
