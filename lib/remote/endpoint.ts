import pLimit, { type LimitFunction } from 'p-limit';
import { CoppiceServer } from './coppice-server.js';
import { ForeignServer } from './foreign-server.js';
import { Http, type Transient } from './http.js';
import type { Settings } from './options.js';
import { findModel, type ServedModel } from './served-model.js';
import type { Server } from './server.js';
import { sglang } from './sglang.js';
import { vllm } from './vllm.js';

const MAX_BACKOFF_MS = 30_000;

/** From half to all of the doubled delay, so that clients which failed together do not return together. */
export function backoffMs({ retryDelayMs }: Settings, earlierFailures: number): number {
  const doubled = retryDelayMs * 2 ** Math.min(earlierFailures, 30);
  return Math.min(doubled, Math.max(MAX_BACKOFF_MS, retryDelayMs)) * (0.5 + Math.random() / 2);
}

/** One address: what answers there, how much it has to do, and whether it is being left alone. */
export class Endpoint {
  readonly http: Http;
  readonly places: LimitFunction;
  /** Requests in flight or waiting for a place. */
  load = 0;
  /** By `performance.now()`. */
  restsUntil = 0;
  /** Its last answer was a failure. */
  isFailing = false;
  #failures = 0;
  #server: Promise<Server> | undefined;

  constructor(
    root: string,
    private readonly settings: Settings,
    /** Throws if it is not the model of the other endpoints. */
    private readonly admit: (model: ServedModel, root: string) => void,
    private readonly closing: AbortSignal,
  ) {
    this.http = new Http(root, settings);
    this.places = pLimit(settings.concurrency);
  }

  get isResting(): boolean {
    return performance.now() < this.restsUntil;
  }

  server(): Promise<Server> {
    this.#server ??= this.#identify().catch((error) => {
      this.#server = undefined;
      throw error;
    });
    return this.#server;
  }

  succeeded(): void {
    this.#failures = 0;
    this.isFailing = false;
  }

  /** Requests that fail together count once. */
  failed({ retryAfterMs, isOverload }: Transient): void {
    const backoff = this.isResting ? 0 : backoffMs(this.settings, this.#failures++);
    this.restsUntil = Math.max(this.restsUntil, performance.now() + Math.max(backoff, retryAfterMs));
    this.isFailing = true;
    // What comes back may have been started with another model, or in another mode.
    if (!isOverload) this.#server = undefined;
  }

  async #identify(): Promise<Server> {
    const { http, settings, closing } = this;
    const card = findModel(await http.get('/v1/models', closing), http.root, settings.model);
    const dialect = card.server !== 'coppice' && (await { vllm, sglang }[card.server](http, card, closing));
    this.admit(dialect ? dialect.model : card, http.root);
    return dialect ? ForeignServer.open(dialect, settings, closing) : new CoppiceServer(http, card);
  }
}
