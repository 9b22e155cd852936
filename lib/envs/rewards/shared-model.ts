import { CoppiceError } from '../../errors.js';

/** A model that is loaded for its first user and closed after its last, as rollouts may overlap. */
export class SharedModel<Model extends { close(): Promise<void> }> {
  #loading: Promise<Model> | undefined;
  #users = 0;

  constructor(
    private readonly name: string,
    /** Should import the engine itself: every reward worker loads the rewards, and none needs an engine. */
    private readonly load: () => Promise<Model>,
  ) {}

  async open(): Promise<void> {
    this.#users++;
    this.#loading ??= this.load();
    try {
      await this.#loading;
    } catch (error) {
      if (--this.#users === 0) this.#loading = undefined;
      throw error;
    }
  }

  async get(): Promise<Model> {
    if (this.#loading) return this.#loading;
    throw new CoppiceError('CLOSED', `${this.name} is not loaded: call setUp first`);
  }

  async close(): Promise<void> {
    if (this.#users === 0 || --this.#users > 0) return;
    const loading = this.#loading;
    this.#loading = undefined;
    await (await loading)?.close();
  }
}
