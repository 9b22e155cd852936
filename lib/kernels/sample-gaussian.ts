import { nativeFunction } from '../core/addon.js';
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { isArrayOf, type Matrix, matrix, outputArray } from './arrays.js';
import { type CpuChoice, chooseCpu } from './cpu.js';
import { knobs, perRow } from './knobs.js';
import type { SampleOptions } from './sample.js';

export interface SampledGaussian {
  /** [row, dimension] */
  actions: Float32Array;
  /** The log-density of each row's actions as they were rounded: what a trainer recomputes. */
  logprobs: Float32Array;
  /** Of each row's distribution, in nats. */
  entropy: Float32Array;
}

export interface GaussianOptions extends Pick<SampleOptions, 'seed' | 'rngStream' | 'position' | 'threads'> {
  /** Arrays to fill instead of new ones. */
  out?: Partial<SampledGaussian>;
}

const nativeSampleGaussian = nativeFunction<
  CpuChoice & {
    means: Required<Matrix>;
    logStds: Required<Matrix>;
    seed: BigUint64Array;
    rngStream: Uint32Array;
    position: Float64Array;
    out: SampledGaussian;
  }
>('sampleGaussian');

function logStdMatrix(logStds: Matrix | Float32Array, { rows, cols }: Matrix): Required<Matrix> {
  const expected = `one row of ${cols}, or ${rows} such rows`;
  if (isArrayOf(logStds, Float32Array)) {
    if (logStds.length !== cols && logStds.length !== rows * cols)
      throw invalid('logStds', expected, logStds);
    return { data: logStds, rows: logStds.length / cols, cols, dtype: 'f32' };
  }
  if (check.isList(logStds)) throw invalid('logStds', 'a Float32Array or a matrix', logStds);
  const checked = matrix('logStds', logStds as Matrix);
  if (checked.cols === cols && (checked.rows === 1 || checked.rows === rows)) return checked;
  throw invalid('logStds', expected, { rows: checked.rows, cols: checked.cols });
}

function outputs(out: Partial<SampledGaussian>, means: Matrix, logStds: Matrix): SampledGaussian {
  check.options('out', out, ['actions', 'logprobs', 'entropy']);
  const taken: ArrayBufferView[] = [means.data, logStds.data];
  const output = (name: keyof SampledGaussian, length: number): Float32Array =>
    outputArray(`out.${name}`, out[name], Float32Array, length, taken);
  return {
    actions: output('actions', means.rows * means.cols),
    logprobs: output('logprobs', means.rows),
    entropy: output('entropy', means.rows),
  };
}

/** Draws from a diagonal Gaussian for each row of `means`. `logStds` has the same shape, or one row for all. */
export function sampleGaussian(
  means: Matrix,
  logStds: Matrix | Float32Array,
  options: GaussianOptions = {},
): SampledGaussian {
  const {
    seed,
    rngStream,
    position,
    threads,
    out = {},
  } = check.options('options', options, ['seed', 'rngStream', 'position', 'threads', 'out']);
  const checkedMeans = matrix('means', means);
  const checkedLogStds = logStdMatrix(logStds, checkedMeans);
  const { rows } = checkedMeans;
  const result = outputs(out, checkedMeans, checkedLogStds);
  nativeSampleGaussian({
    ...chooseCpu(threads),
    means: checkedMeans,
    logStds: checkedLogStds,
    seed: perRow('seed', seed, rows, BigUint64Array, knobs.seed),
    rngStream:
      rngStream === undefined
        ? new Uint32Array(rows).map((_, row) => row)
        : perRow('rngStream', rngStream, rows, Uint32Array, knobs.rngStream),
    position: perRow('position', position, rows, Float64Array, knobs.position),
    out: result,
  });
  return result;
}
