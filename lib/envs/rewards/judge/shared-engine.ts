import type { Engine } from '../../../engine/engine.js';
import { CoppiceError } from '../../../errors.js';

/** An engine that is loaded for its first user and closed after its last, as rollouts may overlap. */
export class SharedEngine {
  #loading: Promise<Engine> | undefined;
  #users = 0;

  constructor(
    private readonly model: string,
    private readonly revision?: string,
  ) {}

  async open(): Promise<void> {
    this.#users++;
    // Imported late: every reward worker loads this module, and none of them needs an engine.
    this.#loading ??= import('../../../engine/engine.js').then(({ Engine }) =>
      Engine.load(this.model, { revision: this.revision }),
    );
    try {
      await this.#loading;
    } catch (error) {
      if (--this.#users === 0) this.#loading = undefined;
      throw error;
    }
  }

  async get(): Promise<Engine> {
    if (this.#loading) return this.#loading;
    throw new CoppiceError('CLOSED', `the judge ${this.model} is not loaded: call setUp first`);
  }

  async close(): Promise<void> {
    if (this.#users === 0 || --this.#users > 0) return;
    const loading = this.#loading;
    this.#loading = undefined;
    await (await loading)?.close();
  }
}
