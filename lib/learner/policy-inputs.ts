// The inputs of an objective that come from other policies: the reference, and those that wrote the batch.
import { badOptions } from '../core/errors.js';
import { groupBy } from '../core/lists.js';
import type { LoadedAdapter } from '../engine/versions.js';
import type { LoraModule } from '../model/adapter.js';
import type { PackedEpisodes } from './packing.js';

export interface EarlierAdapter {
  modules: readonly LoraModule[];
  version: number;
}

export interface Policies {
  current: LoadedAdapter;
  /** Undefined for the model without an adapter. */
  reference: LoadedAdapter | undefined;
  /** Adapters that sampled before they were replaced, the latest first. */
  earlier: readonly EarlierAdapter[];
}

export interface Scores {
  logprobs: Float32Array;
  meanLogprobs: Float32Array;
  /** [token][hidden], if they were asked for. */
  hidden?: Float32Array;
}

/** One forward pass over the tokens of `mask`. */
export type Scorer = (
  policy: LoadedAdapter | EarlierAdapter | undefined,
  mask: Uint8Array,
  options?: { wantsHidden?: boolean; wantsMean?: boolean },
) => Promise<Scores>;

/** `hidden` stands for the teacher's logits, where the teacher is one of these policies. */
export async function addPolicyInputs(packed: PackedEpisodes, policies: Policies, score: Scorer) {
  const { episodes, objective, needs } = packed;
  const { oldPolicy = 'current' } = packed.options;
  const batch = { ...packed.batch };
  const lacks = (name: string) => (needs.reads(name) || objective.teacher?.logits === name) && !batch[name];

  let reference: Scores | undefined;
  if (lacks('refLogprobs') || lacks('refLogits')) {
    reference = await score(policies.reference, batch.mask, { wantsHidden: lacks('refLogits') });
    batch.refLogprobs ??= reference.logprobs;
  }

  const hasSampling = !batch.samplingLogprobs && episodes.some(({ samplingLogprobs }) => samplingLogprobs);
  const readsOld = needs.reads('oldLogprobs') || (hasSampling && needs.reads('samplingLogprobs'));
  if (batch.oldLogprobs == null && (readsOld || episodes.every(({ logprobs }) => logprobs))) {
    const filled = packed.logprobs.slice();
    const unlogged = splitByVersion(packed, false).flat();
    if (unlogged.length > 0) {
      const known = oldPolicy === 'reference' ? reference : undefined;
      const { logprobs } = known ?? (await score(policies[oldPolicy], toMask(unlogged, packed)));
      for (const token of unlogged) filled[token] = logprobs[token];
    }
    batch.oldLogprobs = filled;
  }
  if (hasSampling) {
    // An episode without them counts as drawn from the old policy itself.
    const sampling = Float32Array.from(batch.oldLogprobs ?? packed.logprobs);
    for (const [i, { samplingLogprobs }] of episodes.entries())
      sampling.set(samplingLogprobs ?? [], batch.offsets[i]);
    batch.samplingLogprobs = sampling;
  }

  if (!lacks('oldMeanLogprobs') && !lacks('oldLogits')) return { batch, hidden: reference?.hidden };
  const options = { wantsHidden: lacks('oldLogits'), wantsMean: true };
  const old = await scoreUnderWriters(packed, policies, (policy, mask) => score(policy, mask, options));
  batch.oldMeanLogprobs ??= old.meanLogprobs;
  return { batch, hidden: reference?.hidden ?? old.hidden };
}

/**
 * Scores each token under the first policy that gives its episode's logprobs bit for bit. Versions are only a hint,
 * since every engine counts its own. `oldPolicy` scores episodes without logprobs, and if it was named, also those
 * that none of the policies wrote.
 */
async function scoreUnderWriters(packed: PackedEpisodes, policies: Policies, score: Scorer) {
  const { oldPolicy } = packed.options;
  const { length } = packed.logprobs;
  const found: Omit<Scores, 'logprobs'> = { meanLogprobs: new Float32Array(length) };
  const take = ({ meanLogprobs, hidden }: Scores, tokens: readonly number[]) => {
    for (const token of tokens) {
      found.meanLogprobs[token] = meanLogprobs[token];
      if (!hidden) continue;
      const width = hidden.length / length;
      found.hidden ??= new Float32Array(hidden.length);
      found.hidden.set(hidden.subarray(token * width, (token + 1) * width), token * width);
    }
  };

  const versions = new Set(packed.episodes.flatMap(({ versions }) => [...new Set(versions)]));
  const isLikely = (policy?: { version: number }) => versions.has(policy?.version ?? 0);
  const candidates = [...new Set([policies.current, ...policies.earlier, policies.reference, undefined])];
  let unmatched = splitByVersion(packed, true);
  for (const policy of [...candidates.filter(isLikely), ...candidates.filter((each) => !isLikely(each))]) {
    if (unmatched.length === 0) break;
    const scores = await score(policy, toMask(unmatched.flat(), packed));
    unmatched = unmatched.filter((tokens) => {
      const matches = tokens.every((token) => scores.logprobs[token] === packed.logprobs[token]);
      if (matches) take(scores, tokens);
      return !matches;
    });
  }
  if (unmatched.length > 0 && !oldPolicy) {
    throw badOptions(
      "episodes: the objective reads the old policy's whole distribution, and no adapter that the learner keeps " +
        'gives the logprobs of some episodes. Pass it in `inputs`, or let `oldPolicy` stand in',
    );
  }
  const rest = [...unmatched, ...splitByVersion(packed, false)].flat();
  if (rest.length > 0) take(await score(policies[oldPolicy ?? 'current'], toMask(rest, packed)), rest);
  return found;
}

/** The batch's unmasked tokens, in sets of one episode and one version. One policy wrote each set. */
function splitByVersion({ episodes, batch }: PackedEpisodes, withLogprobs: boolean): number[][] {
  return episodes.flatMap(({ lossMask, logprobs, versions }, i) => {
    if ((logprobs !== null) !== withLogprobs) return [];
    const unmasked = [...lossMask.keys()].filter((t) => lossMask[t]);
    const sets = groupBy(unmasked, (t) => versions?.[t]);
    return Array.from(sets.values(), (set) => set.map((t) => batch.offsets[i] + t));
  });
}

function toMask(tokens: readonly number[], { batch }: PackedEpisodes): Uint8Array {
  const mask = new Uint8Array(batch.mask.length);
  for (const token of tokens) mask[token] = 1;
  return mask;
}
