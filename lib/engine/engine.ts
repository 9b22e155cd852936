import { fromNative } from '../addon.js';
import * as check from '../check.js';
import { CoppiceError } from '../errors.js';
import { chooseCpu, cpuInfo } from '../kernels/cpu.js';
import { chooseDevice, type Device, type DeviceOption } from '../kernels/device.js';
import { type Checkpoint, openCheckpoint } from '../model/checkpoint.js';
import { loadTokenizer, type Tokenizer } from '../model/tokenizer.js';
import type { Completion, GenerateRequest, Policy, Score, ScoreRequest } from '../policy.js';
import { Dispatcher } from './dispatcher.js';
import { type EngineStats, type Generation, loadEngine, type NativeSequence } from './native.js';
import { Prompts } from './prompts.js';
import { checkGenerate, checkLimits, checkScore, type EngineLimits, enforceLimit } from './requests.js';
import { textOf } from './text.js';

export interface EngineOptions {
  /** Default: the cores that the process may use. Results do not depend on it. */
  threads?: number;
  /** The most that the KV cache takes. Default: half the device's memory left after the weights. */
  cacheBytes?: number;
  /** Default 'auto': a GPU if the addon was built with CUDA and finds one, else the CPU. */
  device?: DeviceOption;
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
}

type Known<T> = { [Key in keyof T]: NonNullable<T[Key]> };
/** The engine knows every field that a remote policy may not. */
export type EngineCompletion = Known<Completion>;
export type EngineScore = Known<Score>;

/** The version of the weights that an engine is loaded with. */
const FIRST_VERSION = 0;

function neverStarted({ rawLogprobs, topLogprobs: count }: Generation): NativeSequence {
  const none = (): Float32Array => new Float32Array(0);
  return {
    tokens: new Int32Array(0),
    logprobs: none(),
    samplingLogprobs: none(),
    entropy: none(),
    finish: 'abort',
    ...(rawLogprobs && { rawLogprobs: none() }),
    ...(count > 0 && { topLogprobs: { count, tokens: new Int32Array(0), logprobs: none() } }),
  };
}

/**
 * A model on its own native thread. Concurrent calls share steps and cached prefixes, and never change
 * each other's results. To fork or resume a sequence, call `generate` with its ids.
 */
export class Engine implements Policy {
  readonly model: ModelInfo;
  /** Where the model runs. */
  readonly device: Device;
  readonly #checkpoint: Checkpoint;
  readonly #tokenizer: Tokenizer | null;
  readonly #prompts: Prompts;
  readonly #limits: EngineLimits;
  readonly #dispatcher: Dispatcher;

  private constructor(
    checkpoint: Checkpoint,
    tokenizer: Tokenizer | null,
    limits: EngineLimits,
    dispatcher: Dispatcher,
    device: Device,
  ) {
    const { family, revision, spec } = checkpoint;
    this.model = { family, revision, vocabSize: spec.vocabSize, contextLength: spec.contextLength };
    this.device = device;
    this.#checkpoint = checkpoint;
    this.#tokenizer = tokenizer;
    this.#prompts = new Prompts(() => this.tokenizer, spec.vocabSize);
    this.#limits = limits;
    this.#dispatcher = dispatcher;
  }

  static async load(hubIdOrFolder: string, options: EngineOptions = {}): Promise<Engine> {
    const { threads, cacheBytes, device, revision, onProgress } = check.options('Engine.load', options, [
      'threads',
      'cacheBytes',
      'device',
      'revision',
      'onProgress',
      'limits',
    ]);
    if (cacheBytes !== undefined) check.finite('cacheBytes', cacheBytes, 1, Number.MAX_SAFE_INTEGER);
    const limits = checkLimits(options.limits);
    // A missing addon, device or instruction set should fail before a long download.
    const hardware = { ...chooseCpu(threads), ...chooseDevice(device) };
    cpuInfo();

    const checkpoint = await openCheckpoint(check.string('model', hubIdOrFolder), { revision, onProgress });
    const { spec, weights } = checkpoint;
    const tokenizer = await loadTokenizer(checkpoint.folder, spec.vocabSize);
    const { bytes: tokenBytes, offsets: tokenOffsets } = tokenizer?.tokenBytes() ?? {};
    const native = await loadEngine({
      ...hardware,
      spec,
      weights,
      cacheBytes,
      tokenBytes,
      tokenOffsets,
    }).catch((error: unknown) => Promise.reject(fromNative(error)));
    return new Engine(checkpoint, tokenizer, limits, new Dispatcher(native, limits), hardware.device);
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
      const generation = checkGenerate(request, this.model.vocabSize, this.#checkpoint.eosTokens);
      enforceLimit(this.#limits, 'n', generation.n);
      const { signal } = request;
      const prompt = await this.#prompts.ids(request.prompt);
      const sequences =
        (await this.#dispatcher.submit({ kind: 'generate', prompt, ...generation }, signal)) ??
        Array.from({ length: generation.n }, () => neverStarted(generation));
      return Promise.all(sequences.map((sequence) => this.#completion(prompt, generation, sequence)));
    });
  }

  /** Strings are tokenized apart from the prompt, without special tokens. An aborted call rejects. */
  score(request: ScoreRequest): Promise<EngineScore[]> {
    return this.#dispatcher.call(async () => {
      const { completions: given, temperature } = checkScore(request, this.model.vocabSize);
      enforceLimit(this.#limits, 'sequencesPerRequest', given.length);
      const { signal } = request;
      const [prompt, ...completions] = await Promise.all([
        this.#prompts.ids(request.prompt),
        ...given.map((completion) => this.#completionIds(completion)),
      ]);
      const sequences = await this.#dispatcher.submit(
        { kind: 'score', prompt, completions, temperature },
        signal,
      );
      if (!sequences || sequences.some(({ finish }) => finish === 'abort')) {
        throw new CoppiceError('ABORTED', 'score was aborted');
      }
      return sequences.map(({ tokens, logprobs, entropy }) => ({
        tokens,
        logprobs,
        entropy,
        version: FIRST_VERSION,
      }));
    });
  }

  /** Drops what no running sequence needs. This affects speed alone, as in a cold benchmark. */
  async clearCache(): Promise<void> {
    await this.#dispatcher.call(() => this.#dispatcher.submit({ kind: 'clear-cache' }));
  }

  /** As of the last step. */
  stats(): EngineStats {
    return this.#dispatcher.stats();
  }

  /** @internal A hash of the weights, config and tokenizer. */
  fingerprint(): Promise<string> {
    return this.#checkpoint.fingerprint();
  }

  /** Aborts the calls in flight, then frees the weights and the cache. */
  close(): Promise<void> {
    return this.#dispatcher.close();
  }

  async #completionIds(completion: string | Int32Array): Promise<Int32Array> {
    if (typeof completion !== 'string') return completion;
    return Int32Array.from(await this.tokenizer.encode(completion, { addSpecialTokens: false }));
  }

  async #completion(
    prompt: Int32Array,
    generation: Generation,
    sequence: NativeSequence,
  ): Promise<EngineCompletion> {
    const { temperature, adaptiveTemperature, topK, topP, minP, stop } = generation;
    const { finish, ...arrays } = sequence;
    return {
      promptTokens: prompt,
      ...arrays,
      text: this.#tokenizer ? await textOf(sequence, stop, this.#tokenizer) : '',
      versions: new Int32Array(arrays.tokens.length).fill(FIRST_VERSION),
      finishReason: finish === 'length' || finish === 'abort' ? finish : 'stop',
      sampling: { temperature, topK, topP, minP, ...(adaptiveTemperature && { adaptiveTemperature }) },
    };
  }
}
