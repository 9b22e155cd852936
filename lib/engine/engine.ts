import { createHash } from 'node:crypto';
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import type { Completion, GenerateRequest, Policy, Score, ScoreRequest } from '../core/policy.js';
import { chooseCpu, cpuInfo } from '../kernels/cpu.js';
import { chooseDevice, type Device, type DeviceOption } from '../kernels/device.js';
import { type Checkpoint, openCheckpoint } from '../model/checkpoint.js';
import { partsOf } from '../model/fingerprint.js';
import { countValues } from '../model/safetensors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { Dispatcher } from './dispatcher.js';
import {
  type EngineStats,
  type Hardware,
  type NativeSequence,
  PRECISIONS,
  type Precision,
} from './native.js';
import { Prompts } from './prompts.js';
import {
  checkGenerate,
  checkLimits,
  checkScore,
  type EngineLimits,
  enforceLimit,
  type Generation,
} from './requests.js';
import { finishReasonOf, neverStarted, TokenStream } from './results.js';
import { textOf } from './text.js';
import { type UpdateOptions, Versions, type WeightsSource } from './versions.js';

export interface EngineOptions {
  /** Default: the cores that the process may use. Results do not depend on it. */
  threads?: number;
  /** The most that the KV cache takes. Default: half the device's memory left after the weights. */
  cacheBytes?: number;
  /** Default 'auto': a GPU if the addon was built with CUDA and finds one, else the CPU. */
  device?: DeviceOption;
  /** Default 'exact'. 'int8' multiplies in integers, on the CPU: a faster model, close to the checkpoint's. */
  precision?: Precision;
  /** A branch, tag or commit of a hub model. */
  revision?: string;
  /** Called while files download. */
  onProgress?: (progress: { file: string; receivedBytes: number; totalBytes: number }) => void;
  limits?: Partial<EngineLimits>;
}

export interface ModelInfo {
  family: string;
  /** The hub commit, or null for a folder. */
  revision: string | null;
  vocabSize: number;
  contextLength: number;
  /** The ids that end a sample. */
  eosTokens: readonly number[];
  /** A tied head is counted once. */
  parameterCount: number;
}

/** @internal */
export interface EngineParts {
  checkpoint: Checkpoint;
  dispatcher: Dispatcher;
  versions: Versions;
}

/** @internal In another precision, a checkpoint is another model. */
export function fingerprintAt(precision: Precision, ofCheckpoint: string): string {
  if (precision === 'exact') return ofCheckpoint;
  const [hash, ...overrides] = partsOf(ofCheckpoint);
  return [
    createHash('sha256')
      .update(precision + hash)
      .digest('hex'),
    ...overrides,
  ].join('+');
}

const TOKENIZED_AT_ONCE = 16;

type Known<T> = { [Key in keyof T]: NonNullable<T[Key]> };
/** The engine knows every field that a remote policy may not. */
export type EngineCompletion = Known<Completion>;
export type EngineScore = Known<Score>;

/**
 * A model on its own native thread. Concurrent calls share steps and cached prefixes, and never change
 * each other's results. To fork or resume a sequence, call `generate` with its ids.
 */
export class Engine implements Policy {
  readonly model: ModelInfo;
  /** Where the model runs. */
  readonly device: Device;
  readonly precision: Precision;
  readonly #checkpoint: Checkpoint;
  readonly #tokenizer: Tokenizer | null;
  readonly #eosTokens: number[];
  readonly #prompts: Prompts;
  readonly #limits: EngineLimits;
  readonly #dispatcher: Dispatcher;
  readonly #versions: Versions;
  #isPaused = false;

  private constructor(
    checkpoint: Checkpoint,
    tokenizer: Tokenizer | null,
    limits: EngineLimits,
    dispatcher: Dispatcher,
    hardware: Hardware,
  ) {
    const { family, revision, spec, tensors } = checkpoint;
    // Often only the tokenizer names the token that ends a chat's turn.
    this.#eosTokens = [...new Set(checkpoint.eosTokens.concat(tokenizer?.eosToken ?? []))];
    const { vocabSize, contextLength } = spec;
    const parameterCount = tensors.reduce((sum, tensor) => sum + countValues(tensor), 0);
    this.model = {
      family,
      revision,
      vocabSize,
      contextLength,
      eosTokens: [...this.#eosTokens],
      parameterCount,
    };
    this.device = hardware.device;
    this.precision = hardware.precision;
    this.#versions = new Versions(dispatcher, hardware, checkpoint);
    this.#checkpoint = checkpoint;
    this.#tokenizer = tokenizer;
    this.#prompts = new Prompts(() => this.tokenizer, vocabSize);
    this.#limits = limits;
    this.#dispatcher = dispatcher;
  }

  static async load(hubIdOrFolder: string, options: EngineOptions = {}): Promise<Engine> {
    const {
      threads,
      cacheBytes,
      device,
      precision = 'exact',
      revision,
      onProgress,
    } = check.options('Engine.load', options, [
      'threads',
      'cacheBytes',
      'device',
      'precision',
      'revision',
      'onProgress',
      'limits',
    ]);
    if (cacheBytes !== undefined) check.finite('cacheBytes', cacheBytes, 1, Number.MAX_SAFE_INTEGER);
    const limits = checkLimits(options.limits);
    const isInt8 = check.oneOf('precision', precision, PRECISIONS) === 'int8';
    if (isInt8 && device === 'cuda') throw invalid('precision', "'exact' on a GPU", precision);
    // A missing addon, device or instruction set should fail before a long download.
    const hardware = {
      ...chooseCpu(threads),
      ...chooseDevice(isInt8 && (device ?? 'auto') === 'auto' ? 'cpu' : device),
      precision,
    };
    cpuInfo();

    const checkpoint = await openCheckpoint(check.string('model', hubIdOrFolder), { revision, onProgress });
    const { config, folder, tensors } = checkpoint;
    const tokenizer = await checkpoint.tokenizer();
    const { bytes: tokenBytes, offsets: tokenOffsets } = tokenizer?.tokenBytes() ?? {};
    const dispatcher = await Dispatcher.load(
      { ...hardware, config, where: folder, tensors, cacheBytes, tokenBytes, tokenOffsets },
      limits,
    );
    return new Engine(checkpoint, tokenizer, limits, dispatcher, hardware);
  }

  /** A model folder without a tokenizer works with ids. */
  get hasTokenizer(): boolean {
    return this.#tokenizer !== null;
  }

  get tokenizer(): Tokenizer {
    if (this.#tokenizer) return this.#tokenizer;
    throw new CoppiceError(
      'INVALID_MODEL',
      `${this.#checkpoint.folder} has no tokenizer.json; pass token ids`,
    );
  }

  /** An aborted call resolves with the tokens so far. */
  generate(request: GenerateRequest): Promise<EngineCompletion[]> {
    return this.#dispatcher.call(async () => {
      const generation = checkGenerate(request, this.model.vocabSize, this.#eosTokens);
      enforceLimit(this.#limits, 'n', generation.n);
      const { onTokens } = request;
      const adapter = this.#adapter(request.adapter);
      const stream = onTokens && new TokenStream(onTokens);
      const signal = stream ? AbortSignal.any([stream.signal, request.signal ?? []].flat()) : request.signal;
      const native = this.#prompts
        .ids(request.prompt)
        .then((prompt) => ({ kind: 'generate', prompt, ...generation, ...adapter }) as const);
      const sequences =
        (await this.#dispatcher.submit(native, signal, stream?.onProgress)) ??
        Array.from({ length: generation.n }, () => neverStarted(generation));
      stream?.finish(sequences);
      const { prompt } = await native;
      return Promise.all(sequences.map((sequence) => this.#completion(prompt, generation, sequence)));
    });
  }

  /** Strings are tokenized apart from the prompt, without special tokens. An aborted call rejects. */
  score(request: ScoreRequest): Promise<EngineScore[]> {
    return this.#dispatcher.call(async () => {
      const { completions: given, ...settings } = checkScore(request, this.model.vocabSize);
      enforceLimit(this.#limits, 'sequencesPerRequest', given.length);
      const adapter = this.#adapter(request.adapter);
      const native = Promise.all([this.#prompts.ids(request.prompt), this.#completionIds(given)]).then(
        ([prompt, completions]) => ({ kind: 'score', prompt, completions, ...settings, ...adapter }) as const,
      );
      const sequences = await this.#dispatcher.submit(native, request.signal);
      if (!sequences) throw new CoppiceError('ABORTED', 'score was aborted');
      return sequences.map(({ tokens, logprobs, entropy, versions, topLogprobs }) => ({
        tokens,
        logprobs,
        entropy,
        version: versions[0] ?? Math.max(this.version, adapter?.version ?? 0),
        ...(topLogprobs && { topLogprobs }),
      }));
    });
  }

  /** Of the weights: 0 as loaded, and higher after each update. */
  get version(): number {
    return this.#versions.current;
  }

  /** All or nothing. The old weights serve until the new are ready. Resolves with their version. */
  updateWeights(source: WeightsSource, options: UpdateOptions = {}): Promise<number> {
    return this.#dispatcher.call(() => this.#versions.update(source, options));
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  /** New calls queue until `resume`. Those that have started are kept where they are, finished first, or aborted. */
  pause(options: { inFlight?: 'keep' | 'wait' | 'abort' } = {}): Promise<void> {
    return this.#dispatcher.call(async () => {
      const { inFlight = 'keep' } = check.options('pause', options, ['inFlight']);
      await this.#dispatcher.submit({
        kind: 'pause',
        inFlight: check.oneOf('inFlight', inFlight, ['keep', 'wait', 'abort']),
      });
      this.#isPaused = true;
    });
  }

  resume(): Promise<void> {
    return this.#dispatcher.call(async () => {
      await this.#dispatcher.submit({ kind: 'resume' });
      this.#isPaused = false;
    });
  }

  /** The names of the loaded LoRA adapters. */
  get adapters(): string[] {
    return this.#versions.adapterNames;
  }

  /** From a PEFT folder. It replaces one of the same name, except in calls in flight. Resolves with its version. */
  loadAdapter(name: string, folder: string): Promise<number> {
    return this.#dispatcher.call(async () => this.#versions.loadAdapter(name, folder));
  }

  unloadAdapter(name: string): void {
    this.#versions.unloadAdapter(name);
  }

  /** A policy whose calls use whichever adapter has this name when they are made. */
  withAdapter(name: string): Pick<Engine, 'generate' | 'score'> & { tokenizer: Tokenizer | undefined } {
    this.#versions.adapter(name);
    return {
      generate: (request) => this.generate({ ...request, adapter: name }),
      score: (request) => this.score({ ...request, adapter: name }),
      tokenizer: this.#tokenizer ?? undefined,
    };
  }

  /** Drops what no running sequence needs. This affects speed alone, as in a cold benchmark. */
  async clearCache(): Promise<void> {
    await this.#dispatcher.call(() => this.#dispatcher.submit({ kind: 'clear-cache' }));
  }

  /** As of the last step. */
  stats(): EngineStats {
    return this.#dispatcher.stats();
  }

  /** @internal A hash of the weights as loaded, the config, the tokenizer and the precision. */
  async fingerprint(): Promise<string> {
    return fingerprintAt(this.precision, await this.#checkpoint.fingerprint());
  }

  /** @internal What a learner shares. */
  get parts(): EngineParts {
    return { checkpoint: this.#checkpoint, dispatcher: this.#dispatcher, versions: this.#versions };
  }

  /** Aborts the calls in flight, then frees the weights and the cache. */
  close(): Promise<void> {
    return this.#dispatcher.close().then(() => {
      for (const name of this.adapters) this.unloadAdapter(name);
    });
  }

  #adapter(name: string | undefined) {
    return name === undefined ? undefined : this.#versions.adapter(name);
  }

  /** In batches, and no further than the first that is too long: that one fails the call. */
  async #completionIds(completions: (string | Int32Array)[]): Promise<Int32Array[]> {
    const idsOf = async (completion: string | Int32Array) =>
      typeof completion === 'string'
        ? Int32Array.from(await this.tokenizer.encodeInput(completion, { addSpecialTokens: false }))
        : completion;
    const ids: Int32Array[] = [];
    while (ids.length < completions.length) {
      const batch = await Promise.all(
        completions.slice(ids.length, ids.length + TOKENIZED_AT_ONCE).map(idsOf),
      );
      ids.push(...batch);
      if (batch.some(({ length }) => length > this.model.contextLength)) break;
    }
    return ids;
  }

  async #completion(
    prompt: Int32Array,
    generation: Generation,
    sequence: NativeSequence,
  ): Promise<EngineCompletion> {
    const { temperature, adaptiveTemperature, topK, topP, minP } = generation;
    const { finish, ...arrays } = sequence;
    return {
      promptTokens: prompt,
      ...arrays,
      text: this.#tokenizer ? await textOf(sequence, generation, this.#tokenizer) : '',

      finishReason: finishReasonOf(sequence),
      sampling: { temperature, topK, topP, minP, ...(adaptiveTemperature && { adaptiveTemperature }) },
    };
  }
}
