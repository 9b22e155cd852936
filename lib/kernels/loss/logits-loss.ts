import { nativeFunction } from '../../core/addon.js';
import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import type { TokenIds } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import { isArrayOf, type Matrix, matrix, outputArray, overlap } from '../arrays.js';
import { chooseCpu } from '../cpu.js';
import { samplingFields } from '../sampling-options.js';
import { CheckedBatch, type Head, type LossBatch } from './batch.js';
import { compile, lowerTeacher } from './compile.js';
import type { Objective } from './objective.js';
import type { LossOptions } from './policy-loss.js';
import { type Loss, lossOf, type NativeLoss } from './result.js';

interface FusedOptions extends LossOptions {
  /** The one that the tokens were sampled at. It applies to a teacher too. Default 1. */
  temperature?: number;
  /** A factor on the large gradients alone, to keep f16 from underflowing. Default 1. */
  gradScale?: number;
}

export interface LogitsLossOptions extends FusedOptions {
  /** Overwrite the logits with their gradient. If a row is not finite, others may be overwritten already. */
  inPlace?: boolean;
}

export interface HeadLossOptions extends FusedOptions {
  /** An array to add the weight's gradient to, or false for a frozen weight. */
  gradWeight?: Float32Array | false;
  /** The most logits to hold at once. Default 48 MiB. */
  chunkBytes?: number;
}

interface FusedLoss extends Loss {
  /** What the logits gave. 0 where masked. */
  logprobs: Float32Array;
  entropy: Float32Array;
}

/** Logits, or hidden states with the head that gives them. */
interface LogitsSource {
  rows: Required<Matrix>;
  head?: Required<Matrix>;
}

interface Gradient {
  data: Float32Array | Uint16Array;
  /** Newly allocated, so nothing has touched its pages. */
  fresh: boolean;
}

const DEFAULT_CHUNK_BYTES = 48 * 2 ** 20;

const nativeLogitsLoss = nativeFunction<object, NativeLoss & Omit<FusedLoss, 'metrics'>>('logitsLoss');

function headSource(prefix: string, { hidden, weight }: Head): Required<LogitsSource> {
  const source = { rows: matrix(`${prefix}hidden`, hidden), head: matrix(`${prefix}weight`, weight) };
  if (source.head.cols === source.rows.cols && source.head.rows > 0) return source;
  const { rows, cols } = source.head;
  throw invalid(`${prefix}weight`, `the shape [vocabulary, ${source.rows.cols}]`, [rows, cols]);
}

const shapeOf = ({ rows, head }: LogitsSource): number[] => [rows.rows, head ? head.rows : rows.cols];

function sourceIn(batch: CheckedBatch, name: string, policy: LogitsSource): LogitsSource {
  const given = batch.field(name) as Matrix | Head;
  const source = Object.hasOwn(Object(given), 'hidden')
    ? headSource(`${name}.`, given as Head)
    : { rows: matrix(name, given as Matrix) };
  if (`${shapeOf(source)}` === `${shapeOf(policy)}`) return source;
  throw invalid(name, `the policy's shape, [${shapeOf(policy).join(', ')}]`, shapeOf(source));
}

function teacherArguments(objective: Objective, batch: CheckedBatch, policy: LogitsSource): object {
  const { teacher, contrast, ...divergence } = lowerTeacher(objective.teacher);
  const source = (name: string | undefined) => (name === undefined ? name : sourceIn(batch, name, policy));
  return { ...divergence, teacher: source(teacher), contrast: source(contrast) };
}

/** Native code checks the ids that are not masked against the vocabulary. */
function copyTokens(tokens: TokenIds, { rows, mask }: CheckedBatch): Int32Array {
  if (!check.isList(tokens) || tokens.length !== rows)
    throw invalid('tokens', `an id for each of ${rows} rows`, tokens);
  if (isArrayOf(tokens, Int32Array)) return new Int32Array(tokens);
  return Int32Array.from(tokens, (id, i) =>
    mask?.[i] === 0 ? 0 : check.integer(`tokens[${i}]`, id, -check.INT32_MAX, check.INT32_MAX),
  );
}

function fusedLoss(
  policy: LogitsSource,
  tokens: TokenIds,
  batch: LossBatch,
  objective: Objective,
  options: FusedOptions & { chunkBytes?: number },
  gradients: { rowGradient: Gradient; headGradient?: Gradient },
): FusedLoss {
  const checked = new CheckedBatch(batch);
  if (checked.rows !== policy.rows.rows) {
    const name = policy.head ? 'hidden' : 'logits';
    throw invalid(`${name}.rows`, `one for each of the ${checked.rows} tokens in offsets`, policy.rows.rows);
  }
  const compiled = compile(objective, checked, 'logits');
  const teacher = teacherArguments(objective, checked, policy);
  checked.refuseUnknown();
  const result = nativeLogitsLoss({
    ...chooseCpu(options.threads),
    ...teacher,
    ...gradients,
    policy,
    program: compiled.native,
    tokens: copyTokens(tokens, checked),
    temperature: s.parse('temperature', samplingFields.temperature, options.temperature),
    gradScale: check.finite('gradScale', options.gradScale ?? 1),
    chunkBytes: check.integer('chunkBytes', options.chunkBytes ?? DEFAULT_CHUNK_BYTES, 1),
    wantsMean: compiled.program.reads('meanLogprobs'),
  });
  return { ...lossOf(result, compiled), logprobs: result.logprobs, entropy: result.entropy };
}

/**
 * `policyLoss` with logprobs and entropy taken from the logits, and the gradient carried back to them.
 * `gradLogits` has the shape and dtype of `logits.data`.
 */
export function logitsLoss<Data extends Matrix['data']>(
  logits: Matrix & { data: Data },
  tokens: TokenIds,
  batch: LossBatch,
  objective: Objective,
  options: LogitsLossOptions = {},
): FusedLoss & { gradLogits: Data } {
  const { inPlace = false } = check.options('options', options, [
    'temperature',
    'inPlace',
    'gradScale',
    'threads',
  ]);
  const rows = matrix('logits', logits);
  const fresh = !check.boolean('inPlace', inPlace);
  const type = rows.dtype === 'f32' ? Float32Array : Uint16Array;
  const data = fresh ? new type(rows.data.length) : rows.data;
  const loss = fusedLoss({ rows }, tokens, batch, objective, options, { rowGradient: { data, fresh } });
  return { ...loss, gradLogits: data as Data };
}

/**
 * `logitsLoss` for logits = hidden * weight^T, which exist only a chunk of rows at a time.
 * `weight` is [vocabulary, width]. The gradients are float32.
 */
export function headLoss(
  hidden: Matrix,
  weight: Matrix,
  tokens: TokenIds,
  batch: LossBatch,
  objective: Objective,
  options: HeadLossOptions = {},
): FusedLoss & { gradHidden: Float32Array; gradWeight: Float32Array | null } {
  const { gradWeight: given } = check.options('options', options, [
    'temperature',
    'gradWeight',
    'gradScale',
    'chunkBytes',
    'threads',
  ]);
  const policy = headSource('', { hidden, weight });
  const gradHidden = new Float32Array(policy.rows.data.length);
  const gradWeight =
    given === false ? null : outputArray('gradWeight', given, Float32Array, policy.head.data.length);
  for (const { data } of [policy.rows, policy.head]) {
    if (gradWeight && overlap(gradWeight, data))
      throw invalid('gradWeight', 'memory apart from hidden and weight', given);
  }
  const loss = fusedLoss(policy, tokens, batch, objective, options, {
    rowGradient: { data: gradHidden, fresh: true },
    headGradient: gradWeight ? { data: gradWeight, fresh: !given } : undefined,
  });
  return { ...loss, gradHidden, gradWeight };
}
