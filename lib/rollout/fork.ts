// Forks of episodes, and the links between them.

import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { type Episode, hasEnded, truncated, UNFINISHED } from './episode.js';

export function fork(parent: Episode, sample: number, at = parent.completionIds.length): Episode {
  const { completionIds, progress = {} } = parent;
  s.parse('at', s.integer(0, completionIds.length), at);
  const link = { sample, parent: parent.sample, forkAt: at };
  const child: Episode = { ...truncated(parent, at), ...link, ...UNFINISHED, estimate: undefined };
  if (at === completionIds.length && !hasEnded(parent)) return child;

  const turns = parent.turns?.filter(({ start, replyEnd }) => start < at && replyEnd <= at) ?? null;
  const open = parent.turns?.[turns?.length ?? 0];
  if (at > 0 && (at === completionIds.length || (open && at > open.start && at >= open.end))) {
    throw invalid('at', 'the position of a token that the policy wrote, or the end of a paused episode', at);
  }
  const states = progress.states?.slice(0, (turns?.length ?? 0) + 1);
  const { prompt, preface, hint, tools } = progress;
  const forked = { ...child, turns, text: '', progress: { prompt, preface, hint, tools, states } };
  return states ? { ...forked, state: states.at(-1) } : forked;
}

type Link = Pick<Episode, 'parent' | 'forkAt'>;

/**
 * A strategy may leave episodes out, and then the links of the others would point nowhere. This ties each to the
 * earlier one with which it shares most by descent. `links` are those of all the task's episodes, by sample.
 */
export function relink(kept: readonly Episode[], links: ReadonlyMap<number, Link>): Episode[] {
  const samples = new Set(kept.map(({ sample }) => sample));
  if (kept.every(({ parent }) => parent === null || samples.has(parent))) return [...kept];

  /** By sample, the kept episodes so far that descend from it or are it, and how many of its ids each has. */
  const descendants = new Map<number, { sample: number; shared: number }[]>();
  const linked = new Map<number, Link>();
  for (const episode of kept.toSorted((a, b) => a.sample - b.sample)) {
    let best: Link = { parent: null, forkAt: null };
    let shared = episode.completionIds.length;
    for (let sample: number | null = episode.sample; sample !== null; ) {
      const others = descendants.get(sample) ?? [];
      for (const other of others) {
        const forkAt = Math.min(shared, other.shared);
        if (forkAt > (best.forkAt ?? -1)) best = { parent: other.sample, forkAt };
      }
      others.push({ sample: episode.sample, shared });
      descendants.set(sample, others);
      const link: Link | undefined = links.get(sample);
      shared = Math.min(shared, link?.forkAt ?? 0);
      sample = link?.parent ?? null;
    }
    linked.set(episode.sample, best);
  }
  return kept.map((episode) => ({ ...episode, ...linked.get(episode.sample) }));
}
