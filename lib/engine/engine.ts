import { CoppiceError } from '../core/errors.js';
import { sumBy } from '../core/lists.js';
import type { Completion, GenerateRequest, Policy, Score, ScoreRequest } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { Device } from '../kernels/device.js';
import { countValues } from '../model/safetensors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { Dispatcher } from './dispatcher.js';
import { type EngineOptions, type LoadedModel, loadModel } from './load.js';
import type { EngineStats, InFlight, NativeSequence } from './native.js';
import { fingerprintAt, type KvDtype, type Precision } from './numerics.js';
import { Prompts } from './prompts.js';
import { checkGenerate, checkScore, type Generation } from './requests.js';
import { decodeSample, finishReason, forwardTokens, neverStarted } from './results.js';
import { type UpdateOptions, Versions, type WeightsSource } from './versions.js';

export type { EngineOptions };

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

type Known<T> = { [Key in keyof T]: NonNullable<T[Key]> };
/** The engine knows every field that a remote policy may not. */
export type EngineCompletion = Known<Completion>;
export type EngineScore = Known<Score>;

/** What other layers, such as a learner, share with an engine. Users cannot reach it. */
export type EngineParts = LoadedModel & { versions: Versions };

const parts = new WeakMap<Engine, EngineParts>();
const pauseSchema = s.options({ inFlight: s.optional(s.oneOf(['keep', 'wait', 'abort']), 'keep') });
const TOKENIZED_AT_ONCE = 16;

export function engineParts(engine: Engine): EngineParts {
  return parts.get(engine) as EngineParts;
}

/** A hash of the weights as loaded, the config, the tokenizer, the precision and the KV type. */
export async function engineFingerprint(engine: Engine): Promise<string> {
  return fingerprintAt(engine, await engineParts(engine).checkpoint.fingerprint());
}

/**
 * A model on its own native thread. Concurrent calls share steps and cached prefixes, and never change
 * each other's results. To fork or resume a sequence, call `generate` with its ids.
 */
export class Engine implements Policy {
  readonly model: ModelInfo;
  /** Where the model runs. */
  readonly device: Device;
  readonly precision: Precision;
  readonly kvDtype: KvDtype;
  /** The most that run at once. */
  readonly maxSequences: number;
  readonly #tokenizer: Tokenizer | null;
  readonly #eosTokens: number[];
  readonly #prompts: Prompts;
  readonly #dispatcher: Dispatcher;
  readonly #versions: Versions;
  #isPaused = false;

  private constructor(loaded: LoadedModel) {
    const { checkpoint, tokenizer, hardware, dispatcher } = loaded;
    const { family, revision, spec, tensors } = checkpoint;
    const { vocabSize, contextLength } = spec;
    // Often only the tokenizer names the token that ends a chat's turn.
    const eosTokens = [...new Set(checkpoint.eosTokens.concat(tokenizer?.eosToken ?? []))];
    const parameterCount = sumBy(tensors, countValues);
    this.model = { family, revision, vocabSize, contextLength, eosTokens, parameterCount };
    this.device = hardware.device;
    this.precision = hardware.precision;
    this.kvDtype = hardware.kvDtype;
    this.maxSequences = dispatcher.stats().maxSequences;
    this.#tokenizer = tokenizer;
    this.#eosTokens = [...eosTokens];
    this.#prompts = new Prompts(() => this.tokenizer, vocabSize);
    this.#dispatcher = dispatcher;
    this.#versions = new Versions(dispatcher, hardware, checkpoint.config);
    parts.set(this, { ...loaded, versions: this.#versions });
  }

  static async load(hubIdOrFolder: string, options: EngineOptions = {}): Promise<Engine> {
    return new Engine(await loadModel(hubIdOrFolder, options, 'tokens'));
  }

  /** A model folder without a tokenizer works with ids. */
  get hasTokenizer(): boolean {
    return this.#tokenizer !== null;
  }

  get tokenizer(): Tokenizer {
    if (this.#tokenizer) return this.#tokenizer;
    const { folder } = engineParts(this).checkpoint;
    throw new CoppiceError('INVALID_MODEL', `${folder} has no tokenizer.json; pass token ids`);
  }

  /** An aborted call resolves with the tokens so far. */
  generate(request: GenerateRequest): Promise<EngineCompletion[]> {
    return this.#dispatcher.call(async () => {
      const generation = checkGenerate(request, this.model.vocabSize, this.#eosTokens);
      this.#dispatcher.enforceLimit('n', generation.n);
      const adapter = this.#adapter(request.adapter);
      const { onProgress, failure } = request.onTokens ? forwardTokens(request.onTokens) : {};
      const signal = failure ? AbortSignal.any([failure, request.signal ?? []].flat()) : request.signal;
      const native = this.#prompts
        .ids(request.prompt)
        .then((prompt) => ({ kind: 'generate', prompt, ...generation, ...adapter }) as const);
      let sequences = await this.#dispatcher.submit(native, signal, onProgress);
      if (!sequences) {
        sequences = Array.from({ length: generation.n }, () => neverStarted(generation));
        onProgress?.(sequences.map((sequence, index) => ({ ...sequence, index })));
      }
      failure?.throwIfAborted();
      const { prompt } = await native;
      return Promise.all(sequences.map((sequence) => this.#completion(prompt, generation, sequence)));
    });
  }

  /** Strings are tokenized apart from the prompt, without special tokens. An aborted call rejects. */
  score(request: ScoreRequest): Promise<EngineScore[]> {
    return this.#dispatcher.call(async () => {
      const { completions: given, ...settings } = checkScore(request, this.model.vocabSize);
      this.#dispatcher.enforceLimit('sequencesPerRequest', given.length);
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
  pause(options: { inFlight?: InFlight } = {}): Promise<void> {
    return this.#dispatcher.call(async () => {
      await this.#dispatcher.submit({ kind: 'pause', ...s.parse('pause', pauseSchema, options) });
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
  withAdapter(
    name: string,
  ): Pick<Engine, 'generate' | 'score' | 'maxSequences'> & { tokenizer: Tokenizer | undefined } {
    this.#versions.adapter(name);
    return {
      generate: (request) => this.generate({ ...request, adapter: name }),
      score: (request) => this.score({ ...request, adapter: name }),
      maxSequences: this.maxSequences,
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
    const tokenize = async (completion: string | Int32Array) =>
      typeof completion === 'string'
        ? Int32Array.from(await this.tokenizer.encodeInput(completion, { addSpecialTokens: false }))
        : completion;
    const ids: Int32Array[] = [];
    while (ids.length < completions.length) {
      const batch = await Promise.all(
        completions.slice(ids.length, ids.length + TOKENIZED_AT_ONCE).map(tokenize),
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
      text: this.#tokenizer ? await decodeSample(sequence, generation, this.#tokenizer) : '',
      finishReason: finishReason(finish),
      sampling: { temperature, topK, topP, minP, ...(adaptiveTemperature && { adaptiveTemperature }) },
    };
  }
}
