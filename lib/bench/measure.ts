// Speed drifts on shared machines, so contenders take turns, and a ratio is formed within each round.

export interface Summary {
  median: number;
  min: number;
  max: number;
}

/** Runs once and returns the seconds that count. */
export type Contender = () => number | Promise<number>;

export interface Measurement {
  name: string;
  /** One entry per round. */
  rounds: number[];
  seconds: Summary;
  /** Its time over the first contender's. */
  ratio: Summary;
}

export async function timed<T>(work: () => T | Promise<T>): Promise<{ seconds: number; result: T }> {
  const start = performance.now();
  const result = await work();
  return { seconds: (performance.now() - start) / 1000, result };
}

export function summarize(values: readonly number[]): Summary {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  return { median, min: Math.min(...values), max: Math.max(...values) };
}

/** Each round starts with the next contender, so that none always follows the same neighbour. */
export async function interleave(
  contenders: Record<string, Contender>,
  roundCount: number,
): Promise<Measurement[]> {
  const entries = Object.entries(contenders).map(([name, run]) => ({ name, run, rounds: [] as number[] }));
  for (let round = 0; round < roundCount; round++) {
    for (let turn = 0; turn < entries.length; turn++) {
      const { run, rounds } = entries[(round + turn) % entries.length];
      rounds.push(await run());
    }
  }
  return entries.map(({ name, rounds }) => ({
    name,
    rounds,
    seconds: summarize(rounds),
    ratio: summarize(rounds.map((seconds, round) => seconds / entries[0].rounds[round])),
  }));
}
