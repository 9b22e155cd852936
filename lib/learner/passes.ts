// The native passes over a batch, and the scores of other policies that an objective needs first.
import { fromNative, nativeFunction } from '../core/addon.js';
import { CoppiceError } from '../core/errors.js';
import type { EngineParts } from '../engine/engine.js';
import { discardStaged, type Staged } from '../engine/native.js';
import type { LoadedAdapter } from '../engine/versions.js';
import { type Matrix, matrix } from '../kernels/arrays.js';
import { CheckedBatch, type LossBatch } from '../kernels/loss/batch.js';
import { compile, lowerTeacher } from '../kernels/loss/compile.js';
import type { Objective } from '../kernels/loss/objective.js';
import { type LossMetrics, lossOf, type NativeLoss } from '../kernels/loss/result.js';
import type { LoraModule } from '../model/adapter.js';
import { oldLogprobsOf, oldScoresOf, type Scorer, type Scores } from './old-policies.js';
import type { GradientOptions } from './options.js';
import type { PackedEpisodes } from './packing.js';
import type { Parameters } from './parameters.js';

/** Rows of the model that were computed. A token that episodes share counts once. */
export interface TokenCounts {
  forwardTokens: number;
  /** Computed forward again, for lack of `activationBytes`. */
  recomputedTokens: number;
  backwardTokens: number;
}

type Pass = Scores & TokenCounts & NativeLoss;

export interface Differentiated extends TokenCounts {
  loss: number;
  metrics: LossMetrics;
  /** Laid out like the parameters. */
  gradients: Float32Array;
}

export interface Policies {
  parameters: Parameters;
  current: LoadedAdapter;
  /** Undefined for the model without an adapter. */
  reference: LoadedAdapter | undefined;
  /** Adapters that sampled before they were replaced, the latest first. */
  earlier: readonly Earlier[];
  oldPolicy: GradientOptions['oldPolicy'];
}

export interface Earlier {
  modules: readonly LoraModule[];
  version: number;
}

const learnerPass = nativeFunction<object, Promise<Pass>>('learnerPass');

/** @internal One batch, on the weights that the engine has when it is made. Call `release` after. */
export class Passes {
  readonly #weights: Staged;
  readonly #cancelled = new Int32Array(new SharedArrayBuffer(4));
  readonly #counts: TokenCounts = { forwardTokens: 0, recomputedTokens: 0, backwardTokens: 0 };

  constructor(
    private readonly engine: EngineParts,
    private readonly packed: PackedEpisodes,
    private readonly activationBytes: number,
  ) {
    this.#weights = engine.dispatcher.weights();
  }

  readonly cancel = (): void => void Atomics.store(this.#cancelled, 0, 1);

  release(): void {
    discardStaged({ staged: this.#weights });
  }

  async differentiate(objective: Objective, policies: Policies): Promise<Differentiated> {
    const { sampled, logprobs } = this.packed;
    const { batch, hidden } = await this.#withOtherPolicies(objective, policies);
    const checked = new CheckedBatch(batch);
    const compiled = compile(objective, checked, 'logits');
    const teacher = teacherOf(objective, checked, hidden);
    checked.refuseUnknown();

    const wantsMean = compiled.program.reads('meanLogprobs');
    const isFresh = sampled?.version === policies.current.version && !wantsMean && !teacher;
    const gradients = new Float32Array(policies.parameters.values.length);
    const result = await this.#pass({
      adapter: policies.current.staged,
      program: compiled.native,
      layers: policies.parameters.layers,
      ...{ gradients, teacher, wantsMean },
      ...(isFresh && { expectedLogprobs: logprobs, expectedEntropy: sampled.entropy }),
    });
    const { loss, metrics } = lossOf(result, compiled);
    return { loss, metrics, gradients, ...this.#counts };
  }

  /** `hidden` stands for the teacher's logits, where the teacher is this model. */
  async #withOtherPolicies(
    objective: Objective,
    policies: Policies,
  ): Promise<{ batch: LossBatch; hidden?: Matrix }> {
    const { packed } = this;
    const { episodes, needs } = packed;
    const batch = { ...packed.batch };
    const lacks = (name: string) => (needs.reads(name) || objective.teacher?.logits === name) && !batch[name];
    let hidden: Float32Array | undefined;

    let reference: Scores | undefined;
    if (lacks('refLogprobs') || lacks('refLogits')) {
      reference = await this.#scorer(policies.reference, { wantsHidden: lacks('refLogits') })(batch.mask);
      hidden = reference.hidden;
      batch.refLogprobs ??= reference.logprobs;
    }

    const isReference = policies.oldPolicy === 'reference';
    const standIn = isReference ? policies.reference : policies.current;
    const hasSampling = !batch.samplingLogprobs && episodes.some(({ samplingLogprobs }) => samplingLogprobs);
    const readsOld = needs.reads('oldLogprobs') || (hasSampling && needs.reads('samplingLogprobs'));
    if (readsOld || episodes.every(({ logprobs }) => logprobs)) {
      const known = isReference && reference;
      batch.oldLogprobs ??= await oldLogprobsOf(packed, known ? async () => known : this.#scorer(standIn));
    }
    if (hasSampling) {
      // An episode without them counts as drawn from the old policy itself.
      const sampling = Float32Array.from(batch.oldLogprobs ?? packed.logprobs);
      for (const [i, { samplingLogprobs }] of episodes.entries())
        sampling.set(samplingLogprobs ?? [], batch.offsets[i]);
      batch.samplingLogprobs = sampling;
    }

    if (lacks('oldMeanLogprobs') || lacks('oldLogits')) {
      const scorer = (policy: LoadedAdapter | Earlier | undefined) =>
        this.#scorer(policy, { wantsHidden: lacks('oldLogits'), wantsMean: true });
      const versions = new Set(episodes.flatMap(({ versions }) => [...new Set(versions)]));
      const isLikely = (policy?: { version: number }) => Number(versions.has(policy?.version ?? 0));
      const candidates = [...new Set([policies.current, ...policies.earlier, policies.reference, undefined])]
        .map((policy) => ({ policy }))
        .sort((a, b) => isLikely(b.policy) - isLikely(a.policy));
      const old = await oldScoresOf(packed, {
        candidates: candidates.map(({ policy }) => scorer(policy)),
        standIn: scorer(standIn),
        takesAny: policies.oldPolicy !== undefined,
      });
      hidden ??= old.hidden;
      batch.oldMeanLogprobs ??= old.meanLogprobs;
    }
    const cols = this.engine.checkpoint.spec.hiddenSize;
    return { batch, hidden: hidden && { data: hidden, rows: batch.mask.length, cols } };
  }

  #scorer(
    policy: LoadedAdapter | Earlier | undefined,
    { wantsHidden = false, wantsMean = false } = {},
  ): Scorer {
    return async (mask) => {
      const { checkpoint, versions } = this.engine;
      const hidden = wantsHidden ? new Float32Array(mask.length * checkpoint.spec.hiddenSize) : undefined;
      const isEarlier = policy && 'modules' in policy;
      const staged = isEarlier ? await versions.stageAdapter(policy.modules) : policy?.staged;
      const program = { offsets: this.packed.batch.offsets, mask };
      const scoring = this.#pass({ adapter: staged, program, hiddenOut: hidden, wantsMean });
      if (isEarlier && staged) discardStaged({ staged }); // the pass holds it
      return { ...(await scoring), hidden };
    };
  }

  async #pass(work: object): Promise<Pass> {
    const result = await learnerPass({
      ...this.engine.versions.hardware,
      activationBytes: this.activationBytes,
      weights: this.#weights,
      sequences: this.packed.episodes.map(({ sequence }) => sequence),
      temperatures: this.packed.temperatures,
      cancelled: this.#cancelled,
      ...work,
    }).catch((error) => Promise.reject(fromNative(error)));
    for (const key of Object.keys(this.#counts) as (keyof TokenCounts)[]) this.#counts[key] += result[key];
    return result;
  }
}

function teacherOf(
  objective: Objective,
  batch: CheckedBatch,
  hidden: Matrix | undefined,
): object | undefined {
  const { teacher, contrast, ...divergence } = lowerTeacher(objective.teacher);
  if (teacher === undefined) return undefined;
  const logits = (name: string) => {
    if (batch.has(name)) return matrix(`inputs.${name}`, batch.field(name) as Matrix);
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `inputs: the objective needs ${name}, a matrix with a row for each token`,
    );
  };
  return {
    ...divergence,
    rows: hidden ? matrix('hidden', hidden) : logits(teacher),
    isHidden: hidden !== undefined,
    contrast: contrast && logits(contrast),
  };
}
