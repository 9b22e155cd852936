// One tensor of a merged checkpoint, a few rows at a time.
import { CoppiceError } from '../core/errors.js';
import type { LoraModule } from './adapter.js';
import { invalidModel } from './files.js';
import { type FloatType, narrow, widen } from './floats.js';
import { countValues, readFloats, type StoredTensor } from './safetensors.js';

const CHUNK_VALUES = 2 ** 18;

/** What a module adds to its weight as that is stored: left [rows, rank] times right [rank, cols]. */
export interface Update {
  left: Float32Array;
  right: Float32Array;
  rank: number;
  scale: number;
}

/** Sums of squares over the updated weights: of the update, and of what rounding changed. */
export interface Rounding {
  update: number;
  error: number;
}

export function orientUpdate({ up, down, rank, scale, rows }: LoraModule, transposed: boolean): Update {
  return transposed
    ? { left: transpose(down, rank), right: transpose(up, rows), rank, scale }
    : { left: up, right: down, rank, scale };
}

/** The bytes of `tensor` plus `update` in `dtype`. Adds to `rounding`. */
export async function* mergedChunks(
  tensor: StoredTensor,
  update: Update | undefined,
  dtype: FloatType,
  rounding: Rounding,
): AsyncGenerator<Uint8Array> {
  const [count, cols] = [countValues(tensor), tensor.shape?.at(-1) ?? 1];
  const valueBytes = tensor.byteLength / count;
  const chunkValues = Math.ceil(CHUNK_VALUES / cols) * cols;
  for (let first = 0; first < count; first += chunkValues) {
    const values = await readFloats({
      ...tensor,
      offset: tensor.offset + first * valueBytes,
      byteLength: Math.min(chunkValues, count - first) * valueBytes,
    });
    const exact = update ? addUpdate(values, update, first / cols, rounding) : values;
    const bytes = narrow(update ? new Float32Array(exact) : values, dtype);
    const stored = widen(bytes, dtype);
    const error = squaredDistance(stored, exact);
    if (!Number.isFinite(error)) throw notFinite(tensor, exact, dtype);
    if (update) rounding.error += error;
    yield new Uint8Array(bytes);
  }
}

/** In float64, so that the sum is rounded once. */
function addUpdate(values: Float32Array, update: Update, firstRow: number, rounding: Rounding): Float64Array {
  const { left, right, rank, scale } = update;
  const cols = right.length / rank;
  const sums = new Float64Array(values.length);
  for (let start = 0, at = firstRow * rank; start < sums.length; start += cols, at += rank) {
    let k = 0;
    for (; k + 4 <= rank; k += 4) {
      const [a, b, c, d] = [left[at + k], left[at + k + 1], left[at + k + 2], left[at + k + 3]];
      for (let col = 0, i = k * cols; col < cols; col++, i++)
        sums[start + col] +=
          a * right[i] + b * right[i + cols] + c * right[i + 2 * cols] + d * right[i + 3 * cols];
    }
    for (; k < rank; k++)
      for (let col = 0; col < cols; col++) sums[start + col] += left[at + k] * right[k * cols + col];
  }
  let squares = 0;
  for (let i = 0; i < sums.length; i++) {
    const change = scale * sums[i];
    squares += change * change;
    sums[i] = values[i] + change;
  }
  rounding.update += squares;
  return sums;
}

function squaredDistance(a: Float32Array, b: Float32Array | Float64Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

function notFinite(
  { path, name }: StoredTensor,
  exact: Float32Array | Float64Array,
  dtype: FloatType,
): Error {
  if (!exact.every(Number.isFinite)) return invalidModel(path, `tensor ${name} holds NaN or infinity`);
  return new CoppiceError(
    'INVALID_ARGUMENT',
    `dtype: tensor ${name} has values too large for ${dtype.toLowerCase()}`,
  );
}

function transpose(matrix: Float32Array, rows: number): Float32Array {
  const cols = matrix.length / rows;
  return matrix.map((_, i) => matrix[(i % rows) * cols + Math.floor(i / rows)]);
}
