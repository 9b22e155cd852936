// What a request may ask for, and the requests that are using the engine.

import type { ServerResponse } from 'node:http';
import { CoppiceError } from '../core/errors.js';
import { sumBy } from '../core/lists.js';
import type { GenerateRequest } from '../core/policy.js';
import type { Settings } from './options.js';
import { HttpError } from './responses.js';

// A small request can ask for a product of large numbers. Such a one is refused before anything is allocated.
const MAX_COPIES = 2 ** 23;
const MAX_REPLY_BYTES = 2 ** 28;

/** About what each takes in a reply. */
export const BYTES = { id: 6, logprob: 26, scoredToken: 70 };

/** Each call of the engine copies its biases and stop tokens, and each sample its stop strings. */
export function enforceCopies(requests: readonly Omit<GenerateRequest, 'prompt'>[]): void {
  let copies = 0;
  for (const { n = 1, logitBias = {}, stopTokens = [], stop = [] } of requests) {
    const stopSize = sumBy([stop].flat(), ({ length }) => length + 8);
    copies += Object.keys(logitBias).length + stopTokens.length + n * stopSize;
    const expected = `samples x (biases + stop tokens + characters of stop strings): expected at most ${MAX_COPIES}`;
    if (copies > MAX_COPIES) throw new CoppiceError('LIMIT_EXCEEDED', `${expected}; split the request`);
  }
}

/** A reply is built whole, at several times its size. */
export function enforceReply(bytes: number): void {
  if (bytes <= MAX_REPLY_BYTES) return;
  throw new CoppiceError('LIMIT_EXCEEDED', 'the reply would be larger than 256 MiB; split the request');
}

export interface Admission {
  /** Closed early, it cancels the work. */
  response: ServerResponse;
  /** What `abort` knows the request by. */
  id?: string;
  /** The prompts of a batch that have ids of their own. */
  parts?: ReadonlyMap<string, AbortController>;
  /** From `countSamples`. */
  sequences: number;
}

/** A request is admitted whole or not at all. */
export class AdmissionControl {
  readonly #running = new Set<AbortController>();
  readonly #admitted = new Map<AbortController, Admission>();
  #sequences = 0;
  #isClosed = false;

  constructor(private readonly limits: Settings) {}

  get requests(): number {
    return this.#admitted.size;
  }

  enforce(name: string, count: number, limit: `max${string}` & keyof Settings): void {
    const most = this.limits[limit] ?? Infinity;
    if (count <= most) return;
    const message = `${name}: expected at most ${most}, got ${count}; raise \`${limit}\``;
    throw new CoppiceError('LIMIT_EXCEEDED', message);
  }

  /** The total of a request's samples, given for each of its prompts. */
  countSamples(counts: readonly number[]): number {
    for (const n of counts) this.enforce('n', n, 'maxN');
    const total = sumBy(counts, (n) => n);
    this.enforce('sequences', total, 'maxSequences');
    return total;
  }

  async admit<T>(admitted: Admission, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { response, sequences } = admitted;
    const { maxQueued } = this.limits;
    this.enforce('sequences', sequences, 'maxQueued'); // trying again could never help
    if (this.#sequences + sequences > maxQueued) {
      const message = `overloaded: ${this.#sequences} of ${maxQueued} sequences are queued (\`maxQueued\`)`;
      throw new HttpError(503, 'LIMIT_EXCEEDED', message);
    }

    this.#sequences += sequences;
    return this.#run(response, (controller) => {
      this.#admitted.set(controller, admitted);
      return work(controller.signal);
    }).finally(() => {
      this.#sequences -= sequences;
    });
  }

  /** For work that `abort` leaves alone. The signal fires if the client leaves or the server stops. */
  whileConnected<T>(response: ServerResponse, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.#run(response, ({ signal }) => work(signal));
  }

  /** Ends the admitted requests with this id, or all. They reply with the tokens so far. */
  abort(id?: string): void {
    for (const [controller, admitted] of this.#admitted) {
      if (id === undefined || admitted.id === id) controller.abort();
      else admitted.parts?.get(id)?.abort();
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const controller of this.#running) controller.abort();
  }

  async #run<T>(response: ServerResponse, work: (controller: AbortController) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw new CoppiceError('CLOSED', 'the server is stopping');
    if (response.destroyed) throw new CoppiceError('ABORTED', 'the client has left');
    const controller = new AbortController();
    const cancel = () => controller.abort();
    response.once('close', cancel);
    this.#running.add(controller);
    try {
      return await work(controller);
    } catch (error) {
      cancel(); // one prompt has failed, and the others would run for nobody
      throw error;
    } finally {
      response.off('close', cancel);
      this.#running.delete(controller);
      this.#admitted.delete(controller);
    }
  }
}
