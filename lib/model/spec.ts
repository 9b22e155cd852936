// What the native decoder is told about a model, whatever its family. Mirrors native/model/spec.h.

export interface ModelSpec {
  vocabSize: number;
  hiddenSize: number;
  layerCount: number;
  headCount: number;
  kvHeadCount: number;
  headDim: number;
  mlpSize: number;
  contextLength: number;
  norm: 'rms' | 'layer';
  normEpsilon: number;
  /** 'swiglu' is silu(gate) * up. 'gelu' is the tanh approximation, with no gate. */
  activation: 'swiglu' | 'gelu';
  /** [headDim / 2] radians per position, scaling applied. Null when positions are learned. */
  ropeFrequencies: Float32Array | null;
}

/** Where a [rows, cols] matrix lies. A vector is one row. Without a place, it keeps the engine's values. */
export interface TensorSource {
  /** The checkpoint's name for it, for messages. */
  name: string;
  path?: string;
  /** In bytes from the start of the file. */
  offset?: number;
  /** Its bytes, in place of a file. */
  data?: Uint8Array;
  dtype: 'f32' | 'bf16' | 'f16';
  rows: number;
  cols: number;
  /** Stored as [cols, rows], as GPT-2 stores its linear layers. */
  transposed: boolean;
}

/**
 * The decoder's parameters by its own names. Matrices are [outputs, inputs]. Several sources are
 * stacked along the outputs, in order. A name in brackets is optional.
 *
 *     embedding  [positions]  [head | labels]  finalNorm.weight  [finalNorm.bias]
 *     layers.N.{attentionNorm, mlpNorm}.weight, [.bias]
 *     [layers.N.{queryNorm, keyNorm}.weight]
 *     layers.N.{qkv, attentionOut, mlpIn, mlpOut}.weight, [.bias]
 *
 * `qkv` is queries, keys, values. `mlpIn` is gate then up, or up alone. Without `head`, the embedding
 * is the output head. `labels` is the head of a sequence classifier.
 */
export type WeightSources = Record<string, TensorSource[]>;
