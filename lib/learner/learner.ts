import { CoppiceError, invalid } from '../core/errors.js';
import type { GenerateRequest, Policy, ScoreRequest } from '../core/policy.js';
import * as s from '../core/schema.js';
import { Engine, type EngineCompletion, type EngineScore, engineParts } from '../engine/engine.js';
import type { KvDtype, Precision } from '../engine/numerics.js';
import type { Objective } from '../kernels/loss/objective.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { checkEpisodes, type Trainable } from './experience.js';
import {
  ENGINE_OPTIONS,
  type GradientOptions,
  type GradientSettings,
  gradientSchema,
  type LearnerOptions,
  type LearnerSettings,
  learnerSchema,
  type StepOptions,
  saveSchema,
  stepSchema,
} from './options.js';
import { type PackedEpisodes, packEpisodes } from './packing.js';
import { Parameters, type Tensors } from './parameters.js';
import { type BatchResult, differentiate, NO_TOKENS } from './passes.js';
import type { EarlierAdapter } from './policy-inputs.js';
import { SampledTemperatures } from './sampled-temperatures.js';
import { restoreTraining, saveLearner } from './storage.js';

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

/**
 * Trains a LoRA adapter on the CPU, on the weights and kernels of an engine. It is also the policy with that adapter,
 * so what it samples has a ratio of exactly 1 until the next step. Steps and saves take turns.
 */
export class Learner implements Policy {
  /** The model without any adapter. */
  readonly engine: Engine;
  readonly #ownsEngine: boolean;
  readonly #settings: LearnerSettings;
  readonly #parameters: Parameters;
  readonly #activationBytes: number;
  readonly #closing = new AbortController();
  readonly #samples = new SampledTemperatures();
  #turn: Promise<unknown> = Promise.resolve();
  /** The adapter that training started from. Undefined for a new one, which changed nothing. */
  #reference: Tensors | undefined;
  /** Whether `generate` has used the adapter as it is. */
  #hasSampled = false;
  #earlier: EarlierAdapter[] = [];

  private constructor(engine: Engine, isOwn: boolean, settings: LearnerSettings, parameters: Parameters) {
    this.engine = engine;
    this.#ownsEngine = isOwn;
    this.#settings = settings;
    this.#parameters = parameters;
    this.#activationBytes =
      settings.activationBytes ?? Math.max(engine.stats().weightBytes, MIN_DEFAULT_ACTIVATION_BYTES);
  }

  /** From a hub id or a folder, or on an engine of yours, which stays yours to close. */
  static async load(model: string | Engine, options: LearnerOptions = {}): Promise<Learner> {
    const settings = s.parse('Learner.load', learnerSchema, options);
    const refuseGiven = (names: readonly (keyof LearnerOptions)[], owner: string) => {
      const given = names.find((name) => options[name] !== undefined);
      if (given) throw invalid(given, `none, since ${owner} has its own`, options[given]);
    };
    if (settings.adapter !== undefined) refuseGiven(['rank', 'alpha', 'targetModules'], 'the adapter');
    if (model instanceof Engine) {
      refuseGiven(ENGINE_OPTIONS, 'the engine');
      if (model.device === 'cpu') return Learner.#open(model, false, settings);
      throw new CoppiceError('UNAVAILABLE', "a learner needs an engine with device: 'cpu'");
    }
    const engineOptions = Object.fromEntries(ENGINE_OPTIONS.map((name) => [name, options[name]]));
    const engine = await Engine.load(model, { ...engineOptions, device: 'cpu' });
    return Learner.#open(engine, true, settings).catch((error) =>
      engine.close().then(() => Promise.reject(error)),
    );
  }

  static async #open(engine: Engine, isOwn: boolean, settings: LearnerSettings): Promise<Learner> {
    const { adapter, resume, name } = settings;
    const { checkpoint, versions, dispatcher } = engineParts(engine);
    const parameters = await Parameters.create(checkpoint, settings, versions.hardware);
    const learner = new Learner(engine, isOwn, settings, parameters);
    if (adapter !== undefined) {
      const resumed = resume && (await restoreTraining(adapter, parameters, engine));
      learner.#reference = resumed ? resumed.reference : parameters.read('values');
    }
    const addToEngine = (newName: string, values?: Tensors) =>
      versions.setAdapter(newName, async () => {
        if (!versions.adapterNames.includes(newName)) return parameters.toModules(values);
        throw invalid('name', 'one that no adapter of the engine has', newName);
      });
    await dispatcher.call(async () => {
      await addToEngine(name);
      if (!learner.#reference) return;
      await addToEngine(learner.#referenceName, learner.#reference).catch((error) => {
        engine.unloadAdapter(name);
        throw error;
      });
    });
    return learner;
  }

  /** Both are the engine's. Gradients are float32, and pass straight through the roundings. */
  get precision(): Precision {
    return this.engine.precision;
  }

  get kvDtype(): KvDtype {
    return this.engine.kvDtype;
  }

  get maxSequences(): number {
    return this.engine.maxSequences;
  }

  get tokenizer(): Tokenizer | undefined {
    return this.engine.hasTokenizer ? this.engine.tokenizer : undefined;
  }

  /** The policy that training started from. */
  get reference(): Pick<Engine, 'generate' | 'score'> {
    return this.#reference ? this.engine.withAdapter(this.#referenceName) : this.engine;
  }

  /** Updates so far, those before a resume included. */
  get steps(): number {
    return this.#parameters.steps;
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
    const settings = s.parse('step', stepSchema, options);
    const packed = this.#pack(episodes, objective, settings);
    return this.#inTurn(async () => {
      const warmup = Math.min(1, (this.steps + 1) / Math.max(this.#settings.warmupSteps, 1));
      const learningRate = (settings.learningRate ?? this.#settings.learningRate) * warmup;
      const unknown = { ...NO_TOKENS, loss: NaN, metrics: {}, gradientNorm: NaN };
      const unfinished = { ...packed.size, ...unknown, learningRate };
      if (packed.skipped !== null) return { ...unfinished, skipped: packed.skipped };
      try {
        const result = await this.#differentiate(packed);
        this.#rememberAdapter(packed);
        const gradientNorm = this.#parameters.update(this.#settings, learningRate);
        const skipped = Number.isFinite(gradientNorm) ? null : 'the gradient is not finite';
        if (skipped === null) await this.#publish();
        return { ...result, gradientNorm, learningRate, skipped };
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
  ): Promise<BatchResult & { gradients: Tensors }> {
    const settings = s.parse('gradients', gradientSchema, options);
    const packed = this.#pack(episodes, objective, settings);
    return this.#inTurn(async () => ({
      ...(await this.#differentiate(packed)),
      gradients: Object.fromEntries(this.#parameters.byModule(this.#parameters.read('gradients'))),
    }));
  }

  /** Writes a PEFT adapter, and unless `optimizer` is false what it takes to go on exactly. */
  async save(folder: string, options: { optimizer?: boolean } = {}): Promise<void> {
    const { optimizer } = s.parse('save', saveSchema, options);
    s.parse('folder', s.string, folder);
    return this.#inTurn(() => saveLearner(folder, this.#parameters, this.engine, optimizer, this.#reference));
  }

  /** Abandons a step that is under way. */
  async close(): Promise<void> {
    const wasOpen = !this.#closing.signal.aborted;
    this.#closing.abort();
    await this.#turn;
    this.#parameters.close();
    if (this.#ownsEngine) return this.engine.close();
    const own = this.#reference ? [this.#settings.name, this.#referenceName] : [this.#settings.name];
    for (const name of own)
      if (wasOpen && this.engine.adapters.includes(name)) this.engine.unloadAdapter(name);
  }

  get #referenceName(): string {
    return `${this.#settings.name}:reference`;
  }

  /** Checks and copies the batch at once, since it is computed only when its turn comes. */
  #pack(episodes: readonly Trainable[], objective: Objective, settings: GradientSettings): PackedEpisodes {
    const checked = checkEpisodes(episodes, engineParts(this.engine).checkpoint.spec);
    return packEpisodes(checked, objective, settings, this.#samples);
  }

  #differentiate(packed: PackedEpisodes): Promise<BatchResult> {
    const engine = engineParts(this.engine);
    const policies = {
      current: engine.versions.adapter(this.#settings.name),
      reference: this.#reference && engine.versions.adapter(this.#referenceName),
      earlier: this.#earlier,
    };
    const signals = [this.#closing.signal, engine.dispatcher.closing, packed.options.signal ?? []].flat();
    return differentiate(packed, engine, policies, {
      store: this.#parameters.store,
      activationBytes: this.#activationBytes,
      signal: AbortSignal.any(signals),
    });
  }

  /** Before an update, since episodes that the adapter wrote may come again. Those of this batch stay longest. */
  #rememberAdapter({ episodes }: PackedEpisodes): void {
    const isInUse = ({ version }: { version: number }) =>
      episodes.some(({ versions }) => versions?.includes(version));
    const { version } = engineParts(this.engine).versions.adapter(this.#settings.name);
    if (this.#hasSampled || isInUse({ version }))
      this.#earlier.unshift({ version, modules: this.#parameters.toModules() });
    this.#earlier.sort((a, b) => Number(isInUse(b)) - Number(isInUse(a)));
    this.#earlier.splice(MAX_EARLIER_ADAPTERS);
  }

  /** Gives the engine the new adapter. What its cache holds of the last one can never be read again. */
  async #publish(): Promise<void> {
    const { versions, dispatcher } = engineParts(this.engine);
    await versions.setAdapter(this.#settings.name, async () => this.#parameters.toModules());
    await dispatcher.submit({ kind: 'clear-cache' });
    this.#hasSampled = false;
  }

  #withAdapter<Request extends { adapter?: string }>(request: Request): Request {
    this.#requireOpen();
    if (request?.adapter !== undefined)
      throw invalid('adapter', 'none, since a learner uses its own', request.adapter);
    return { ...request, adapter: this.#settings.name };
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    this.#requireOpen();
    const earlier = this.#turn;
    const result = engineParts(this.engine).dispatcher.call(() => earlier.then(work));
    this.#turn = result.catch(() => earlier);
    return result;
  }

  #requireOpen(): void {
    if (this.#closing.signal.aborted) throw new CoppiceError('CLOSED', 'the learner is closed');
  }
}
