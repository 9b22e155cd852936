// The native passes over one batch: those of the other policies that the objective reads, and then the gradient's.
import { nativeFunction } from '../core/addon.js';
import { badOptions } from '../core/errors.js';
import type { EngineParts } from '../engine/engine.js';
import { discardStaged } from '../engine/native.js';
import { type Matrix, matrix } from '../kernels/arrays.js';
import { describeObjective, type LossBatch, lossProgram } from '../kernels/loss/batch.js';
import type { Objective } from '../kernels/loss/objective.js';
import type { LossMetrics } from '../kernels/loss/policy-loss.js';
import type { PackedEpisodes } from './packing.js';
import { addPolicyInputs, type Policies, type Scorer, type Scores } from './policy-inputs.js';

export interface BatchResult {
  /** Those that the loss is over, and their unmasked tokens. */
  episodes: number;
  tokens: number;
  loss: number;
  metrics: LossMetrics;
  /** Rows of the model that were computed. A token that episodes share counts once. */
  forwardTokens: number;
  /** Computed forward again, for lack of `activationBytes`. */
  recomputedTokens: number;
  backwardTokens: number;
}

export const NO_TOKENS = { forwardTokens: 0, recomputedTokens: 0, backwardTokens: 0 };

const learnerPass = nativeFunction<object, Promise<Scores & BatchResult>>('learnerPass');

/** On the weights that the engine has when it begins. `store` is the current policy's, and gets the gradients. */
export async function differentiate(
  packed: PackedEpisodes,
  { checkpoint, dispatcher, versions }: EngineParts,
  policies: Policies,
  { store, activationBytes, signal }: { store: object; activationBytes: number; signal: AbortSignal },
): Promise<BatchResult> {
  const { objective, temperatures, sampled } = packed;
  const hiddenShape = { rows: temperatures.length, cols: checkpoint.spec.hiddenSize };
  const sequences = packed.episodes.map(({ sequence }) => sequence);
  const cancelled = new Int32Array(new SharedArrayBuffer(4));
  const cancel = () => void Atomics.store(cancelled, 0, 1);
  const weights = dispatcher.weights();
  const common = { ...versions.hardware, weights, sequences, temperatures, activationBytes, cancelled };
  const counts = { ...NO_TOKENS };

  const run = async (work: object) => {
    const result = await learnerPass({ ...common, ...work });
    for (const key of Object.keys(counts) as (keyof typeof counts)[]) counts[key] += result[key];
    return result;
  };
  const score: Scorer = async (policy, mask, { wantsHidden = false, wantsMean = false } = {}) => {
    const hiddenOut = wantsHidden ? new Float32Array(hiddenShape.rows * hiddenShape.cols) : undefined;
    const isEarlier = policy && 'modules' in policy;
    const adapter = isEarlier ? await versions.stageAdapter(policy.modules) : policy?.staged;
    const program = lossProgram({ terms: [] }, { offsets: packed.batch.offsets, mask });
    const scoring = run({ adapter, program, hiddenOut, wantsMean });
    if (isEarlier && adapter) discardStaged({ staged: adapter }); // the pass holds it
    return { ...(await scoring), hidden: hiddenOut };
  };

  if (signal.aborted) cancel();
  signal.addEventListener('abort', cancel);
  process.on('exit', cancel); // Node waits for the thread of a pass
  try {
    const { batch, hidden } = await addPolicyInputs(packed, policies, score);
    const teacher = findTeacher(objective, batch, hidden && { data: hidden, ...hiddenShape });
    const given = Object.keys(batch).filter((name) => batch[name] !== undefined);
    const wantsMean = describeObjective(objective, given).reads.includes('meanLogprobs');
    const isFresh = sampled?.version === policies.current.version && !wantsMean && !teacher;
    const known = isFresh && { sampledLogprobs: packed.logprobs, sampledEntropy: sampled.entropy };
    const [adapter, program] = [policies.current.staged, lossProgram(objective, batch)];
    const { loss, metrics } = await run({ adapter, program, store, teacher, wantsMean, ...known });
    return { ...packed.size, loss, metrics, ...counts };
  } finally {
    signal.removeEventListener('abort', cancel);
    process.off('exit', cancel);
    discardStaged({ staged: weights });
  }
}

/** `hidden` stands for the teacher's logits, where the teacher is this model. */
function findTeacher({ teacher }: Objective, batch: LossBatch, hidden?: Matrix): object | undefined {
  if (!teacher) return undefined;
  const logits = (name: string) => {
    if (batch[name] !== undefined) return matrix(`inputs.${name}`, batch[name] as Matrix);
    throw badOptions(`inputs: the objective needs ${name}, a matrix with a row for each token`);
  };
  return {
    rows: hidden ? matrix('hidden', hidden) : logits(teacher.logits),
    isHidden: hidden !== undefined,
    contrast: teacher.contrast && logits(teacher.contrast.logits),
  };
}
