// The distribution of a stream of numbers, in bounded memory and whatever their order.

const MAX_CELLS = 4096;
const FINEST_STEP = 2 ** -64;
const TARGET_BINS = 28;
/** Of a lattice, such as the multiples of 1/16, which round bins would catch unevenly. */
const MAX_STEPS = 32.5;

export type Quantiles = Record<
  'count' | 'mean' | 'min' | 'p5' | 'p25' | 'median' | 'p75' | 'p95' | 'max',
  number
>;

/** Holds `from` and what lies between it and `to`. With `from` equal to `to`, that one value. */
export interface Bin {
  from: number;
  to: number;
  count: number;
}

/** Exact up to 4,096 distinct values. Beyond, they are rounded down to the finest grid on which they fit. */
export class Distribution {
  count = 0;
  private sum = 0;
  private min = Infinity;
  private max = -Infinity;
  private step = 0;
  private cells = new Map<number, number>();

  add(value: number): void {
    if (!Number.isFinite(value)) return;
    this.count++;
    this.sum += value;
    if (value < this.min) this.min = value;
    if (value > this.max) this.max = value;
    this.put(value, 1);
    while (this.cells.size > MAX_CELLS) {
      const finer = this.cells;
      this.step = this.step * 2 || FINEST_STEP;
      this.cells = new Map();
      for (const [cell, count] of finer) this.put(cell, count);
    }
  }

  summary(): (Quantiles & { histogram: Bin[] }) | null {
    const { count, min, max } = this;
    if (count === 0) return null;
    const sorted = [...this.cells].sort(([a], [b]) => a - b);
    const atRank = (rank: number) => {
      let passed = 0;
      for (const [value, times] of sorted) {
        passed += times;
        if (passed > rank) return Math.max(value, min);
      }
      return max;
    };
    const [p5, p25, median, p75, p95] = [0.05, 0.25, 0.5, 0.75, 0.95].map((level) => {
      const rank = level * (count - 1);
      const below = atRank(Math.floor(rank));
      return below + (rank % 1) * (atRank(Math.ceil(rank)) - below);
    });
    const [histogram] = Distribution.histograms([this]);
    return { count, mean: this.sum / count, min, p5, p25, median, p75, p95, max, histogram };
  }

  /** On the same bins, which have a round width. A few distinct values, well apart, get a bin each. */
  static histograms(all: readonly Distribution[]): Bin[][] {
    const values = [...new Set(all.flatMap(({ cells }) => [...cells.keys()]))].sort((a, b) => a - b);
    if (values.length < 2 || values[values.length - 1] - values[0] < MAX_STEPS * leastGap(values))
      return all.map(({ cells }) => values.map((at) => ({ from: at, to: at, count: cells.get(at) ?? 0 })));

    const [low, high] = [Math.min(...all.map(({ min }) => min)), values[values.length - 1]];
    const rough = Math.max(high / TARGET_BINS - low / TARGET_BINS, Math.abs(high) * 1e-9);
    const width = Math.max(roundedUp(rough), values.every(Number.isInteger) ? 1 : 0);
    const findBin = (value: number) => Math.floor(Math.max(value, low) / width + 1e-9); // 0.3 / 0.1 is below 3
    const edge = (index: number) => Number((index * width).toPrecision(12));
    const first = findBin(low);
    return all.map(({ cells }) => {
      const bins = Array.from({ length: findBin(high) - first + 1 }, (_, i) => ({
        from: edge(first + i),
        to: edge(first + i + 1),
        count: 0,
      }));
      for (const [value, count] of cells) bins[findBin(value) - first].count += count;
      return bins;
    });
  }

  private put(value: number, count: number): void {
    const { step, cells } = this;
    const cell = Math.abs(value) < step * 2 ** 53 ? Math.floor(value / step) * step : value;
    cells.set(cell, (cells.get(cell) ?? 0) + count);
  }
}

/** Between neighbours in an ascending list. */
export function leastGap(values: readonly number[]): number {
  return values.slice(1).reduce((least, value, i) => Math.min(least, value - values[i]), Infinity);
}

/** To 1, 2 or 5 times a power of ten. */
function roundedUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1e-300)));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}
