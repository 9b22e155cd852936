/** Numbers in [0, 1) with 32 bits each, by xoshiro128** (Blackman and Vigna), seeded through SplitMix64. */
export class RandomSeries {
  private readonly words = new Int32Array(4);

  seed(seed: bigint): void {
    for (let half = 0; half < 2; half++) {
      let mixed = BigInt.asUintN(64, seed + BigInt(half + 1) * 0x9e3779b97f4a7c15n);
      mixed = BigInt.asUintN(64, (mixed ^ (mixed >> 30n)) * 0xbf58476d1ce4e5b9n);
      mixed = BigInt.asUintN(64, (mixed ^ (mixed >> 27n)) * 0x94d049bb133111ebn);
      mixed ^= mixed >> 31n;
      this.words[2 * half] = Number(BigInt.asIntN(32, mixed));
      this.words[2 * half + 1] = Number(mixed >> 32n);
    }
  }

  readonly next = (): number => {
    const { words } = this;
    const result = Math.imul(rotateLeft(Math.imul(words[1], 5), 7), 9);
    const shifted = words[1] << 9;
    words[2] ^= words[0];
    words[3] ^= words[1];
    words[1] ^= words[2];
    words[0] ^= words[3];
    words[2] ^= shifted;
    words[3] = rotateLeft(words[3], 11);
    return (result >>> 0) / 2 ** 32;
  };
}

function rotateLeft(word: number, bits: number): number {
  return (word << bits) | (word >>> (32 - bits));
}
