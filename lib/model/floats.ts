// Between float32 and the 16-bit types of a checkpoint.
import { createRequire } from 'node:module';

/** As safetensors spells them. */
export type FloatType = 'F32' | 'BF16' | 'F16';

const BF16_NAN = 0x7fc0;
const float16 = (): typeof import('@petamoriken/float16') =>
  createRequire(import.meta.url)('@petamoriken/float16');
let f16Values: Float32Array | undefined;

/** Exact. Float32 bytes are borrowed. */
export function widen(bytes: ArrayBufferLike, dtype: string): Float32Array {
  if (dtype === 'F32') return new Float32Array(bytes);
  const halves = new Uint16Array(bytes);
  const values = new Float32Array(halves.length);
  if (dtype === 'BF16') {
    const bits = new Uint32Array(values.buffer);
    for (let i = 0; i < halves.length; i++) bits[i] = halves[i] << 16;
  } else {
    // A table, since the library's arrays are slow to index.
    f16Values ??= Float32Array.from(
      new (float16().Float16Array)(new Uint16Array(2 ** 16).map((_, bits) => bits).buffer),
    );
    for (let i = 0; i < halves.length; i++) values[i] = f16Values[halves[i]];
  }
  return values;
}

/** Rounds to the nearest, and a tie to the even. `values` fills its buffer, which float32 borrows. */
export function narrow(values: Float32Array, dtype: FloatType): ArrayBufferLike {
  if (dtype === 'F32') return values.buffer;
  if (dtype === 'F16') return new (float16().Float16Array)(values).buffer;
  const bits = new Uint32Array(values.buffer);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < bits.length; i++)
    halves[i] = Number.isNaN(values[i]) ? BF16_NAN : (bits[i] + 0x7fff + ((bits[i] >>> 16) & 1)) >>> 16;
  return halves.buffer;
}
