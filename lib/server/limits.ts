// A small request can ask for a product of large numbers. These refuse it before anything is allocated.
import { CoppiceError } from '../core/errors.js';
import type { GenerateRequest } from '../core/policy.js';

const MAX_COPIES = 2 ** 23;
const MAX_REPLY_BYTES = 2 ** 28;

/** About what each takes in a reply. */
export const BYTES = { id: 6, logprob: 26, scoredToken: 70 };

export function enforce(name: string, count: number, limit: number, flag: string): void {
  if (count <= limit) return;
  throw new CoppiceError('LIMIT_EXCEEDED', `${name}: expected at most ${limit}, got ${count}; raise ${flag}`);
}

/** Each call of the engine copies its biases and stop tokens, and each sample its stop strings. */
export function enforceCopies(requests: readonly Omit<GenerateRequest, 'prompt'>[]): void {
  let copies = 0;
  for (const { n = 1, logitBias = {}, stopTokens = [], stop = [] } of requests) {
    const stopSize = [stop].flat().reduce((sum, { length }) => sum + length + 8, 0);
    copies += Object.keys(logitBias).length + stopTokens.length + n * stopSize;
    if (copies <= MAX_COPIES) continue;
    throw new CoppiceError(
      'LIMIT_EXCEEDED',
      `samples x (biases + stop tokens + characters of stop strings): expected at most ${MAX_COPIES}; split the request`,
    );
  }
}

/** A reply is built whole, at several times its size. */
export function enforceReply(bytes: number): void {
  if (bytes <= MAX_REPLY_BYTES) return;
  throw new CoppiceError('LIMIT_EXCEEDED', 'the reply would be larger than 256 MiB; split the request');
}
