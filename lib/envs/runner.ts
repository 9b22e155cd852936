import type { RewardInput } from './define.js';
import { failure, type Verdict } from './verdict.js';

/** A place where reward calls run. */
export interface Runner {
  /** One attempt. Rejects only if the module has changed. Once `signal` has aborted, the verdict means nothing. */
  run(input: RewardInput<unknown>, timeoutMs: number, signal?: AbortSignal): Promise<Verdict>;
  close(): Promise<void>;
}

export function timedOut(timeoutMs: number): Verdict {
  return failure(`reward timed out after ${timeoutMs} ms (timeoutMs, --reward-timeout)`);
}
