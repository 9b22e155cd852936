// The random streams that stored data fixes. Runs resume and checkpoints go on only while their bits stay as they are.

import { createHash, randomInt } from 'node:crypto';

export function randomSeed(): number {
  return randomInt(2 ** 32);
}

/** The sampling seed of one task, as a safe integer. */
export function taskSeed(seed: number | bigint, taskId: string, step: number): number {
  const key = JSON.stringify([String(BigInt.asUintN(64, BigInt(seed))), taskId, step]);
  return Number(createHash('sha256').update(key).digest().readBigUInt64BE() >> 11n);
}

/** MurmurHash3's finalizer: a bijection of 32-bit words. */
function scramble(word: number): number {
  const first = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return (second ^ (second >>> 16)) >>> 0;
}

/** Numbers in [0, 1), each a function of the seed and its index. */
export function seededUniforms(seed: number): (index: number) => number {
  const key = scramble(scramble(Math.floor(seed / 2 ** 32) + 0x9e3779b9) ^ seed);
  return (i) => scramble(scramble(i + 1) ^ key) / 2 ** 32;
}

/** A stream that is a function of its key: SHA-256 of the key and a counter. Generated tasks draw from it. */
export class Random {
  private block = Buffer.alloc(0);
  private drawn = 0;

  constructor(private readonly key: string) {}

  /** In [0, 1). */
  uniform(): number {
    const offset = (this.drawn % 5) * 6; // a digest holds five draws of 48 bits
    if (offset === 0) this.block = createHash('sha256').update(`${this.key}:${this.drawn}`).digest();
    this.drawn++;
    return this.block.readUIntBE(offset, 6) / 2 ** 48;
  }

  /** Both ends included. */
  integer(min: number, max: number): number {
    return min + Math.floor(this.uniform() * (max - min + 1));
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.integer(0, choices.length - 1)];
  }

  /** 2.3 becomes 3 three times in ten, else 2, so that a mean size follows the difficulty smoothly. */
  round(value: number): number {
    return Math.floor(value + this.uniform());
  }
}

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
