// The policies that wrote a batch, for what its episodes lack and for objectives that read whole distributions.

import { CoppiceError } from '../core/errors.js';
import type { PackedEpisodes } from './packing.js';

export interface Scores {
  logprobs: Float32Array;
  meanLogprobs: Float32Array;
  /** [token][hidden], if they were asked for. */
  hidden?: Float32Array;
}

/** One forward pass of some policy, over the tokens of `mask`. */
export type Scorer = (mask: Uint8Array) => Promise<Scores>;

/** Tokens of one episode and one version, which one policy wrote. */
type Stretch = number[];

function stretchesOf({ episodes, batch }: PackedEpisodes, hasLogprobs: boolean): Stretch[] {
  return episodes.flatMap(({ lossMask, logprobs, versions }, i) => {
    if ((logprobs !== null) !== hasLogprobs) return [];
    const byVersion = new Map<number | undefined, Stretch>();
    for (const [t, bit] of lossMask.entries()) {
      const place = batch.offsets[i] + t;
      if (bit && !byVersion.get(versions?.[t])?.push(place)) byVersion.set(versions?.[t], [place]);
    }
    return [...byVersion.values()];
  });
}

function maskOf(stretches: readonly Stretch[], { batch }: PackedEpisodes): Uint8Array {
  const mask = new Uint8Array(batch.mask.length);
  for (const place of stretches.flat()) mask[place] = 1;
  return mask;
}

/** The episodes' own logprobs, and those of `standIn` for the episodes without. */
export async function oldLogprobsOf(packed: PackedEpisodes, standIn: Scorer): Promise<Float32Array> {
  const filled = packed.logprobs.slice();
  const lacking = stretchesOf(packed, false);
  if (lacking.length === 0) return filled;
  const { logprobs } = await standIn(maskOf(lacking, packed));
  for (const place of lacking.flat()) filled[place] = logprobs[place];
  return filled;
}

/**
 * The scores of each token under the first of `candidates` that gives its episode's logprobs bit for bit. Versions
 * could not tell, since every engine counts its own. An episode without logprobs goes to `standIn`, and so does one
 * that no candidate wrote if `takesAny`.
 */
export async function oldScoresOf(
  packed: PackedEpisodes,
  { candidates, standIn, takesAny }: { candidates: readonly Scorer[]; standIn: Scorer; takesAny: boolean },
): Promise<Omit<Scores, 'logprobs'>> {
  const places = packed.logprobs.length;
  const found: Omit<Scores, 'logprobs'> = { meanLogprobs: new Float32Array(places) };
  const take = ({ meanLogprobs, hidden }: Scores, stretch: Stretch) => {
    for (const place of stretch) {
      found.meanLogprobs[place] = meanLogprobs[place];
      if (!hidden) continue;
      const width = hidden.length / places;
      found.hidden ??= new Float32Array(hidden.length);
      found.hidden.set(hidden.subarray(place * width, (place + 1) * width), place * width);
    }
  };

  let open = stretchesOf(packed, true);
  for (const score of candidates) {
    if (open.length === 0) break;
    const scores = await score(maskOf(open, packed));
    open = open.filter((stretch) => {
      const isIts = stretch.every((place) => scores.logprobs[place] === packed.logprobs[place]);
      if (isIts) take(scores, stretch);
      return !isIts;
    });
  }
  if (open.length > 0 && !takesAny) {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      "episodes: the objective reads the old policy's whole distribution, and no adapter that the learner keeps " +
        'gives the logprobs of some episodes. Pass it in `inputs`, or let `oldPolicy` stand in',
    );
  }
  const rest = [...open, ...stretchesOf(packed, false)];
  if (rest.length > 0) take(await standIn(maskOf(rest, packed)), rest.flat());
  return found;
}
