// What an engine computes with: its weights and its adapters. One counter numbers both.
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { readAdapter } from '../model/adapter.js';
import type { Checkpoint } from '../model/checkpoint.js';
import type { ModelConfig } from '../model/config.js';
import { type LoraModule, loraSources, tensorName } from '../model/lora.js';
import type { WeightSources } from '../model/spec.js';
import { collectTensors, IN_MEMORY, type Tensors } from '../model/tensors.js';
import { overlay, readUpdate, type Update, withoutValues } from '../model/update.js';
import { locateWeights } from '../model/weights.js';
import type { Dispatcher } from './dispatcher.js';
import { discardStaged, type Hardware, type Staged } from './native.js';
import { checkSignal } from './requests.js';

/** A folder, one safetensors file, tensors, or buckets of them in any order. */
export type WeightsSource = string | Tensors | Iterable<Tensors> | AsyncIterable<Tensors>;

export interface UpdateOptions {
  /** Calls that have started go on with the new weights (the default), finish with the old, or are aborted. */
  inFlight?: 'continue' | 'wait' | 'abort';
  /** Round the matrices to this. Default: they keep the precision that they come in. */
  dtype?: 'bf16' | 'f16';
  /** Tensors that are left out keep their values. Default false: the update is refused. */
  partial?: boolean;
  /** Abandons the update, unless it has taken effect. */
  signal?: AbortSignal;
}

export interface LoadedAdapter {
  staged: Staged;
  version: number;
}

export class Versions {
  /** Of the weights. */
  current = 0;
  readonly #config: ModelConfig;
  readonly #adapters = new Map<string, LoadedAdapter>();
  #outline: WeightSources;
  #latest = 0;
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly dispatcher: Dispatcher,
    readonly hardware: Hardware,
    checkpoint: Checkpoint,
  ) {
    this.#config = checkpoint.config;
    this.#outline = withoutValues(checkpoint.weights);
  }

  get adapterNames(): string[] {
    return [...this.#adapters.keys()];
  }

  async update(source: WeightsSource, options: UpdateOptions): Promise<number> {
    const {
      inFlight = 'continue',
      dtype,
      partial = false,
    } = check.options('updateWeights', options, ['inFlight', 'dtype', 'partial', 'signal']);
    check.oneOf('inFlight', inFlight, ['continue', 'wait', 'abort']);
    if (dtype !== undefined) check.oneOf('dtype', dtype, ['bf16', 'f16']);
    check.boolean('partial', partial);
    if (partial && this.hardware.precision === 'int8')
      throw invalid(
        'partial',
        'false, since an int8 engine does not keep the weights that it was given',
        true,
      );
    checkSignal(options.signal);
    const signal = AbortSignal.any([this.dispatcher.closing, options.signal ?? []].flat());
    let hasBegun = false;

    const change = async (read: () => Promise<Update>) => {
      if (signal.aborted) throw abandoned();
      hasBegun = true;
      const update = await read();
      const weights = await (partial
        ? overlay(update, this.#outline)
        : locateWeights(update.where, update.config, update.tensors));
      const staged = await this.#stage(weights, { isAdapter: false, dtype });
      const version = ++this.#latest;
      try {
        await update.checkUnchanged?.();
        const mode = inFlight === 'continue' ? 'keep' : inFlight;
        if (!(await this.dispatcher.submit({ kind: 'update', staged, version, inFlight: mode }, signal)))
          throw abandoned();
      } finally {
        discardStaged({ staged });
      }
      this.#outline = withoutValues(weights);
      this.current = version;
      return version;
    };
    // Once it has begun, only the engine can say whether an abort came in time.
    const inTurn = (read: () => Promise<Update>) =>
      untilAborted(
        this.#inTurn(() => change(read)),
        signal,
        () => !hasBegun,
      );
    if (typeof source === 'string') return inTurn(() => readUpdate(source, this.#config));

    const collecting = collectTensors(source, signal);
    collecting.catch(() => {}); // it is awaited in its turn
    // A push that stalls must hold up neither other updates nor close(), so it takes its turn when it ends.
    if (Symbol.asyncIterator in Object(source)) await untilAborted(collecting, signal, () => true);
    return inTurn(async () => ({ where: IN_MEMORY, config: this.#config, tensors: await collecting }));
  }

  loadAdapter(name: string, folder: string): Promise<number> {
    if (check.string('name', name) === '') throw invalid('name', 'a name that is not empty', name);
    check.string('folder', folder);
    return this.setAdapter(name, () => readAdapter(folder, this.#config));
  }

  stageAdapter(modules: readonly LoraModule[]): Promise<Staged> {
    return this.#stage(loraSources(modules), { isAdapter: true });
  }

  setAdapter(name: string, read: () => Promise<readonly LoraModule[]>): Promise<number> {
    return this.#inTurn(async () => {
      const modules = await read();
      const staged = await this.stageAdapter(modules).catch((error) =>
        Promise.reject(nonFiniteIn(modules) ?? error),
      );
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
    throw invalid(
      'adapter',
      `the name of a loaded one (${this.adapterNames.join(', ') || 'there are none'})`,
      name,
    );
  }

  #stage(
    weights: WeightSources,
    how: { isAdapter: boolean; dtype?: UpdateOptions['dtype'] },
  ): Promise<Staged> {
    return this.dispatcher.stage({ ...this.hardware, ...how, spec: this.#config.spec, weights });
  }

  /** So that changes take effect in order, a partial one builds on the last, and only one is staged at a time. */
  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    const result = this.#lastChange.then(change);
    this.#lastChange = result.catch(() => {});
    return result;
  }
}

/** The loader refuses such an adapter, but knows only the names of the stacked layers. */
function nonFiniteIn(modules: readonly LoraModule[]): CoppiceError | undefined {
  for (const { name, down, up } of modules) {
    const kind = !down.every(Number.isFinite) ? 'A' : !up.every(Number.isFinite) && 'B';
    if (kind)
      return new CoppiceError('INVALID_MODEL', `tensor ${tensorName(name, kind)} holds NaN or infinity`);
  }
  return undefined;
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
