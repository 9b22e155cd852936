import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { badOptions, CoppiceError, messageOf } from '../core/errors.js';
import type { QueueAddress } from './options.js';

const RECONNECT_MS = 250;
const RETRY_MS = 1000;
/** Without an answer for this long, a connection counts as broken, and another is made. */
const SILENCE_MS = 30_000;
const TIDYING_MS = 2000;

/** What no waiting will mend: a wrong password, database or certificate. */
const REFUSAL = /^(NOAUTH|WRONGPASS|NOPERM|DENIED|ERR (?!max number))|certificate|wrong version number/;

/** A Redis connection that outlasts its server: commands wait until it is back. */
export class Connection {
  readonly redis: Redis;
  /** Why Redis cannot be used now, if it cannot. */
  trouble: string | undefined;
  private hasAttemptFailed = false;
  private readonly refused = new AbortController();
  /** Aborts with a CoppiceError once Redis has turned this client away. */
  readonly refusal = this.refused.signal;

  constructor(
    private readonly address: QueueAddress,
    private readonly onNotice: (message: string) => void,
  ) {
    this.redis = new Redis({
      ...address.options,
      maxRetriesPerRequest: null,
      retryStrategy: () => RECONNECT_MS,
      socketTimeout: SILENCE_MS,
    });
    this.redis.on('ready', () => this.recover());
    this.redis.on('error', (error) => {
      const reason = this.explain(error);
      if (!REFUSAL.test(reason)) return this.noteTrouble(reason);
      // No cause: the library's error holds the command that failed, with the password.
      this.refused.abort(badOptions(`\`queue\`: cannot use ${address.name}: ${reason}`));
    });
  }

  /** Tries until Redis takes it, as it does not while it is full or loading. Undefined once `signal` has aborted. */
  async persist<T>(action: () => Promise<T>, signal: AbortSignal): Promise<T | undefined> {
    for (let hasFailed = false; !signal.aborted; hasFailed = true) {
      try {
        const result = await unlessAborted(action(), signal);
        if (hasFailed && !signal.aborted) this.recover();
        return result;
      } catch (error) {
        if (error instanceof CoppiceError) throw error;
        this.noteTrouble(this.explain(error));
        await pause(RETRY_MS, signal);
      }
    }
    return undefined;
  }

  /** One try of something that the caller repeats. */
  async attempt(action: () => Promise<unknown>, signal: AbortSignal): Promise<void> {
    try {
      await unlessAborted(action(), signal);
      if (this.hasAttemptFailed && !signal.aborted) this.recover();
      this.hasAttemptFailed = false;
    } catch (error) {
      this.hasAttemptFailed = true;
      this.noteTrouble(this.explain(error));
      await pause(RETRY_MS, signal);
    }
  }

  /** For tidying up, which others will do if this cannot. */
  async briefly(action: () => Promise<unknown>): Promise<void> {
    if (this.redis.status !== 'ready') return;
    await unlessAborted(action(), AbortSignal.timeout(TIDYING_MS)).catch(() => {});
  }

  close(): void {
    this.redis.disconnect();
  }

  private noteTrouble(reason: string): void {
    if (this.trouble === undefined) this.onNotice(`waiting for Redis at ${this.address.name}: ${reason}`);
    this.trouble = reason;
  }

  private recover(): void {
    if (this.trouble !== undefined) this.onNotice(`Redis at ${this.address.name} is answering`);
    this.trouble = undefined;
  }

  private explain(error: unknown): string {
    const { password } = this.address.options;
    const reason = messageOf(error);
    // A server that does not know a command quotes its arguments.
    return password ? reason.replaceAll(`'${password}'`, "'***'") : reason;
  }
}

async function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T | undefined> {
  let giveUp = () => {};
  const aborted = new Promise<undefined>((resolve) => {
    giveUp = () => resolve(undefined);
  });
  if (signal.aborted) giveUp();
  signal.addEventListener('abort', giveUp);
  return Promise.race([promise, aborted]).finally(() => signal.removeEventListener('abort', giveUp));
}

/** Ends early when `signal` aborts. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal }).catch(() => {});
}
