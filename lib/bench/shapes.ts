// The sizes of a model, from which the kernels take theirs.
import { invalid } from '../core/errors.js';
import type { Checkpoint } from '../model/checkpoint.js';

const FIELDS = ['hidden', 'mlp', 'layers', 'heads', 'kvHeads', 'headDim', 'vocab'] as const;
type Sizes = Record<(typeof FIELDS)[number], number>;

export interface ModelShape extends Sizes {
  name: string;
  /** The outputs of the MLP's first product: twice `mlp` where there is a gate. */
  mlpIn: number;
  contextLength: number;
}

/** SmolLM2's and Qwen2.5's. */
export const NAMED_SHAPES: Readonly<Record<string, Sizes>> = {
  '135M': { hidden: 576, mlp: 1536, layers: 30, heads: 9, kvHeads: 3, headDim: 64, vocab: 49_152 },
  '360M': { hidden: 960, mlp: 2560, layers: 32, heads: 15, kvHeads: 5, headDim: 64, vocab: 49_152 },
  '0.5B': { hidden: 896, mlp: 4864, layers: 24, heads: 14, kvHeads: 2, headDim: 64, vocab: 151_936 },
  '1.5B': { hidden: 1536, mlp: 8960, layers: 28, heads: 12, kvHeads: 2, headDim: 128, vocab: 151_936 },
};

/** Such as "0.5B", or "135M,layers=4,vocab=1000". */
export function parseShape(text: string): ModelShape {
  const [base, ...changes] = text.split(',').map((part) => part.trim());
  const name = Object.keys(NAMED_SHAPES).find((known) => known.toLowerCase() === base.toLowerCase());
  if (!name) throw invalid('`shape`', `one of ${Object.keys(NAMED_SHAPES).join(', ')} to begin with`, text);
  const sizes = { ...NAMED_SHAPES[name] };
  for (const change of changes) {
    const [, given, value] = /^(\w+)=([1-9]\d{0,6})$/.exec(change) ?? [];
    const field = FIELDS.find((known) => known === given);
    if (!field) throw invalid('`shape`', `FIELD=SIZE, where FIELD is one of ${FIELDS.join(', ')}`, change);
    sizes[field] = Number(value);
  }
  if (sizes.heads % sizes.kvHeads !== 0)
    throw invalid('`shape`', `kvHeads to divide the ${sizes.heads} heads`, sizes.kvHeads);
  if (sizes.headDim % 2 !== 0) throw invalid('`shape`', 'an even headDim', sizes.headDim);
  if (sizes.vocab < 2) throw invalid('`shape`', 'a vocab of at least 2', sizes.vocab);
  const changed = FIELDS.filter((field) => sizes[field] !== NAMED_SHAPES[name][field]);
  return {
    ...sizes,
    name: [name, ...changed.map((field) => `${field}=${sizes[field]}`)].join(','),
    mlpIn: 2 * sizes.mlp,
    contextLength: 4096,
  };
}

export function checkpointShape(name: string, { spec }: Checkpoint): ModelShape {
  return {
    name,
    hidden: spec.hiddenSize,
    mlp: spec.mlpSize,
    mlpIn: spec.mlpSize * (spec.activation === 'gelu' ? 1 : 2),
    layers: spec.layerCount,
    heads: spec.headCount,
    kvHeads: spec.kvHeadCount,
    headDim: spec.headDim,
    vocab: spec.vocabSize,
    contextLength: spec.contextLength,
  };
}
