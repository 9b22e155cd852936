/** Normal values from a fixed seed, so that every run times the same input. */
export function normals(count: number, deviation: number, seed = 1): Float32Array {
  let state = Math.imul(seed, 0x9e3779b9) | 1;
  const uniform = (): number => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  return new Float32Array(count).map(
    () => deviation * Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform()),
  );
}
