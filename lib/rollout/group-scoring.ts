// Rewards that see a whole group, for strategies that only know single episodes.
import type { GroupMember, OpenEnvironments } from '../envs/runtime/open.js';
import type { Ending, Episode } from './episode.js';

type Score = NonNullable<OpenEnvironments['scoreGroup']>;

/**
 * An episode that ends waits until no other of its task is advancing, and all that waited are scored together. So a
 * strategy sees whole rewards after each round. What it finally returns is scored again, unless it is one such round.
 */
export class GroupScoring {
  #advancing = 0;
  #waiting: { episode: Episode; resolve(scored: Promise<Episode>): void }[] = [];
  /** The samples of each round, as text. */
  readonly #rounds = new Set<string>();

  constructor(
    private readonly score: (members: Parameters<Score>[0]) => ReturnType<Score>,
    private readonly signal: AbortSignal,
  ) {}

  async after(advance: Promise<Episode>): Promise<Episode> {
    this.#advancing++;
    const episode = await advance.finally(() => {
      // Not at once: a strategy may take a paused episode further, in the same round.
      if (--this.#advancing === 0) setImmediate(() => this.#endRound());
    });
    return isMember(episode) ? new Promise((resolve) => this.#waiting.push({ episode, resolve })) : episode;
  }

  async finish(episodes: readonly Episode[]): Promise<Episode[]> {
    const members = episodes.filter(isMember);
    const isScored = members.length === 0 || this.#rounds.has(roundKey(members));
    const scored = isScored ? new Map() : await this.#scored(members);
    const all = episodes.map((episode): Episode => scored.get(episode.sample) ?? episode);
    // A resumed group is scored anew, and needs what its finished members were given.
    if (all.some(({ finishReason }) => finishReason === 'abort')) return all;
    return all.map(({ groupMember, ...episode }) => episode);
  }

  #endRound(): void {
    if (this.#advancing > 0 || this.#waiting.length === 0) return;
    const waiting = this.#waiting.splice(0);
    const scored = this.#scored(waiting.map(({ episode }) => episode));
    for (const { episode, resolve } of waiting)
      resolve(scored.then((all) => all.get(episode.sample) as Episode));
  }

  /** By sample. */
  async #scored(episodes: readonly Episode[]): Promise<Map<number, Episode>> {
    const members = episodes.toSorted((a, b) => a.sample - b.sample);
    const results = await this.score(members.map(({ groupMember }) => groupMember as GroupMember));
    this.#rounds.add(roundKey(members));
    const scored = members.map((episode, i) =>
      this.signal.aborted ? awaitingReward(episode) : { ...episode, ...results[i] },
    );
    return new Map(scored.map((episode) => [episode.sample, episode]));
  }
}

function awaitingReward(episode: Episode): Episode {
  const progress = { ...episode.progress, ending: episode.finishReason as Ending };
  return { ...episode, finishReason: 'abort', reward: null, rewardParts: null, progress };
}

/** A fork has its parent's entry until it ends itself. */
function isMember({ groupMember, finishReason }: Episode): boolean {
  return groupMember !== undefined && (finishReason === 'stop' || finishReason === 'length');
}

function roundKey(episodes: readonly Episode[]): string {
  const samples = Uint32Array.from(episodes, ({ sample }) => sample);
  return samples.sort().join();
}
