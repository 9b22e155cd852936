// The least work in a workload: its matrix products and attention, with each shared position computed once.
import type { KvDtype } from '../../engine/numerics.js';
import { type Phase, type Variant, variantParts } from '../case.js';
import { totalWork } from '../ceilings.js';
import { BYTES_PER_VALUE } from '../inputs.js';
import type { ModelShape } from '../shapes.js';
import type { Sizes } from './workload.js';

/** Of the matrix products: those of one layer, the part of them that makes keys and values, and all. */
export function weightCounts({ hidden, mlp, mlpIn, layers, heads, kvHeads, headDim, vocab }: ModelShape) {
  const keysAndValues = 2 * kvHeads * headDim * hidden;
  const layer = keysAndValues + hidden * (2 * heads * headDim + mlpIn + mlp);
  return { layer, keysAndValues, weights: layers * layer + vocab * hidden };
}

/** A prefill, then a decode step for each new token but the first. The scales of int8 are left out. */
export function rolloutPhases(
  shape: ModelShape,
  sizes: Sizes,
  variant: Variant,
  kvDtype: KvDtype = 'f32',
): Phase[] {
  const { layers, heads, kvHeads, headDim } = shape;
  const { promptCount, promptLength, sharedLength, n, newTokens } = sizes;
  const { layer, keysAndValues, weights } = weightCounts(shape);
  /** Over all layers: `pairs` of a query and a key, and `cached` positions that are read. */
  const phase = (weightUses: number, pairs: number, cached: number): Phase => {
    const [products, attention] = [2 * weightUses, 4 * heads * headDim * pairs];
    const bytes =
      weights * BYTES_PER_VALUE[variant] + 2 * kvHeads * headDim * cached * BYTES_PER_VALUE[kvDtype];
    const { ceiling } = variantParts(variant);
    return ceiling === 'flops'
      ? { flops: products + attention, bytes }
      : { [ceiling]: products, flops: attention, bytes };
  };
  const overPrompts = (upTo: (length: number) => number) =>
    upTo(sharedLength) + promptCount * (upTo(promptLength) - upTo(sharedLength));
  const promptRows = overPrompts((length) => length);
  const promptPairs = overPrompts((length) => (length * (length + 1)) / 2);
  const samples = promptCount * n;
  // A row that gives no logits is done at the last layer's keys and values.
  const prefillUses =
    promptCount * weights + (promptRows - promptCount) * ((layers - 1) * layer + keysAndValues);
  const prefill = phase(prefillUses, (layers - 1) * promptPairs + promptCount * promptLength, 0);
  const decode = (_: unknown, i: number) =>
    phase(samples * weights, layers * samples * (promptLength + i + 1), layers * (promptRows + samples * i));
  return [prefill, ...Array.from({ length: newTokens - 1 }, decode)];
}

/** Forward, and as much again backward to the inputs, since the weights are frozen. The adapter is left out. */
export function learnerPhases(shape: ModelShape, sizes: Sizes, variant: Variant): Phase[] {
  const forward = rolloutPhases(shape, sizes, variant);
  return [{ flops: 2 * totalWork(forward, 'flops'), bytes: 2 * forward[0].bytes }];
}
