import { nativeFunction } from '../core/addon.js';
import { isList } from '../core/check.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { isArrayOf, type Matrix, matrix, outputArray, outputsField } from './arrays.js';
import { chooseCpu, threadsSchema } from './device.js';
import { type RandomOptions, randomFields, randomKeys } from './per-row.js';

export interface SampledGaussian {
  /** [row, dimension] */
  actions: Float32Array;
  /** The log-density of each row's actions as they were rounded: what a trainer recomputes. */
  logprobs: Float32Array;
  /** Of each row's distribution, in nats. */
  entropy: Float32Array;
}

const nativeSampleGaussian = nativeFunction('sampleGaussian');

const optionsSchema = s.options({
  ...randomFields,
  threads: s.optional(threadsSchema),
  /** Arrays to fill instead of new ones. */
  out: outputsField<SampledGaussian>('actions', 'logprobs', 'entropy'),
});
export type GaussianOptions = s.Input<typeof optionsSchema> & RandomOptions;

function logStdMatrix(logStds: Matrix | Float32Array, { rows, cols }: Matrix): Required<Matrix> {
  const expected = `one row of ${cols}, or ${rows} such rows`;
  if (isArrayOf(logStds, Float32Array)) {
    if (logStds.length !== cols && logStds.length !== rows * cols)
      throw invalid('logStds', expected, logStds);
    return { data: logStds, rows: logStds.length / cols, cols, dtype: 'f32' };
  }
  if (isList(logStds)) throw invalid('logStds', 'a Float32Array or a matrix', logStds);
  const checked = matrix('logStds', logStds as Matrix);
  if (checked.cols === cols && (checked.rows === 1 || checked.rows === rows)) return checked;
  throw invalid('logStds', expected, { rows: checked.rows, cols: checked.cols });
}

/** Draws from a diagonal Gaussian for each row of `means`. `logStds` has the same shape, or one row for all. */
export function sampleGaussian(
  means: Matrix,
  logStds: Matrix | Float32Array,
  options: GaussianOptions = {},
): SampledGaussian {
  const settings = s.parse('options', optionsSchema, options);
  const inputs = { means: matrix('means', means), logStds: logStdMatrix(logStds, means) };
  const { rows, cols } = inputs.means;
  const { out = {}, threads } = settings;
  const taken: ArrayBufferView[] = [inputs.means.data, inputs.logStds.data];
  const result = {
    actions: outputArray('out.actions', out.actions, Float32Array, rows * cols, taken),
    logprobs: outputArray('out.logprobs', out.logprobs, Float32Array, rows, taken),
    entropy: outputArray('out.entropy', out.entropy, Float32Array, rows, taken),
  };
  nativeSampleGaussian({ ...chooseCpu(threads), ...inputs, ...randomKeys(settings, rows), out: result });
  return result;
}
