import type { ServerResponse } from 'node:http';
import { CoppiceError } from '../core/errors.js';
import { HttpError } from './errors.js';
import { enforce } from './limits.js';
import type { Settings } from './settings.js';

interface Ticket {
  /** Closed early, it cancels the work. */
  response: ServerResponse;
  /** What `abort` knows the request by. */
  id?: string;
  /** The prompts of a batch that have ids of their own. */
  parts?: ReadonlyMap<string, AbortController>;
  sequences: number;
}

/** The requests that are using the engine. Each is let in whole or not at all. */
export class Traffic {
  readonly #running = new Set<AbortController>();
  readonly #admitted = new Map<AbortController, Ticket>();
  #sequences = 0;
  #isClosed = false;

  constructor(private readonly limits: Settings) {}

  get requests(): number {
    return this.#admitted.size;
  }

  /** The total of a request's samples, given for each of its prompts. */
  countSamples(counts: readonly number[]): number {
    for (const n of counts) enforce('n', n, this.limits.maxN, '--max-n');
    const total = counts.reduce((sum, n) => sum + n, 0);
    enforce('sequences', total, this.limits.maxSequences, '--max-sequences');
    return total;
  }

  async admit<T>(ticket: Ticket, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { response, sequences } = ticket;
    const { maxSequences, maxQueued } = this.limits;
    enforce('sequences', sequences, maxSequences, '--max-sequences');
    enforce('sequences', sequences, maxQueued, '--max-queued'); // trying again could never help
    if (this.#sequences + sequences > maxQueued) {
      const message = `overloaded: ${this.#sequences} of ${maxQueued} sequences are queued (--max-queued)`;
      throw new HttpError(503, 'LIMIT_EXCEEDED', message);
    }

    this.#sequences += sequences;
    return this.#run(response, async (controller) => {
      this.#admitted.set(controller, ticket);
      try {
        return await work(controller.signal);
      } finally {
        this.#admitted.delete(controller);
      }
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
    for (const [controller, ticket] of this.#admitted) {
      if (id === undefined || ticket.id === id) controller.abort();
      else ticket.parts?.get(id)?.abort();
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
    }
  }
}
