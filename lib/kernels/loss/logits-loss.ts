// Losses that start from logits or hidden states, and carry the gradient back to them.
import { nativeFunction } from '../../core/addon.js';
import { isList } from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import type { TokenIds } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import { isArrayOf, type Matrix, matrix, outputArray, overlap } from '../arrays.js';
import { chooseCpu, threadsSchema } from '../device.js';
import { samplingFields } from '../sampling-options.js';
import { type Head, type LossBatch, type LossProgram, lossProgram } from './batch.js';
import type { Objective } from './objective.js';
import type { Loss } from './policy-loss.js';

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

const nativeLogitsLoss = nativeFunction<object, FusedLoss>('logitsLoss');

const fusedFields = {
  /** The one that the tokens were sampled at. It applies to a teacher too. Default 1. */
  temperature: samplingFields.temperature,
  /** A factor on the large gradients alone, to keep f16 from underflowing. Default 1. */
  gradScale: s.nullish(s.number(), 1),
  threads: s.optional(threadsSchema),
};
const logitsOptions = s.options({
  ...fusedFields,
  /** Overwrite the logits with their gradient. If a row is not finite, others may be overwritten already. */
  inPlace: s.optional(s.boolean, false),
});
const headOptions = s.options({
  ...fusedFields,
  /** An array to add the weight's gradient to, or false for a frozen weight. */
  gradWeight: s.optional(s.unknown() as s.Schema<Float32Array | false>),
  /** The most logits to hold at once. Default 48 MiB. */
  chunkBytes: s.nullish(s.count, DEFAULT_CHUNK_BYTES),
});

function headSource(prefix: string, { hidden, weight }: Head): Required<LogitsSource> {
  const source = { rows: matrix(`${prefix}hidden`, hidden), head: matrix(`${prefix}weight`, weight) };
  if (source.head.cols === source.rows.cols && source.head.rows > 0) return source;
  const { rows, cols } = source.head;
  throw invalid(`${prefix}weight`, `the shape [vocabulary, ${source.rows.cols}]`, [rows, cols]);
}

/** By name, the other models' logits that the objective names and the batch has. */
function checkTeachers({ objective, inputs }: LossProgram): Record<string, LogitsSource> {
  const names = [objective?.teacher?.logits, objective?.teacher?.contrast?.logits];
  const given = Object.entries(inputs).filter(([name, value]) => value !== undefined && names.includes(name));
  return Object.fromEntries(
    given.map(([name, value]) => [
      name,
      Object.hasOwn(Object(value), 'hidden')
        ? headSource(`${name}.`, value as Head)
        : { rows: matrix(name, value as Matrix) },
    ]),
  );
}

/** Native code checks the ids that are not masked against the vocabulary. */
function copyTokens(tokens: TokenIds, rows: number, mask: Uint8Array | undefined): Int32Array {
  if (!isList(tokens) || tokens.length !== rows) {
    throw invalid('tokens', `an id for each of ${rows} rows`, tokens);
  }
  if (isArrayOf(tokens, Int32Array)) return new Int32Array(tokens);
  return Int32Array.from(tokens, (id, i) => {
    if (mask?.[i] === 0) return 0;
    if (Number.isInteger(id) && Math.abs(id) <= s.INT32_MAX) return id;
    throw invalid(`tokens[${i}]`, 'a token id', id);
  });
}

function fusedLoss(
  policy: LogitsSource,
  tokens: TokenIds,
  program: LossProgram,
  settings: s.OutputOf<typeof fusedFields> & {
    chunkBytes: number;
    rowGradient: Gradient;
    headGradient?: Gradient;
  },
): FusedLoss {
  const { offsets, mask } = program.inputs;
  const rows = offsets[offsets.length - 1];
  if (rows !== policy.rows.rows) {
    const name = policy.head ? 'hidden' : 'logits';
    throw invalid(`${name}.rows`, `one for each of the ${rows} tokens in offsets`, policy.rows.rows);
  }
  return nativeLogitsLoss({
    ...settings,
    ...chooseCpu(settings.threads),
    policy,
    program,
    teachers: checkTeachers(program),
    tokens: copyTokens(tokens, rows, mask),
  });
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
  options: s.Input<typeof logitsOptions> = {},
): FusedLoss & { gradLogits: Data } {
  const settings = s.parse('options', logitsOptions, options);
  const rows = matrix('logits', logits);
  const type = rows.dtype === 'f32' ? Float32Array : Uint16Array;
  const data = settings.inPlace ? rows.data : new type(rows.data.length);
  const loss = fusedLoss({ rows }, tokens, lossProgram(objective, batch), {
    ...settings,
    chunkBytes: DEFAULT_CHUNK_BYTES, // for a teacher that is hidden states
    rowGradient: { data, fresh: !settings.inPlace },
  });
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
  options: s.Input<typeof headOptions> = {},
): FusedLoss & { gradHidden: Float32Array; gradWeight: Float32Array | null } {
  const { gradWeight: given, ...settings } = s.parse('options', headOptions, options);
  const policy = headSource('', { hidden, weight });
  const gradHidden = new Float32Array(policy.rows.data.length);
  const gradWeight =
    given === false ? null : outputArray('gradWeight', given, Float32Array, policy.head.data.length);
  for (const { data } of [policy.rows, policy.head]) {
    if (gradWeight && overlap(gradWeight, data))
      throw invalid('gradWeight', 'memory apart from hidden and weight', given);
  }
  const loss = fusedLoss(policy, tokens, lossProgram(objective, batch), {
    ...settings,
    rowGradient: { data: gradHidden, fresh: true },
    headGradient: gradWeight ? { data: gradWeight, fresh: !given } : undefined,
  });
  return { ...loss, gradHidden, gradWeight };
}
