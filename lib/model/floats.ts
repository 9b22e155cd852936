// Between float32 and the 16-bit types of a checkpoint.

/** As safetensors spells them. */
export type FloatType = 'F32' | 'BF16' | 'F16';

const F16_INFINITY = 0x7c00;
const F16_NAN = 0x7e00;
const BF16_NAN = 0x7fc0;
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
    f16Values ??= Float32Array.from({ length: 2 ** 16 }, (_, bits) => f16Value(bits));
    for (let i = 0; i < halves.length; i++) values[i] = f16Values[halves[i]];
  }
  return values;
}

/** Rounds to the nearest, and a tie to the even. `values` fills its buffer, which float32 borrows. */
export function narrow(values: Float32Array, dtype: FloatType): ArrayBufferLike {
  if (dtype === 'F32') return values.buffer;
  const bits = new Uint32Array(values.buffer);
  const halves = new Uint16Array(values.length);
  if (dtype === 'BF16') {
    for (let i = 0; i < bits.length; i++)
      halves[i] = Number.isNaN(values[i]) ? BF16_NAN : shiftRounding(bits[i], 16);
  } else {
    for (let i = 0; i < bits.length; i++) halves[i] = Number.isNaN(values[i]) ? F16_NAN : f16Bits(bits[i]);
  }
  return halves.buffer;
}

function f16Value(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

function f16Bits(bits: number): number {
  const sign = (bits >>> 16) & 0x8000;
  const exponent = ((bits >>> 23) & 255) - 127 + 15;
  const fraction = bits & 0x7fffff;
  if (exponent > 0) return sign | Math.min(shiftRounding((exponent << 23) | fraction, 13), F16_INFINITY);
  return exponent < -10 ? sign : sign | shiftRounding(0x800000 | fraction, 14 - exponent);
}

function shiftRounding(bits: number, shift: number): number {
  return (bits + (1 << (shift - 1)) - 1 + ((bits >>> shift) & 1)) >>> shift;
}
