// An entry of the table, by name, applied to samples.
import { badOptions, type CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { Batch, type Group, type Sample } from './batch.js';
import { Tracker } from './blocks/tracker.js';
import { type Call, type Entry, entries } from './define.js';
import { type AdvantageOptions, NEEDS, type Need, type Requirements, type Source } from './inputs.js';
import { sum } from './math/vector.js';
import * as methods from './methods/index.js';

export type { AdvantageOptions, Group, Need, Sample };
export type AdvantageName = keyof typeof methods;

const TABLE = new Map(Object.entries(methods).map(([name, method]) => [name, entries.get(method)]));

export const ADVANTAGE_NAMES = [...TABLE.keys()] as AdvantageName[];
export const DEFAULT_ADVANTAGE = 'grpo';

/** An estimator fills one of the two. */
export interface Advantages {
  advantage: number | null;
  tokenAdvantages: Float32Array | null;
}

export interface Estimator {
  name: string;
  scope: 'group' | 'batch';
  /** The option that is false where the scope is the group. */
  batchOption: string | undefined;
  /** Without 'rewards', it makes its own, and reads a reward only to know that the sample has not failed. */
  needs: readonly Need[];
  /** Input columns that every sample must have. */
  columns: readonly string[];
  /** For each sample of each group. It updates the tracker. */
  estimate(groups: readonly Group[], tracker?: Tracker): Advantages[][];
}

/** Undefined for a name that the table lacks. */
export function findEntry(name: string): Entry | undefined {
  return TABLE.get(name);
}

export function refusal(name: string, reason: string): CoppiceError {
  return badOptions(`\`advantage\`: '${name}' ${reason}`);
}

/** Throws for the first need that is lacking. `remedy` says what to do about it, and is undefined where it is met. */
export function checkNeeds(
  { name, needs }: Pick<Estimator, 'name' | 'needs'>,
  remedy: (need: Need) => string | undefined,
): void {
  const lacking = needs.find(remedy);
  if (lacking) throw refusal(name, `${NEEDS[lacking]}: ${remedy(lacking)}`);
}

/** The default stands for no estimator where there are no rewards. */
export function isDefaultAdvantage(name: string, options: AdvantageOptions): boolean {
  return name === DEFAULT_ADVANTAGE && Object.keys(options).length === 0;
}

/** Checks the name and the options at once, and not at the first group. */
export function createEstimator(name: string, given: AdvantageOptions): Estimator {
  const entry = findEntry(name);
  if (!entry) {
    const usable = ADVANTAGE_NAMES.filter((each) => !findEntry(each)?.notAnEstimator);
    throw invalid('`advantage`', `one of ${usable.join(', ')}`, name);
  }
  const { adapter, gives, batchIf: batchOption, notAnEstimator } = entry;
  if (notAnEstimator) throw refusal(name, `${notAnEstimator}. Call advantages.${name} on the finished rows`);
  const sources = Object.entries(entry.inputs).flatMap(([key, reader]) =>
    'source' in reader ? { key, ...(reader.source as Source) } : [],
  );
  const requirements: Requirements[] = [...sources, adapter ?? {}];
  const extraOptions: s.Fields = Object.assign({}, ...requirements.map(({ options }) => options));
  const options = s.parse('advantageOptions', s.options({ ...entry.options, ...extraOptions }), given);
  const ownOptions = Object.fromEntries(
    Object.entries(given).filter(([key]) => !Object.hasOwn(extraOptions, key)),
  );

  const needed = requirements.flatMap(({ needs = [] }) =>
    typeof needs === 'function' ? needs(options) : needs,
  );
  const needs = (Object.keys(NEEDS) as Need[]).filter((need) => needed.includes(need));
  const scope = entry.scope ?? (batchOption && options[batchOption] ? 'batch' : 'group');

  const estimateTogether = (groups: readonly Group[], tracker?: Tracker): Advantages[][] => {
    if (needs.includes('tree')) for (const { samples } of groups) checkLinks(name, samples);
    const batch = new Batch(groups, scope === 'batch', tracker);
    const packInputs = () => ({
      ...(needs.includes('tokens') && { offsets: batch.offsets, mask: batch.mask() }),
      ...Object.fromEntries(sources.map(({ key, pack }) => [key, pack(batch, options)])),
    });
    const seeded = entry.options?.seed && { seed: groups[0]?.seed };
    const call: Call = (input = packInputs(), defaults = {}) =>
      entry.method(input, { ...seeded, ...defaults, ...ownOptions });
    const result = adapter ? adapter.run(batch, call, options) : toSamples(call(), gives, batch);
    let row = 0;
    return groups.map(({ samples }) => samples.map((sample) => toAdvantages(result[row++], sample)));
  };
  estimateTogether([], new Tracker()); // the formula checks its options against each other

  const estimateApart: Estimator['estimate'] = (groups, tracker) =>
    groups.flatMap((group) => estimateTogether([group], tracker));
  const columns = sources.flatMap(({ column }) => column ?? []);
  const estimate = scope === 'batch' ? estimateTogether : estimateApart;
  return { name, scope, batchOption, needs, columns, estimate };
}

function checkLinks(name: string, samples: readonly Sample[]): void {
  if (samples.every(({ parent }) => parent === null)) return;
  if (new Set(samples.map(({ sample }) => sample)).size === samples.length) return;
  const expected = `a group for each rollout of a task, since '${name}' follows their links`;
  throw invalid('episodes', expected, 'one for several');
}

function toSamples(result: Float32Array | { advantages: Float32Array }, gives: Entry['gives'], batch: Batch) {
  const values = 'advantages' in result ? result.advantages : result;
  if (gives === undefined) return values;
  if (gives === 'tokenAdvantages') return batch.split(values);
  // The papers that only change the rewards train on them with GRPO or PPO.
  const rewards = Float32Array.from(batch.samples, ({ lossMask }, row) => {
    const reward = batch.rewards[row];
    if (Number.isNaN(reward)) return NaN;
    if (gives === 'rewards') return values[row];
    return lossMask.includes(1) ? sum(values.subarray(batch.offsets[row], batch.offsets[row + 1])) : reward;
  });
  return methods.grpo({ rewards, groups: batch.groups });
}

function toAdvantages(value: number | Float32Array, { lossMask }: Sample): Advantages {
  if (typeof value === 'number') return { advantage: value, tokenAdvantages: null };
  return { advantage: null, tokenAdvantages: value.map((each, t) => (lossMask[t] ? each : 0)) };
}
