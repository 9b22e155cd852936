// The inputs that samples can supply: each is a reader, with what it needs of samples and how it is packed from them.
import type * as s from '../core/schema.js';
import { ownField } from '../text/record.js';
import type { Batch } from './batch.js';
import { sum, type Vector } from './math/vector.js';
import type { Reader } from './readers.js';
import * as read from './readers.js';

/** What an estimator may need of samples, as a refusal words it. The first that is lacking is named. */
export const NEEDS = {
  tracker: 'keeps state from one training step to the next',
  cuts: 'needs the cuts of a live rollout',
  rewards: 'needs rewards',
  parts: 'needs the parts of the rewards',
  answers: 'needs the answers, parsed from the text',
  columns: 'needs columns of the input',
  tokens: 'needs token ids', // for their number and their mask
  ids: 'needs token ids',
  turns: 'needs the turns',
  tree: 'needs the forks',
  logged_values: "needs a critic's values",
  logprobs: "needs the policy's logprobs",
  entropy: "needs the policy's entropy",
  ref_logprobs: 'needs a reference model',
  behavior: "needs the behaviour policy's logprobs",
};

export type Need = keyof typeof NEEDS;
export type AdvantageOptions = Readonly<Record<string, unknown>>;

export interface Requirements {
  needs?: readonly Need[] | ((options: AdvantageOptions) => readonly Need[]);
  /** Options that apply only to samples, and that the public function lacks. */
  options?: s.Fields;
}

export interface Source extends Requirements {
  /** The input column that it reads. */
  column?: string;
  pack(batch: Batch, options: AdvantageOptions): unknown;
}

export function supplied<In, Out, L>(
  reader: Reader<In, Out, L>,
  needs: Source['needs'],
  pack: Source['pack'],
  more?: Pick<Source, 'column' | 'options'>,
): Reader<In, Out, L> {
  const copy: Reader<In, Out, L> = (name, value, layout) => reader(name, value, layout);
  return Object.assign(copy, { source: { needs, pack, ...more } });
}

export const rewards = supplied(read.scores, ['rewards'], (batch) => batch.rewards);
export const unitRewards = supplied(read.unitScores, ['rewards'], (batch) => batch.rewards);
export const parts = supplied(read.namedScores, ['rewards', 'parts'], packParts);
export const groups = supplied(read.labels, [], (batch) => batch.groups);
export const lengths = supplied(read.counts, ['tokens'], ({ samples }) =>
  Int32Array.from(samples, ({ lossMask }) => sum(lossMask)),
);
export const answers = supplied(read.answerLabels, ['answers'], ({ samples }) =>
  samples.map(({ answer = '' }) => answer),
);

/** What most methods take. */
export const grouped = { rewards, groups, lengths: read.optional(read.counts) };
export const groupedWithLengths = { rewards, groups, lengths };

export const tracker = supplied(read.givenTracker, ['tracker'], (batch) => batch.tracker);
export const labelledGroups = supplied(read.labelled, [], ({ groups, members }) =>
  Array.from(groups, (group) => members[group].label ?? ''),
);

export const tokenIds = supplied(read.perToken(read.integers), ['tokens', 'ids'], (batch) =>
  batch.pack(Int32Array, ({ completionIds }) => completionIds),
);
export const finalRewards = supplied(read.tokenRewards, ['rewards', 'tokens'], (batch) =>
  batch.finalRewards(),
);

const reported = (name: 'logprobs' | 'entropy') =>
  supplied(read.tokenValues, ['tokens', name], (batch) => batch.reported(name));
export const logprobs = reported('logprobs');
export const entropy = reported('entropy');

const logged = (need: Need) => supplied(read.tokenValues, ['tokens', need], (batch) => batch.perToken(need));
export const refLogprobs = logged('ref_logprobs');
export const behaviorLogprobs = logged('behavior');
export const values = logged('logged_values');

export const parents = supplied(read.nodeParents, ['tokens', 'tree'], ({ tree }) => tree.parents);
export const nodeRewards = supplied(read.scores, ['rewards', 'tokens', 'tree'], ({ tree }) => tree.rewards);
export const nodeLengths = supplied(read.counts, ['tokens', 'tree'], ({ tree }) => tree.lengths);
export const trees = supplied(read.labels, ['tokens', 'tree'], ({ tree }) => tree.origins);

/** From a column of the input with a number for each sample. An unscored one gets `unscored`, or 0. */
export const column = <In>(column: string, reader: Reader<In, Vector>, unscored?: number) =>
  supplied(reader, ['columns'], (batch) => batch.perRow(column, unscored), { column });

export const flagColumn = (column: string) =>
  supplied(read.flags, ['columns'], (batch) => Uint8Array.from(batch.perRow(column)), { column });

/** From a column of the input with a list for each sample's tokens. */
export const tokenColumn = (column: string) =>
  supplied(read.tokenValues, ['tokens', 'columns'], (batch) => batch.perToken(column), { column });

export function tokenFlagColumn(column: string) {
  const pack = (batch: Batch) => Uint8Array.from(batch.perToken(column));
  return supplied(read.perToken(read.flags), ['tokens', 'columns'], pack, { column });
}

/**
 * Unweighted, and NaN where a sample lacks one. A reward without parts is the one part 'reward'. One group may
 * well lack a part that has a weight, but a whole batch only if nothing in it is scored.
 */
function packParts({ samples, rewards, isWhole }: Batch, { weights }: AdvantageOptions) {
  const rows = samples.map(({ reward, rewardParts }) => (reward === null ? {} : (rewardParts ?? { reward })));
  const mayLack = !isWhole || rewards.every(Number.isNaN) ? Object.keys(weights ?? {}) : [];
  const names = [...new Set(['reward', ...mayLack, ...rows.flatMap(Object.keys)])];
  // Sums over a run must not depend on which part was seen first.
  if (isWhole) names.sort();
  const part = (name: string) => Float64Array.from(rows, (parts) => Number(ownField(parts, name) ?? NaN));
  return Object.fromEntries(names.map((name) => [name, part(name)]));
}
