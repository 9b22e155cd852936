// Compiles signals into the list of nodes that native code evaluates. Equal signals share a node.
import * as check from '../../core/check.js';
import { CoppiceError } from '../../core/errors.js';
import type { CheckedBatch, Input, Totals } from './batch.js';
import { isMacro, MACROS, OVER_BATCH, PRIMITIVES, partsOf, type Signal } from './signal.js';
import type { Target } from './terms.js';

type Primitive = keyof typeof PRIMITIVES;

const OPERATIONS = Object.keys(PRIMITIVES);
const OVER_GROUPS = ['groupSum', 'groupMax'];
/** In the order of RowValues. */
const LIVE = ['logprobs', 'entropy', 'divergence', 'meanLogprobs'];

/** Where the values of the current policy come from. 'nowhere' only lists an objective's statistics. */
export type Source = 'batch' | 'logits' | 'nowhere';

/** A reduction over the batch or its groups, which a micro-batch cannot compute for itself. */
export interface Statistic {
  key: string;
  signal: Signal;
  node: number;
  byGroup: boolean;
}

export class Program implements Target {
  readonly inputs: Input[] = [];
  readonly statistics: Statistic[] = [];
  groups: Int32Array | undefined;
  readonly #code: number[] = [];
  readonly #isLive: boolean[] = [];
  readonly #nodes = new Map<string, number>();
  #liveUses = 0;

  constructor(
    readonly batch: CheckedBatch,
    readonly source: Source,
  ) {}

  get totals(): Totals {
    return this.batch.totals;
  }

  /** Five numbers for each node: operation, three operands, value. */
  get code(): Float64Array {
    return Float64Array.from(this.#code);
  }

  /** How often `node` has returned one that depends on the logits. */
  get liveUses(): number {
    return this.#liveUses;
  }

  reads(name: string): boolean {
    return this.#nodes.has(JSON.stringify(name));
  }

  node(signal: Signal): number {
    if (typeof signal === 'number') check.finite('a number in the objective', signal);
    const key = JSON.stringify(signal);
    const node = this.#nodes.get(key) ?? this.#compile(signal, key);
    this.#nodes.set(key, node);
    if (this.#isLive[node]) this.#liveUses++;
    return node;
  }

  pairs(name: string): { pairs: Int32Array; count: number } {
    const pairs = this.batch.pairs(name);
    // The whole step may list its pairs, though this micro-batch has the default ones.
    const isListed = this.batch.has(name) || Object.hasOwn(Object(this.totals.statistics), name);
    return { pairs, count: isListed ? this.#count(name, pairs.length / 2) : this.totals.sequences / 2 };
  }

  /** A count that the caller has taken of this batch, or else the whole step's. */
  #count(key: string, own: number): number {
    const stored = this.#stored(key);
    if (stored !== undefined) return check.finite(`totals.statistics.${key}`, stored, 0);
    this.statistics.push({ key, signal: own, node: this.node(own), byGroup: false });
    return own;
  }

  #compile(signal: Signal, key: string): number {
    if (typeof signal === 'number') return this.#emit('constant', [], signal);
    if (typeof signal === 'string') return this.#named(signal);
    const [operation, operands] = partsOf(signal);
    if (operation === 'given') return this.node(operands[this.batch.has(operands[0] as string) ? 0 : 1]);
    if (isMacro(operation)) return this.node(MACROS[operation](...operands));

    const overBatch = OVER_BATCH.includes(operation);
    const byGroup = OVER_GROUPS.includes(operation);
    if (byGroup) this.groups = this.batch.groups();
    const stored = overBatch || byGroup ? this.#stored(key) : undefined;
    if (typeof stored === 'number') return this.node(stored);
    if (stored !== undefined) {
      const doubles = Float64Array.from(this.batch.groups(), (label) => stored[label] ?? Number.NaN);
      return this.#input({ name: "totals.statistics, by the batch's groups", perToken: false, doubles });
    }
    const node = this.#emit(
      operation,
      operands.map((operand) => this.node(operand)),
    );
    if (overBatch || byGroup) this.statistics.push({ key, signal, node, byGroup });
    return node;
  }

  #named(name: string): number {
    const { batch, source } = this;
    if (source === 'nowhere') {
      batch.accept(name);
      return this.node(0);
    }
    if (source === 'logits' && LIVE.includes(name)) return this.#emit('live', [], LIVE.indexOf(name));
    if (name === 'divergence') {
      throw new CoppiceError('INVALID_ARGUMENT', 'objective: an exact KL needs logitsLoss or headLoss');
    }
    if (name === 'advantages' && batch.has('sequenceAdvantages'))
      return this.node(['perToken', 'sequenceAdvantages']);
    if (name !== 'chosen') return this.#input(batch.input(name));

    const doubles = new Float64Array(batch.sequences);
    const pairs = batch.pairs('pairs');
    for (let i = 0; i < pairs.length; i += 2) doubles[pairs[i]] = 1;
    return this.#input({ name, perToken: false, doubles });
  }

  /** Undefined when this batch is to compute it. */
  #stored(key: string): number | Record<number, number> | undefined {
    const { statistics } = this.batch.totals;
    if (statistics === 'local') return undefined;
    if (statistics?.[key] !== undefined) return statistics[key];
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `totals.statistics: this objective needs ${key.slice(0, 60)} of the whole step. Take the totals from ` +
        "lossTotals(wholeBatch, objective), or set statistics: 'local' to use each micro-batch's own",
    );
  }

  #input(input: Input): number {
    return this.#emit('input', [], this.inputs.push(input) - 1);
  }

  #emit(operation: Primitive, operands: number[], value = 0): number {
    const [a = -1, b = -1, c = -1] = operands;
    this.#code.push(OPERATIONS.indexOf(operation), a, b, c, value);
    return this.#isLive.push(operation === 'live' || operands.some((node) => this.#isLive[node])) - 1;
  }
}
