// One layer's causal attention over a paged cache: a decode step, with and without sharing, and a prefill.
import type { KvDtype } from '../../engine/numerics.js';
import type { Case, CaseSettings } from '../case.js';
import { BYTES_PER_VALUE, noise, toFloats, toMatrix } from '../inputs.js';
import type { ModelShape } from '../shapes.js';
import { near } from '../verify.js';
import { fromProblem, type Problem } from './problem.js';
import { addScaled, dot, softmax } from './reference.js';

const BLOCK_TOKENS = 16;
/** At least this many of a sequence's last positions are its own. */
const OWN_TOKENS = 32;
const PREFILL_ROWS = 256;
const SCALE_BYTES = 4;

type Kind = 'shared' | 'unshared' | 'prefill';

interface Step {
  sequences: number;
  context: number;
  /** The last positions of each sequence, which have queries. */
  rows: number;
}

function countBlocks({ sequences, context }: Step) {
  const width = Math.ceil(context / BLOCK_TOKENS);
  const shared = Math.max(0, Math.floor((context - OWN_TOKENS) / BLOCK_TOKENS));
  return { width, shared, distinct: shared + sequences * (width - shared) };
}

/** Keys and values are float32, with values that a 16-bit cache holds exactly. */
function attentionInput({ heads, kvHeads, headDim }: ModelShape, step: Step, kvDtype: KvDtype) {
  const { sequences, context, rows } = step;
  const { width, shared, distinct } = countBlocks(step);
  const [positions, cols] = [distinct * BLOCK_TOKENS, kvHeads * headDim];
  const dtype = kvDtype === 'int8' ? 'f32' : kvDtype;
  const cached = (seed: number) =>
    toMatrix(toFloats(toMatrix(noise(positions * cols, 1, seed), cols, dtype)), cols);
  return {
    ...{ sequences, context, heads, kvHeads, headDim },
    queries: toMatrix(noise(sequences * rows * heads * headDim, 2, 1), heads * headDim),
    keys: cached(2),
    values: cached(3),
    blockTables: new Int32Array(sequences * width).map((_, i) =>
      i % width < shared ? i % width : (i % width) + Math.floor(i / width) * (width - shared),
    ),
  };
}

function reference(input: ReturnType<typeof attentionInput>): Float64Array {
  const { sequences, context, heads, kvHeads, headDim, blockTables } = input;
  const [queries, keys, values] = [input.queries, input.keys, input.values].map(toFloats);
  const [rows, width] = [input.queries.rows / sequences, blockTables.length / sequences];
  const out = new Float64Array(queries.length);
  for (let row = 0; row < input.queries.rows; row++) {
    const table = blockTables.subarray(Math.floor(row / rows) * width);
    const places = new Float64Array(context - rows + (row % rows) + 1).map(
      (_, at) =>
        (table[Math.floor(at / BLOCK_TOKENS)] * BLOCK_TOKENS + (at % BLOCK_TOKENS)) * input.keys.cols,
    );
    for (let head = 0; head < heads; head++) {
      const start = (row * heads + head) * headDim;
      const column = Math.floor((head * kvHeads) / heads) * headDim;
      const scores = places.map((at) => dot(queries, start, keys, at + column, headDim) / Math.sqrt(headDim));
      const { probabilities } = softmax(scores);
      const target = out.subarray(start, start + headDim);
      for (let i = 0; i < places.length; i++) addScaled(target, probabilities[i], values, places[i] + column);
    }
  }
  return out;
}

function attentionCase(shape: ModelShape, step: Step, kind: Kind, kvDtype: KvDtype): Case {
  const { heads, kvHeads, headDim } = shape;
  const { sequences, context, rows } = step;
  const { width, distinct } = countBlocks(step);
  const shared = kind !== 'unshared';
  const [isFloat32, isInt8] = [kvDtype === 'f32', kvDtype === 'int8'];
  const headBytes = headDim * BYTES_PER_VALUE[kvDtype] + (isInt8 ? SCALE_BYTES : 0);
  const held = (shared ? distinct : sequences * width) * BLOCK_TOKENS;
  const unused = sequences * (width * BLOCK_TOKENS - context);
  const [bytes, readBytes] = [held, held - unused].map((positions) => positions * kvHeads * 2 * headBytes);
  const flops = 4 * heads * headDim * sequences * rows * (context - (rows - 1) / 2);
  return {
    group: `attention/${sequences}x${rows}x${context}/${heads}q${kvHeads}kv${headDim}`,
    variant: isFloat32 ? kind : `${kind}/${kvDtype}`,
    contract: shared && isFloat32 ? 'attention' : undefined,
    amount: { count: flops, unit: isInt8 ? 'OP' : 'FLOP' },
    phases: [{ [isInt8 ? 'int8Ops' : 'flops']: flops, bytes: readBytes }],
    hasGpuKernel: isFloat32,
    prepare: fromProblem(() => {
      const input = attentionInput(shape, step, kvDtype);
      // Rounding keys to 8 bits moves a score by about 0.012.
      const tolerance = isInt8 ? { absolute: 0.01, ofLargest: 0.08 } : { absolute: 2e-5 };
      const output = near(reference(input), tolerance, heads * headDim);
      return {
        input,
        rotating: ['keys', 'values'],
        expect: () => ({ output }),
        probe: () => ({ kind: 'attention', bytes, arguments: { ...input, shared, kvDtype } }),
      } satisfies Problem<typeof input>;
    }),
  };
}

export function attentionCases({ shape, batch, context: contexts, kvDtypes }: CaseSettings): Case[] {
  const cases = (step: Step, kind: Kind) =>
    kvDtypes.map((kvDtype) => attentionCase(shape, step, kind, kvDtype));
  const decode = (context: number) =>
    (['shared', 'unshared'] as const).flatMap((kind) => cases({ sequences: batch, context, rows: 1 }, kind));
  const prefill = { sequences: 1, context: contexts[0], rows: Math.min(contexts[0], PREFILL_ROWS) };
  return [...contexts.flatMap(decode), ...cases(prefill, 'prefill')];
}
