// What an engine computes with: its weights and its adapters. One counter numbers both.
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { type LoraModule, readAdapter } from '../model/adapter.js';
import type { ModelConfig } from '../model/config.js';
import { collectTensors, readUpdate, type Tensors, type Update } from '../model/update.js';
import type { Dispatcher } from './dispatcher.js';
import { discardStaged, type Hardware, type Staged } from './native.js';

/** A folder, one safetensors file, tensors, or buckets of them in any order. */
export type WeightsSource = string | Tensors | Iterable<Tensors> | AsyncIterable<Tensors>;

const updateSchema = s.options({
  /** Calls that have started go on with the new weights (the default), finish with the old, or are aborted. */
  inFlight: s.optional(s.oneOf(['continue', 'wait', 'abort']), 'continue'),
  /** Round the matrices to this. Default: they keep the precision that they come in. */
  dtype: s.optional(s.oneOf(['bf16', 'f16'])),
  /** Tensors that are left out keep their values. Default false: the update is refused. */
  partial: s.optional(s.boolean, false),
  /** Abandons the update, unless it has taken effect. */
  signal: s.optional(s.abortSignal),
});
export type UpdateOptions = s.Input<typeof updateSchema>;

export interface LoadedAdapter {
  staged: Staged;
  version: number;
}

export class Versions {
  /** Of the weights. */
  current = 0;
  readonly #adapters = new Map<string, LoadedAdapter>();
  #latest = 0;
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly dispatcher: Dispatcher,
    readonly hardware: Hardware,
    private readonly config: ModelConfig,
  ) {}

  get adapterNames(): string[] {
    return [...this.#adapters.keys()];
  }

  async update(source: WeightsSource, options: UpdateOptions): Promise<number> {
    const { inFlight, dtype, partial } = s.parse('updateWeights', updateSchema, options);
    const signal = AbortSignal.any([this.dispatcher.closing, options.signal ?? []].flat());
    const { hardware, config } = this;
    let hasBegun = false;

    const change = async (read: () => Promise<Update>) => {
      if (signal.aborted) throw abandoned();
      hasBegun = true;
      const update = await read();
      const staged = await this.dispatcher.stage({ ...hardware, config, ...update, partial, dtype });
      const version = ++this.#latest;
      try {
        await update.checkUnchanged?.();
        const mode = inFlight === 'continue' ? 'keep' : inFlight;
        if (!(await this.dispatcher.submit({ kind: 'update', staged, version, inFlight: mode }, signal)))
          throw abandoned();
      } finally {
        discardStaged({ staged });
      }
      this.current = version;
      return version;
    };
    // Once it has begun, only the engine can say whether an abort came in time.
    const isWaiting = () => !hasBegun;
    const inTurn = (read: () => Promise<Update>) => {
      const changing = this.#inTurn(() => change(read));
      return untilAborted(changing, signal, isWaiting);
    };
    if (typeof source === 'string') return inTurn(() => readUpdate(source));

    const collecting = collectTensors(source, signal);
    collecting.catch(() => {}); // it is awaited in its turn
    // A push that stalls must hold up neither other updates nor close(), so it takes its turn when it ends.
    if (Symbol.asyncIterator in Object(source)) await untilAborted(collecting, signal, () => true);
    return inTurn(() => collecting);
  }

  loadAdapter(name: string, folder: string): Promise<number> {
    s.parse('name', s.nonEmpty, name);
    s.parse('folder', s.string, folder);
    return this.setAdapter(name, () => readAdapter(folder, this.config));
  }

  stageAdapter(modules: readonly LoraModule[]): Promise<Staged> {
    return this.dispatcher.stage({ ...this.hardware, config: this.config, modules });
  }

  setAdapter(name: string, read: () => Promise<readonly LoraModule[]>): Promise<number> {
    return this.#inTurn(async () => {
      const staged = await this.stageAdapter(await read());
      if (this.#adapters.has(name)) this.unloadAdapter(name);
      this.#adapters.set(name, { staged, version: ++this.#latest });
      return this.#latest;
    });
  }

  /** Calls that have been made keep it alive. */
  unloadAdapter(name: string): void {
    const adapter = this.adapter(name);
    void this.dispatcher.allSent().then(() => discardStaged(adapter));
    this.#adapters.delete(name);
  }

  adapter(name: string): LoadedAdapter {
    const adapter = this.#adapters.get(name);
    if (adapter) return adapter;
    const loaded = this.adapterNames.join(', ') || 'there are none';
    throw invalid('adapter', `the name of a loaded one (${loaded})`, name);
  }

  /** So that changes take effect in order, a partial one builds on the last, and only one is staged at a time. */
  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    const result = this.#lastChange.then(change);
    this.#lastChange = result.catch(() => {});
    return result;
  }
}

function abandoned(): CoppiceError {
  return new CoppiceError('ABORTED', 'the update was aborted; the old weights still serve');
}

function untilAborted<T>(work: Promise<T>, signal: AbortSignal, mayLeave: () => boolean): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => mayLeave() && reject(abandoned());
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}
