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
