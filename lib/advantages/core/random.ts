import { tabulate, type Vector } from './vector.js';

/** MurmurHash3's finalizer: a bijection of 32-bit words. */
function scramble(word: number): number {
  const first = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return (second ^ (second >>> 16)) >>> 0;
}

/** Numbers in [0, 1), each a function of the seed and its index. Stored runs rely on these never changing. */
export function uniformsOf(seed: number): (index: number) => number {
  const key = scramble(scramble(Math.floor(seed / 2 ** 32) + 0x9e3779b9) ^ seed);
  return (i) => scramble(scramble(i + 1) ^ key) / 2 ** 32;
}

export function uniforms(count: number, seed: number): Vector {
  return tabulate(count, uniformsOf(seed));
}
