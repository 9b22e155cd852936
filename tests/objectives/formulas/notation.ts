// The symbols of docs/reference/objectives.md, in float64. Nothing in this folder imports the code under test.
import { type Batch, type ByName, rowsOf } from '../batch.js';

export interface Token {
  row: number;
  /** `l` and `H` are differentiated. `sgL` and `sgH` are their stop-gradient copies. */
  l: number;
  H: number;
  sgL: number;
  sgH: number;
  lo: number;
  lr: number;
  ls: number;
  A: number;
  sequence: Sequence;
}

export interface Sequence {
  index: number;
  /** The unmasked ones. */
  tokens: Token[];
  R: number;
  /** Its group's sequences that have tokens. */
  group: Sequence[];
}

export interface View {
  batch: Batch;
  sequences: Sequence[];
  tokens: Token[];
  groups: Sequence[][];
}

export function viewOf(batch: Batch): View {
  const groups = new Map<number, Sequence[]>();
  const sequences = Array.from(batch.groups ?? [], (label, index) => {
    const group = groups.get(label) ?? [];
    const sequence: Sequence = { index, tokens: [], R: batch.rewards?.[index] ?? Number.NaN, group };
    for (const row of rowsOf(batch, index).filter((row) => batch.mask?.[row])) {
      const [l, H, lo, lr, ls] = [
        'logprobs',
        'entropy',
        'oldLogprobs',
        'refLogprobs',
        'samplingLogprobs',
      ].map((name) => batch[name][row]);
      const A = batch.advantages?.[row] ?? batch.sequenceAdvantages?.[index] ?? Number.NaN;
      sequence.tokens.push({ row, l, H, sgL: l, sgH: H, lo, lr, ls, A, sequence });
    }
    if (sequence.tokens.length > 0) group.push(sequence);
    if (group.length > 0) groups.set(label, group);
    return sequence;
  });
  return {
    batch,
    sequences,
    tokens: sequences.flatMap(({ tokens }) => tokens),
    groups: [...groups.values()],
  };
}

export type Options = ByName;

export interface Formula {
  /** What the preset must default to. */
  defaults: Options;
  /** Values for the options without a default. */
  required?: Options;
  /** Each is tried alone, and must change the result. */
  changes: Options[];
  /** Arrays to add to the batch, or to replace in it. */
  inputs?: (batch: Batch) => Partial<Batch>;
  loss: (view: View, options: Options) => number;
}

export const formula = (
  defaults: Options,
  changes: Options[],
  loss: Formula['loss'],
  rest: Pick<Formula, 'required' | 'inputs'> = {},
): Formula => ({ defaults, changes, loss, ...rest });

export function sum<T>(items: readonly T[], value: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += value(item);
  return total;
}
export const mean = <T>(items: readonly T[], value: (item: T) => number) =>
  items.length === 0 ? 0 : sum(items, value) / items.length;
export const clamp = (x: number, low: number, high: number) => Math.min(Math.max(x, low), high);
export const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

export function quantile(values: number[], share: number): number {
  const sorted = Float64Array.from(values).sort();
  const at = share * (sorted.length - 1);
  return sorted[Math.floor(at)] + (at % 1) * (sorted[Math.ceil(at)] - sorted[Math.floor(at)]);
}

export const d = (t: Token) => t.l - t.lo;
export const sgD = (t: Token) => t.sgL - t.lo;
export const r = (t: Token) => Math.exp(d(t));
export const sgR = (t: Token) => Math.exp(sgD(t));
export const k3 = (x: number) => Math.exp(-x) + x - 1;
export const isCorrect = (s: Sequence) => s.R >= 1;
export const accuracy = (s: Sequence) => mean(s.group, (member) => Number(isCorrect(member)));

/** PPO's loss in the papers' form, with the dual clip if there is one. */
export function pessimistic(
  A: number,
  ratio: number,
  low: number,
  high: number,
  dual?: number | null,
): number {
  const gain = Math.min(A * ratio, A * clamp(ratio, low, high));
  return -(dual && A < 0 ? Math.max(gain, A * dual) : gain);
}
export const ppo = (t: Token, o: Options, ratio = r(t)) =>
  pessimistic(t.A, ratio, 1 - o.clipLow, 1 + o.clipHigh, o.dualClip);

export const CLIP = { clipLow: 0.2, clipHigh: 0.2, dualClip: null };
export const CLIP_CHANGES = [{ clipLow: 0.05 }, { clipHigh: 0.5 }, { dualClip: 2 }];

/** Sums `value` as `o.aggregate` says. Tokens that are not `kept` leave the denominators too. */
export function aggregate(
  view: View,
  o: Options,
  value: (t: Token) => number,
  kept?: (t: Token) => boolean,
): number {
  const tokensOf = (sequences: Sequence[]) => sequences.map((s) => (kept ? s.tokens.filter(kept) : s.tokens));
  const rows = tokensOf(view.sequences).filter((tokens) => !kept || tokens.length > 0);
  const total = () => sum(rows, (tokens) => sum(tokens, value));
  switch (o.aggregate ?? 'token-mean') {
    case 'token-mean':
      return (
        total() /
        Math.max(
          sum(rows, (tokens) => tokens.length),
          1,
        )
      );
    case 'sequence-mean':
      return mean(rows, (tokens) => mean(tokens, value));
    case 'sequence-sum':
      return total() / rows.length;
    case 'constant':
      return total() / (rows.length * o.maxLength);
    case 'group-mean': {
      const prompts = view.groups
        .map((group) => tokensOf(group).flat())
        .filter((tokens) => tokens.length > 0);
      return mean(prompts, (tokens) => mean(tokens, value));
    }
    case 'sum':
      return total();
    default:
      throw new Error(`no formula for ${o.aggregate}`);
  }
}

/** A loss that is one expression for each token. */
export const tokenwise =
  (value: (t: Token, o: Options, view: View) => number): Formula['loss'] =>
  (view, o) =>
    aggregate(view, o, (t) => value(t, o, view));

export const nll = (view: View, kept: (t: Token) => boolean) => -mean(view.tokens.filter(kept), (t) => t.l);
