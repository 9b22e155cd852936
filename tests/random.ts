/** Seeded numbers for tests (mulberry32), independent of the generator under test. */
export function seeded(seed: number) {
  let state = seed;
  const uniform = () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  const normal = () => Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform());
  const below = (bound: number) => Math.floor(uniform() * bound);
  return {
    uniform,
    normal,
    below,
    normals: (count: number, deviation = 1) =>
      Float32Array.from({ length: count }, () => normal() * deviation),
    ids: (count: number, bound: number) => Array.from({ length: count }, () => below(bound)),
  };
}
