// Which server takes a request, and what happens when it fails.
import { setTimeout as sleep } from 'node:timers/promises';
import { CoppiceError } from '../core/errors.js';
import { TRIAL_PROMPT, trialDraw } from './draw.js';
import { backoffMs, Endpoint } from './endpoint.js';
import { type Http, Transient } from './http.js';
import type { Settings } from './options.js';
import { isSameModel, type ServedModel } from './served-model.js';
import type { Server } from './server.js';

/** Far more groups than are under way at once. */
const REMEMBERED_GROUPS = 65_536;
/** A mistyped address should not take minutes to report. */
const RETRIES_AT_START = 2;

type Action<T> = (server: Server, http: Http) => Promise<T>;
type Outcome<T> = { value: T } | { failure: Transient; isServerWell: boolean };

export class Endpoints {
  readonly #all: Endpoint[];
  /** By seed, which the turns and forks of a group share. The least recently used comes first. */
  readonly #homes = new Map<bigint, Endpoint>();
  #successes = 0;
  #first: { model: ServedModel; root: string } | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly closing: AbortSignal,
  ) {
    const admit = this.#admit.bind(this);
    this.#all = settings.roots.map((root) => new Endpoint(root, settings, admit, closing));
  }

  /** Asks every server what it is. One that answers is enough: the others are tried again later. */
  async connect(): Promise<ServedModel> {
    const ask = (endpoint: Endpoint) =>
      endpoint.server().catch((error) => {
        if (!(error instanceof Transient)) throw error;
        endpoint.failed(error);
        return error;
      });
    for (let attempt = 0; ; attempt++) {
      const answers = await Promise.all(this.#all.map(ask));
      const failures = answers.filter((answer) => answer instanceof Transient);
      const server = answers.find((answer): answer is Server => !(answer instanceof Transient));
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
      if (!endpoint) {
        await this.#waitForAny(signal);
        continue;
      }
      const outcome = await this.#attempt(endpoint, signal, action);
      if (!outcome) continue;
      if ('value' in outcome) return outcome.value;

      const { failure, isServerWell } = outcome;
      // Being turned away while others are served is waiting, not failing.
      if (failure.isOverload && this.#successes > seen) attempts = 0;
      seen = this.#successes;
      if (++attempts > settings.retries) {
        const code = isServerWell && failure.blames === 'either' ? 'INVALID_PROMPT' : 'UNAVAILABLE';
        throw new CoppiceError(code, `${failure.message} (after ${settings.retries} retries)`);
      }
      if (isServerWell) {
        await sleep(Math.max(backoffMs(settings, attempts - 1), failure.retryAfterMs), undefined, { signal });
      }
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#all.map(({ http }) => http.close()));
  }

  /** Undefined if the server failed another request while this one waited for a place. */
  async #attempt<T>(
    endpoint: Endpoint,
    signal: AbortSignal,
    action: Action<T>,
  ): Promise<Outcome<T> | undefined> {
    endpoint.load++;
    try {
      return await endpoint.places(async () => {
        signal.throwIfAborted();
        if (endpoint.isResting) return undefined;
        try {
          const value = await action(await endpoint.server(), endpoint.http);
          endpoint.succeeded();
          this.#successes++;
          return { value };
        } catch (failure) {
          if (!(failure instanceof Transient)) throw failure;
          return { failure, isServerWell: await this.#examine(endpoint, failure, signal) };
        }
      });
    } finally {
      endpoint.load--;
    }
  }

  /** A server that fails one prompt and serves another is well. Any other gets a rest. */
  async #examine(endpoint: Endpoint, failure: Transient, signal: AbortSignal): Promise<boolean> {
    if (failure.blames === 'neither') return true;
    if (failure.blames === 'either' && !endpoint.isResting) {
      try {
        await (await endpoint.server()).sample(TRIAL_PROMPT, trialDraw({ temperature: 0 }), signal);
        return true;
      } catch {
        signal.throwIfAborted();
      }
    }
    if (!endpoint.isFailing && !failure.isOverload) this.settings.warn(`will retry after ${failure.message}`);
    endpoint.failed(failure);
    return false;
  }

  /** Undefined while all are resting. */
  #choose(group: bigint | undefined): Endpoint | undefined {
    const home = group === undefined ? undefined : this.#homes.get(group);
    const chosen = home && !home.isResting ? home : this.#leastBusy();
    if (chosen && group !== undefined && this.#all.length > 1) {
      this.#homes.delete(group);
      this.#homes.set(group, chosen);
      if (this.#homes.size > REMEMBERED_GROUPS) this.#homes.delete(this.#homes.keys().next().value as bigint);
    }
    return chosen;
  }

  /** A dead server looks idle. While others work, it is tried with one group at a time. */
  #leastBusy(): Endpoint | undefined {
    const cost = ({ isFailing, load }: Endpoint) => (isFailing && load > 0 ? 2 ** 32 : 0) + load;
    return this.#all.filter(({ isResting }) => !isResting).sort((a, b) => cost(a) - cost(b))[0];
  }

  #waitForAny(signal: AbortSignal): Promise<void> {
    const soonest = Math.min(...this.#all.map(({ restsUntil }) => restsUntil));
    return sleep(Math.max(Math.ceil(soonest - performance.now()), 1), undefined, { signal });
  }

  #admit(model: ServedModel, root: string): void {
    this.#first ??= { model, root };
    const first = this.#first;
    if (isSameModel(first.model, model)) {
      // Not refused: a trainer may have updated them all since the first was asked.
      const [was, now] = [first.model, model].map(({ version, label }) => version ?? label ?? 0);
      if (was !== now)
        this.settings.warn(`${root} serves version ${now} of the weights, and ${first.root} had ${was}`);
      return;
    }
    const short = (fingerprint: string | null) => (fingerprint ? ` (${fingerprint.slice(0, 8)})` : '');
    const name = ({ root, adapter, fingerprint, adapterFingerprint }: ServedModel) =>
      `${root}${short(fingerprint)}${adapter ? ` with ${adapter}${short(adapterFingerprint)}` : ''}`;
    throw new CoppiceError(
      'INVALID_MODEL',
      `${root} serves ${name(model)}, but this began with ${name(first.model)} on ${first.root}`,
    );
  }
}
