import { createHash, randomInt } from 'node:crypto';

export function randomSeed(): number {
  return randomInt(2 ** 32);
}

/** The sampling seed of one task, as a safe integer. Resuming a stored run relies on this never changing. */
export function taskSeed(seed: number | bigint, taskId: string, step: number): number {
  const key = JSON.stringify([String(BigInt.asUintN(64, BigInt(seed))), taskId, step]);
  return Number(createHash('sha256').update(key).digest().readBigUInt64BE() >> 11n);
}
