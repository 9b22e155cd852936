// The inputs that samples can supply: each is a reader, with what it needs of samples and how it is packed from them.
import type * as s from '../core/schema.js';
import type { Batch } from './batch.js';
import type { Tracker } from './blocks/tracker.js';
import type { Vector } from './math/vector.js';
import type { Floats, Numbers, Reader } from './readers.js';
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

export interface Source<In = unknown> extends Requirements {
  /** The input column that it reads. */
  column?: string;
  pack(batch: Batch, options: AdvantageOptions): In;
}

export function sourced<In, Out, L>(
  reader: Reader<In, Out, L>,
  source: Source<NoInfer<In>>,
): Reader<In, Out, L> {
  return Object.assign((name: string, value: In, layout: L) => reader(name, value, layout), { source });
}

function supplied<In, Out, L>(
  reader: Reader<In, Out, L>,
  needs: Need[],
  pack: Source<NoInfer<In>>['pack'],
  column?: string,
) {
  return sourced(reader, { needs, pack, column });
}

export const rewards = supplied(read.scores, ['rewards'], (batch) => batch.rewards);
export const unitRewards = supplied(
  read.floats({ absent: true, min: 0, max: 1 }),
  ['rewards'],
  (batch) => batch.rewards,
);
export const parts = supplied(read.namedScores, ['rewards', 'parts'], (batch, { weights }) =>
  batch.parts(Object.keys(weights ?? {})),
);
export const groups = supplied(read.labels, [], (batch) => batch.groups);
export const lengths = supplied(read.counts, ['tokens'], (batch) => batch.lengths());
export const answers = supplied(read.answerLabels, ['answers'], (batch) =>
  batch.samples.map(({ answer = '' }) => answer),
);

/** What most methods take. */
export const grouped = { rewards, groups, lengths: read.optional(read.counts) };
export const groupedWithLengths = { rewards, groups, lengths };

export const tracker = supplied(read.givenTracker, ['tracker'], (batch) => batch.tracker as Tracker);
export const labelledGroups = supplied(read.labelled, [], (batch) => batch.labels());

export const tokenIds = supplied(read.ids, ['tokens', 'ids'], (batch) => batch.tokenIds());
export const finalRewards = supplied(read.tokenRewards, ['rewards', 'tokens'], (batch) =>
  batch.finalRewards(),
);
export const logprobs = supplied(read.tokenValues, ['tokens', 'logprobs'], (batch) =>
  batch.reported('logprobs'),
);
export const entropy = supplied(read.tokenValues, ['tokens', 'entropy'], (batch) =>
  batch.reported('entropy'),
);

const logged = (need: Need) => supplied(read.tokenValues, ['tokens', need], (batch) => batch.perToken(need));
export const refLogprobs = logged('ref_logprobs');
export const behaviorLogprobs = logged('behavior');
export const values = logged('logged_values');

export const parents = supplied(read.nodeParents, ['tokens', 'tree'], ({ tree }) => tree.parents);
export const nodeRewards = supplied(read.scores, ['rewards', 'tokens', 'tree'], ({ tree }) => tree.rewards);
export const nodeLengths = supplied(read.counts, ['tokens', 'tree'], ({ tree }) => tree.lengths);
export const trees = supplied(read.labels, ['tokens', 'tree'], ({ tree }) => tree.origins);

/** From a column of the input with a number for each sample. An unscored one gets `unscored`, or 0. */
export const column = <In extends Floats | Numbers>(
  name: string,
  reader: Reader<In, Vector>,
  unscored?: number,
) => supplied(reader, ['columns'], (batch) => batch.perRow(name, unscored) as In, name);

export const flagColumn = (name: string) =>
  supplied(read.flags, ['columns'], (batch) => Uint8Array.from(batch.perRow(name)), name);

/** From a column of the input with a list for each sample's tokens. */
export const tokenColumn = (name: string) =>
  supplied(read.tokenValues, ['tokens', 'columns'], (batch) => batch.perToken(name), name);

export const tokenFlagColumn = (name: string) =>
  supplied(
    read.perToken(read.flags),
    ['tokens', 'columns'],
    (batch) => Uint8Array.from(batch.perToken(name)),
    name,
  );
