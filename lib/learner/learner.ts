import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import type { GenerateRequest, Policy, ScoreRequest } from '../core/policy.js';
import * as s from '../core/schema.js';
import { Engine, type EngineCompletion, type EngineScore } from '../engine/engine.js';
import { checkSignal } from '../engine/requests.js';
import type { Objective } from '../kernels/loss/objective.js';
import type { LossMetrics } from '../kernels/loss/result.js';
import { temperatureSchema } from '../kernels/sampling-options.js';
import { readAdapter, readAdapterConfig } from '../model/adapter.js';
import type { FloatTensor } from '../model/safetensors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { checkEpisodes, type Trainable } from './experience.js';
import { Optimizer } from './optimizer.js';
import {
  ADAPTER_OPTIONS,
  checkLearnerOptions,
  ENGINE_OPTIONS,
  GRADIENT_OPTIONS,
  type GradientOptions,
  type LearnerOptions,
  optimizerSettings,
  type StepOptions,
} from './options.js';
import { packEpisodes } from './packing.js';
import { Parameters } from './parameters.js';
import { type Differentiated, type Earlier, Passes, type TokenCounts } from './passes.js';
import { SampledTemperatures } from './sampled-temperatures.js';
import { restoreTraining, saveLearner } from './storage.js';

interface BatchResult extends TokenCounts {
  loss: number;
  metrics: LossMetrics;
  /** Those that the loss is over, and their unmasked tokens. */
  episodes: number;
  tokens: number;
}

export interface StepResult extends BatchResult {
  /** Before clipping. */
  gradientNorm: number;
  learningRate: number;
  /** Why the adapter was left as it was, or null. What was not computed is then NaN. */
  skipped: string | null;
}

const MIN_DEFAULT_ACTIVATION_BYTES = 2 ** 29;
/** For objectives that read the old policy's whole distribution. */
const MAX_EARLIER_ADAPTERS = 3;
const NO_TOKENS = { forwardTokens: 0, recomputedTokens: 0, backwardTokens: 0 };

/**
 * Trains a LoRA adapter on the CPU, on the weights and kernels of an engine. It is also the policy with that adapter,
 * so what it samples has a ratio of exactly 1 until the next step. Steps and saves take turns.
 */
export class Learner implements Policy {
  readonly #name: string;
  readonly #parameters: Parameters;
  readonly #optimizer: Optimizer;
  readonly #activationBytes: number;
  readonly #closing = new AbortController();
  readonly #samples = new SampledTemperatures();
  #turn: Promise<unknown> = Promise.resolve();
  /** The adapter that training started from. Undefined for a new one, which changed nothing. */
  #start: Float32Array | undefined;
  /** Whether `generate` has used the adapter as it is. */
  #hasSampled = false;
  #earlier: Earlier[] = [];

  private constructor(
    /** The model without any adapter. */
    readonly engine: Engine,
    private readonly ownsEngine: boolean,
    parameters: Parameters,
    options: LearnerOptions,
  ) {
    this.#name = options.name ?? 'learner';
    this.#parameters = parameters;
    this.#optimizer = new Optimizer(
      parameters.values,
      optimizerSettings(options),
      engine.parts.versions.hardware,
    );
    this.#activationBytes =
      options.activationBytes ?? Math.max(engine.stats().weightBytes, MIN_DEFAULT_ACTIVATION_BYTES);
  }

  /** From a hub id or a folder, or on an engine of yours, which stays yours to close. */
  static async load(model: string | Engine, options: LearnerOptions = {}): Promise<Learner> {
    checkLearnerOptions(options);
    optimizerSettings(options);
    const refuseBeside = (names: readonly (keyof LearnerOptions)[], owner: string) => {
      const stray = names.find((name) => options[name] !== undefined);
      if (stray) throw invalid(stray, `none, since ${owner} has its own`, options[stray]);
    };
    if (options.adapter !== undefined)
      refuseBeside(
        ADAPTER_OPTIONS.filter((name) => name !== 'seed'),
        'the adapter',
      );
    if (model instanceof Engine) {
      refuseBeside(ENGINE_OPTIONS, 'the engine');
      if (model.device !== 'cpu' || model.precision !== 'exact')
        throw new CoppiceError(
          'UNAVAILABLE',
          "a learner needs an engine with device: 'cpu' and precision: 'exact'",
        );
      return Learner.#open(model, false, options);
    }
    const { threads, cacheBytes, revision, onProgress, limits } = options;
    const engine = await Engine.load(model, {
      device: 'cpu',
      threads,
      cacheBytes,
      revision,
      onProgress,
      limits,
    });
    return Learner.#open(engine, true, options).catch((error) =>
      engine.close().then(() => Promise.reject(error)),
    );
  }

  static async #open(engine: Engine, ownsEngine: boolean, options: LearnerOptions): Promise<Learner> {
    const { adapter, resume = true } = options;
    const { checkpoint } = engine.parts;
    const parameters =
      adapter === undefined
        ? Parameters.create(checkpoint.config, checkpoint, options)
        : new Parameters(
            await readAdapter(adapter, checkpoint.config),
            (await readAdapterConfig(adapter)).values,
          );
    const learner = new Learner(engine, ownsEngine, parameters, options);
    if (adapter !== undefined) {
      const resumed = resume && (await restoreTraining(adapter, parameters, learner.#optimizer.state));
      learner.#start = resumed ? resumed.reference : parameters.values.slice();
    }
    await engine.parts.dispatcher.call(async () => {
      await learner.#publish(learner.#name, parameters.values, true);
      if (!learner.#start) return;
      await learner.#publish(learner.#referenceName, learner.#start, true).catch((error) => {
        engine.unloadAdapter(learner.#name);
        throw error;
      });
    });
    return learner;
  }

  get tokenizer(): Tokenizer | undefined {
    return this.engine.hasTokenizer ? this.engine.tokenizer : undefined;
  }

  /** The policy that training started from. */
  get reference(): Pick<Engine, 'generate' | 'score'> {
    return this.#start ? this.engine.withAdapter(this.#referenceName) : this.engine;
  }

  /** Updates so far, those before a resume included. */
  get steps(): number {
    return this.#optimizer.state.steps;
  }

  async generate(request: GenerateRequest): Promise<EngineCompletion[]> {
    this.#hasSampled = true;
    const completions = await this.engine.generate(this.#withAdapter(request));
    for (const completion of completions) this.#samples.add(completion);
    return completions;
  }

  async score(request: ScoreRequest): Promise<EngineScore[]> {
    return this.engine.score(this.#withAdapter(request));
  }

  /** One update on all the episodes. A loss or gradient that is not finite skips it. */
  async step(
    episodes: readonly Trainable[],
    objective: Objective,
    options: StepOptions = {},
  ): Promise<StepResult> {
    const { learningRate: rate } = check.options('step', options, [...GRADIENT_OPTIONS, 'learningRate']);
    if (rate !== undefined) check.finite('learningRate', rate, 0);
    const { sizes, skipped, differentiate, keepAdapter } = this.#prepare(episodes, objective, options);
    return this.#inTurn(async () => {
      const learningRate = this.#optimizer.rate(rate);
      const unfinished = { ...sizes, ...NO_TOKENS, loss: NaN, metrics: {}, gradientNorm: NaN, learningRate };
      if (skipped !== null) return { ...unfinished, skipped };
      try {
        const { gradients, ...result } = await differentiate();
        keepAdapter();
        const gradientNorm = this.#optimizer.update(gradients, learningRate);
        if (Number.isFinite(gradientNorm)) {
          await this.#publish(this.#name, this.#parameters.values, false);
          this.#hasSampled = false;
        }
        const problem = Number.isFinite(gradientNorm) ? null : 'the gradient is not finite';
        return { ...sizes, ...result, gradientNorm, learningRate, skipped: problem };
      } catch (error) {
        if (error instanceof CoppiceError && error.code === 'NON_FINITE')
          return { ...unfinished, skipped: error.message };
        throw error;
      }
    });
  }

  /** What `step` would descend, by the tensors' names in PEFT. It changes nothing. */
  async gradients(
    episodes: readonly Trainable[],
    objective: Objective,
    options: GradientOptions = {},
  ): Promise<BatchResult & { gradients: Record<string, FloatTensor> }> {
    const { sizes, differentiate } = this.#prepare(
      episodes,
      objective,
      check.options('gradients', options, GRADIENT_OPTIONS),
    );
    const { gradients, ...result } = await this.#inTurn(differentiate);
    return { ...sizes, ...result, gradients: Object.fromEntries(this.#parameters.tensorsIn(gradients)) };
  }

  /** Writes a PEFT adapter, and unless `optimizer` is false what it takes to go on exactly. */
  async save(folder: string, options: { optimizer?: boolean } = {}): Promise<void> {
    const { optimizer = true } = check.options('save', options, ['optimizer']);
    const state = check.boolean('optimizer', optimizer) ? this.#optimizer.state : null;
    check.string('folder', folder);
    return this.#inTurn(() => saveLearner(folder, this.#parameters, state, this.#start));
  }

  /** Abandons a step that is under way. */
  async close(): Promise<void> {
    const wasOpen = !this.#closing.signal.aborted;
    this.#closing.abort();
    await this.#turn;
    if (this.ownsEngine) await this.engine.close();
    else if (wasOpen) {
      const own = this.#start ? [this.#name, this.#referenceName] : [this.#name];
      for (const name of own) if (this.engine.adapters.includes(name)) this.engine.unloadAdapter(name);
    }
  }

  /** Checks and copies the batch at once. It is computed when its turn comes. */
  #prepare(episodes: readonly Trainable[], objective: Objective, options: GradientOptions) {
    const { temperature, oldPolicy, inputs = {}, signal } = options;
    checkSignal(signal);
    if (temperature !== undefined) s.parse('temperature', temperatureSchema, temperature);
    if (oldPolicy !== undefined) check.oneOf('oldPolicy', oldPolicy, ['current', 'reference']);
    check.options('inputs', inputs, Object.keys(inputs ?? {}));
    const { parts } = this.engine;
    const checked = checkEpisodes(episodes, parts.checkpoint.spec);
    const packed = packEpisodes(checked, objective, { ...options, inputs }, this.#samples);

    const differentiate = async (): Promise<Differentiated> => {
      const signals = [this.#closing.signal, parts.dispatcher.closing, signal ?? []].flat();
      const passes = new Passes(parts, packed, this.#activationBytes);
      for (const each of signals) each.addEventListener('abort', passes.cancel);
      process.on('exit', passes.cancel); // Node waits for the thread of a pass
      try {
        if (signals.some(({ aborted }) => aborted)) passes.cancel();
        return await passes.differentiate(objective, {
          parameters: this.#parameters,
          current: parts.versions.adapter(this.#name),
          reference: this.#start && parts.versions.adapter(this.#referenceName),
          earlier: this.#earlier,
          oldPolicy,
        });
      } finally {
        for (const each of signals) each.removeEventListener('abort', passes.cancel);
        process.off('exit', passes.cancel);
        passes.release();
      }
    };
    /** Before an update, since episodes that the adapter wrote may come again. Those of this batch stay longest. */
    const keepAdapter = () => {
      const isInUse = ({ version }: { version: number }) =>
        packed.episodes.some(({ versions }) => versions?.includes(version));
      const { version } = parts.versions.adapter(this.#name);
      if (this.#hasSampled || isInUse({ version }))
        this.#earlier.unshift({
          version,
          modules: this.#parameters.modulesIn(this.#parameters.values.slice()),
        });
      this.#earlier.sort((a, b) => Number(isInUse(b)) - Number(isInUse(a)));
      this.#earlier.splice(MAX_EARLIER_ADAPTERS);
    };
    const tokens = packed.batch.mask.reduce((sum, bit) => sum + bit, 0);
    const sizes = { episodes: packed.episodes.length, tokens };
    return { sizes, skipped: packed.skipped, differentiate, keepAdapter };
  }

  get #referenceName(): string {
    return `${this.#name}:reference`;
  }

  /** What the cache holds of the last version can never be read again. */
  async #publish(name: string, values: Float32Array, isNew: boolean): Promise<void> {
    const { versions, dispatcher } = this.engine.parts;
    await versions.setAdapter(name, async () => {
      if (isNew && versions.adapterNames.includes(name))
        throw invalid('name', 'one that no adapter of the engine has', name);
      return this.#parameters.modulesIn(values);
    });
    if (!isNew) await dispatcher.submit({ kind: 'clear-cache' });
  }

  #withAdapter<Request extends { adapter?: string }>(request: Request): Request {
    this.#requireOpen();
    if (request?.adapter !== undefined)
      throw invalid('adapter', 'none, since a learner uses its own', request.adapter);
    return { ...request, adapter: this.#name };
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    this.#requireOpen();
    const earlier = this.#turn;
    const result = this.engine.parts.dispatcher.call(() => earlier.then(work));
    this.#turn = result.catch(() => earlier);
    return result;
  }

  #requireOpen(): void {
    if (this.#closing.signal.aborted) throw new CoppiceError('CLOSED', 'the learner is closed');
  }
}
