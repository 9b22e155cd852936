// A ragged batch with every array that a preset reads, and its micro-batches.
import type { LossBatch } from '../../lib/index.js';
import { seeded } from '../random.js';

// biome-ignore lint/suspicious/noExplicitAny: tests reach arrays and options of many types by name
export type ByName = Record<string, any>;
export type Batch = LossBatch & ByName;

// Log ratios are a sequence's drift plus centred noise. Both signs of advantage get sequences inside GSPO's
// narrow bounds, and below and above PPO's. The rollouts of group 3 are all wrong, and of group 12 all correct.
const SEQUENCES = [
  // group, reward, advantage, drift, noise, kind
  [7, 1, 1.2, 0, 1e-4],
  [3, 0, -0.7, 0, 1e-4],
  [7, 0, -1.1, 0.3, 0.3],
  [-2, 0.6, 0.8, 0.35, 0.4],
  [12, 1.4, 0.5, -0.8, 0.6],
  [7, -0.5, -1.6, -0.8, 0.4],
  [3, -1, -0.4, 1.5, 1.1],
  [7, 0.8, 2.1, 0.6, 0.9, 'exploratory'],
  [-2, 0, -0.9, 0, 0.15, 'exploratory'],
  [12, 1, 0.3, 0.02, 0.15],
  [7, 1, 1.5, -0.1, 0.5, 'demonstration'],
  [3, 1, 1.8, 0.1, 0.3, 'demonstration'],
  [-2, 1, 0.9, -0.2, 0.3, 'demonstration'],
  [-2, 0, -2.2, -0.05, 0.8],
  [12, 0.3, 0, 0.1, 0.5],
  [7, 0, -0.6, -0.02, 0.1],
  [-2, 0, -1.3, 0.1, 0.25],
  [7, 1, 1, 0, 0.3, 'masked'],
] as const;

/** `shift` is added to every kind of logprob, to make log-densities. */
export function makeBatch(advantages: 'token' | 'sequence', shift = 0): Batch {
  const random = seeded(advantages === 'token' ? 11 : 12);
  const lengths = SEQUENCES.map(() => 4 + random.below(6));
  const offsets = Int32Array.from([0, ...lengths.keys()], (_, i) =>
    lengths.slice(0, i).reduce((a, b) => a + b, 0),
  );
  const owners = lengths.flatMap((length, index) => Array<number>(length).fill(index));
  const perToken = (value: (row: number) => number) => Float32Array.from(owners, (_, row) => value(row));
  const perSequence = (value: (index: number) => number) => Float32Array.from(lengths, (_, i) => value(i));
  const marks = (kind: string) => Uint8Array.from(SEQUENCES, (sequence) => Number(sequence[5] === kind));
  const of = (row: number) => SEQUENCES[owners[row]];

  const mask = Uint8Array.from(owners, (_, row) => Number(of(row)[5] !== 'masked' && row % 7 !== 3));
  const noise = perToken((row) => of(row)[4] * random.normal());
  const centres = perSequence((i) =>
    noise
      .subarray(offsets[i], offsets[i + 1])
      .filter((_, at) => mask[offsets[i] + at])
      .reduce((total, value, _, all) => total + value / all.length, 0),
  );
  const gaps = perToken((row) => of(row)[3] + noise[row] - centres[owners[row]]);
  const oldLogprobs = perToken((row) => shift - 0.01 - 3 * random.uniform() ** 3 - Math.max(gaps[row], 0));
  const near = (deviation: number) => perToken((row) => oldLogprobs[row] + deviation * random.normal());
  return {
    offsets,
    mask,
    logprobs: perToken((row) => oldLogprobs[row] + gaps[row]),
    oldLogprobs,
    refLogprobs: near(0.3),
    samplingLogprobs: near(0.7),
    maskedImageLogprobs: near(0.5),
    probeLogprobs: near(0.5),
    meanLogprobs: perToken(() => random.normal() - 12),
    oldMeanLogprobs: perToken(() => random.normal() - 12),
    entropy: perToken(() => 0.05 + 2 * random.uniform()),
    historicalEntropy: perSequence(() => 0.7 + random.uniform()),
    ...(advantages === 'token'
      ? { advantages: perToken((row) => of(row)[2] * (1 + 0.9 * random.normal())) }
      : { sequenceAdvantages: perSequence((i) => SEQUENCES[i][2]) }),
    rewards: perSequence((i) => SEQUENCES[i][1]),
    groups: Int32Array.from(SEQUENCES, ([group]) => group),
    demonstration: marks('demonstration'),
    exploratory: marks('exploratory'),
    mismatchedScores: perSequence(() => 1 + random.normal()),
    backwardLogprobs: perSequence(() => -2 * random.uniform()),
    imagePairs: Int32Array.of(3, 2, 7, 6, 8, 9, 13, 12),
  };
}

/** Between `low` and `high`. */
export function randomValues(count: number, low: number, high: number, seed = 5): Float32Array {
  const { uniform } = seeded(seed);
  return Float32Array.from({ length: count }, () => low + (high - low) * uniform());
}

export const rowsOf = ({ offsets }: Batch, sequence: number): number[] =>
  Array.from({ length: offsets[sequence + 1] - offsets[sequence] }, (_, i) => offsets[sequence] + i);

/** The given sequences, with the pairs that lie among them. */
export function select(batch: Batch, sequences: number[]): Batch {
  const rows = sequences.flatMap((sequence) => rowsOf(batch, sequence));
  const offsets = new Int32Array(sequences.length + 1);
  for (const [i, sequence] of sequences.entries())
    offsets[i + 1] = offsets[i] + rowsOf(batch, sequence).length;
  const part: Batch = { offsets };
  for (const [name, values] of Object.entries(batch as ByName)) {
    if (name === 'offsets') continue;
    if (name === 'pairs' || name === 'imagePairs') {
      part[name] = values.map((index: number) => sequences.indexOf(index)).filter((at: number) => at >= 0);
      continue;
    }
    const picked = values.length === batch.offsets.at(-1) ? rows : sequences;
    part[name] = values.constructor.from(picked, (index: number) => values[index]);
  }
  return part;
}
