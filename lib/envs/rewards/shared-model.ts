import { CoppiceError } from '../../core/errors.js';
import type { Head } from '../../model/config.js';
import type { Description } from '../define.js';

/** A model that is loaded for its first user and closed after its last, as rollouts may overlap. */
export class SharedModel<Model extends { close(): Promise<void> }> {
  #loading: Promise<Model> | undefined;
  #users = 0;
  #describe: (() => Promise<Description>) | undefined;

  constructor(
    /** Such as 'the judge'. */
    private readonly role: string,
    private readonly source: { model: string; revision?: string; head: Head },
    /** Should import the engine itself: every reward worker loads the rewards, and none needs an engine. */
    private readonly load: (folder: string) => Promise<Model>,
  ) {}

  async open(): Promise<void> {
    this.#users++;
    this.#loading ??= this.#load();
    try {
      await this.#loading;
    } catch (error) {
      if (--this.#users === 0) this.#loading = undefined;
      throw error;
    }
  }

  async get(): Promise<Model> {
    if (this.#loading) return this.#loading;
    throw new CoppiceError('CLOSED', `${this.role} ${this.source.model} is not loaded: call setUp first`);
  }

  /** By its contents, so that a resume notices other weights under the same name. */
  async describe(): Promise<Description> {
    return this.#describe?.() ?? {};
  }

  async close(): Promise<void> {
    if (this.#users === 0 || --this.#users > 0) return;
    const loading = this.#loading;
    this.#loading = undefined;
    await (await loading)?.close();
  }

  async #load(): Promise<Model> {
    const { model, revision, head } = this.source;
    const { openCheckpoint } = await import('../../model/checkpoint.js');
    const checkpoint = await openCheckpoint(model, { revision }, head);
    this.#describe = async () => ({
      dependencies: {
        [this.role]: { fingerprint: await checkpoint.fingerprint(), revision: checkpoint.revision },
      },
    });
    return this.load(checkpoint.folder);
  }
}
