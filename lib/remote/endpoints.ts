// Which server takes a request, and what happens when it fails.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { CoppiceError } from '../core/errors.js';
import { coppiceClient } from './coppice.js';
import { Http, Transient } from './http.js';
import { describeModel, findModel, isSameModel, type ServedModel } from './model-card.js';
import type { Settings } from './options.js';
import { type Client, TRIAL_PROMPT, trialParams } from './protocol.js';
import { sglang } from './sglang.js';
import { thirdPartyClient } from './third-party.js';
import { vllm } from './vllm.js';

/** Far more groups than are under way at once. */
const REMEMBERED_GROUPS = 65_536;
/** A mistyped address should not take minutes to report. */
const RETRIES_AT_START = 2;
const MAX_BACKOFF_MS = 30_000;

type Action<T> = (server: Client, http: Http) => Promise<T>;
type Outcome<T> = { value: T } | { failure: Transient; isServerHealthy: boolean };

/** From half to all of the doubled delay, so that clients which failed together do not return together. */
function backoffMs({ retryDelayMs }: Settings, earlierFailures: number): number {
  const doubled = retryDelayMs * 2 ** Math.min(earlierFailures, 30);
  return Math.min(doubled, Math.max(MAX_BACKOFF_MS, retryDelayMs)) * (0.5 + Math.random() / 2);
}

/** One address: what answers there, how much it has to do, and whether it is being left alone. */
class Endpoint {
  readonly http: Http;
  readonly #limit: LimitFunction;
  /** By `performance.now()`. */
  backoffEnd = 0;
  /** Its last answer was a failure. */
  #isFailing = false;
  #failures = 0;
  #client: Promise<Client> | undefined;

  constructor(
    root: string,
    private readonly settings: Settings,
    /** Throws if it is not the model of the other endpoints. */
    private readonly checkModel: (model: ServedModel, root: string) => void,
    private readonly closing: AbortSignal,
  ) {
    this.http = new Http(root, settings);
    this.#limit = pLimit(settings.concurrency);
  }

  get isBackingOff(): boolean {
    return performance.now() < this.backoffEnd;
  }

  /** Its requests, in flight or waiting. A dead server looks idle, so while others work it gets one group at a time. */
  get cost(): number {
    const load = this.#limit.activeCount + this.#limit.pendingCount;
    return load + (this.#isFailing && load > 0 ? 2 ** 32 : 0);
  }

  client(): Promise<Client> {
    this.#client ??= this.#identify().catch((error) => {
      this.#client = undefined;
      throw error;
    });
    return this.#client;
  }

  /** Undefined if the server failed another request while this one waited for its turn. */
  attempt<T>(action: Action<T>, signal: AbortSignal): Promise<Outcome<T> | undefined> {
    return this.#limit(async () => {
      signal.throwIfAborted();
      if (this.isBackingOff) return undefined;
      try {
        const value = await action(await this.client(), this.http);
        this.#failures = 0;
        this.#isFailing = false;
        return { value };
      } catch (failure) {
        if (!(failure instanceof Transient)) throw failure;
        return { failure, isServerHealthy: await this.#checkHealth(failure, signal) };
      }
    });
  }

  /** Requests that fail together count once. */
  failed({ retryAfterMs, isOverload }: Transient): void {
    const backoff = this.isBackingOff ? 0 : backoffMs(this.settings, this.#failures++);
    this.backoffEnd = Math.max(this.backoffEnd, performance.now() + Math.max(backoff, retryAfterMs));
    this.#isFailing = true;
    // What comes back may have been started with another model, or in another mode.
    if (!isOverload) this.#client = undefined;
  }

  /** A server that fails one prompt and serves another is healthy. From any other, requests back off. */
  async #checkHealth(failure: Transient, signal: AbortSignal): Promise<boolean> {
    if (failure.blames === 'neither') return true;
    if (failure.blames === 'either' && !this.isBackingOff) {
      try {
        await (await this.client()).sample(TRIAL_PROMPT, trialParams({ temperature: 0 }), signal);
        return true;
      } catch {
        signal.throwIfAborted();
      }
    }
    if (!this.#isFailing && !failure.isOverload) this.settings.warn(`will retry after ${failure.message}`);
    this.failed(failure);
    return false;
  }

  async #identify(): Promise<Client> {
    const { http, settings, closing } = this;
    const card = findModel(await http.get('/v1/models', closing), http.root, settings.model);
    if (card.server === 'coppice') {
      this.checkModel(card, http.root);
      return coppiceClient(http, card);
    }
    const dialect = await { vllm, sglang }[card.server](http, card, closing);
    this.checkModel(dialect.model, http.root);
    return thirdPartyClient(dialect, settings, closing);
  }
}

export class Endpoints {
  readonly #all: Endpoint[];
  /** By seed, which the turns and forks of a group share. The least recently used comes first. */
  readonly #affinities = new Map<bigint, Endpoint>();
  #successes = 0;
  #first: { model: ServedModel; root: string } | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly closing: AbortSignal,
  ) {
    const checkModel = this.#checkModel.bind(this);
    this.#all = settings.roots.map((root) => new Endpoint(root, settings, checkModel, closing));
  }

  /** Asks every server what it is. One that answers is enough: the others are tried again later. */
  async connect(): Promise<ServedModel> {
    const ask = (endpoint: Endpoint) =>
      endpoint.client().catch((error) => {
        if (!(error instanceof Transient)) throw error;
        endpoint.failed(error);
        return error;
      });
    for (let attempt = 0; ; attempt++) {
      const answers = await Promise.all(this.#all.map(ask));
      const failures = answers.filter((answer) => answer instanceof Transient);
      const server = answers.find((answer): answer is Client => !(answer instanceof Transient));
      if (server) {
        for (const { message } of failures) this.settings.warn(`starting without ${message}`);
        return server.model;
      }
      if (attempt >= Math.min(this.settings.retries, RETRIES_AT_START)) {
        throw new CoppiceError('UNAVAILABLE', failures.map(({ message }) => message).join('; '));
      }
      await this.#waitForAny(this.closing);
    }
  }

  /** Requests of one `group` go to one server for as long as it works. */
  async run<T>(group: bigint | undefined, signal: AbortSignal, action: Action<T>): Promise<T> {
    const { settings } = this;
    let seen = this.#successes;
    for (let attempts = 0; ; ) {
      const endpoint = this.#choose(group);
      if (!endpoint) await this.#waitForAny(signal);
      const outcome = await endpoint?.attempt(action, signal);
      if (!outcome) continue;
      if ('value' in outcome) {
        this.#successes++;
        return outcome.value;
      }

      const { failure, isServerHealthy } = outcome;
      // Being turned away while others are served is waiting, not failing.
      if (failure.isOverload && this.#successes > seen) attempts = 0;
      seen = this.#successes;
      if (++attempts > settings.retries) {
        const code = isServerHealthy && failure.blames === 'either' ? 'INVALID_PROMPT' : 'UNAVAILABLE';
        throw new CoppiceError(code, `${failure.message} (after ${settings.retries} retries)`);
      }
      if (isServerHealthy) {
        await sleep(Math.max(backoffMs(settings, attempts - 1), failure.retryAfterMs), undefined, { signal });
      }
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#all.map(({ http }) => http.close()));
  }

  /** Undefined while all are backing off. */
  #choose(group: bigint | undefined): Endpoint | undefined {
    const usual = group === undefined ? undefined : this.#affinities.get(group);
    const available = this.#all.filter(({ isBackingOff }) => !isBackingOff);
    const chosen =
      usual && available.includes(usual) ? usual : available.sort((a, b) => a.cost - b.cost).at(0);
    if (chosen && group !== undefined && this.#all.length > 1) {
      this.#affinities.delete(group);
      this.#affinities.set(group, chosen);
      if (this.#affinities.size > REMEMBERED_GROUPS)
        this.#affinities.delete(this.#affinities.keys().next().value as bigint);
    }
    return chosen;
  }

  #waitForAny(signal: AbortSignal): Promise<void> {
    const soonest = Math.min(...this.#all.map(({ backoffEnd }) => backoffEnd));
    return sleep(Math.max(Math.ceil(soonest - performance.now()), 1), undefined, { signal });
  }

  #checkModel(model: ServedModel, root: string): void {
    this.#first ??= { model, root };
    const first = this.#first;
    if (!isSameModel(first.model, model)) {
      const message = `${root} serves ${describeModel(model)}, but this began with ${describeModel(first.model)} on ${first.root}`;
      throw new CoppiceError('INVALID_MODEL', message);
    }
    // Not refused: a trainer may have updated them all since the first was asked.
    const [was, now] = [first.model, model].map(({ version, label }) => version ?? label ?? 0);
    if (was !== now)
      this.settings.warn(`${root} serves version ${now} of the weights, and ${first.root} had ${was}`);
  }
}
