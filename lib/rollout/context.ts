// What a strategy is handed for one task.

import { tokenIds } from '../core/check.js';
import { invalid } from '../core/errors.js';
import { seededUniforms, taskSeed } from '../core/random.js';
import * as s from '../core/schema.js';
import { SAMPLING_OPTIONS, samplingFields } from '../kernels/sampling-options.js';
import { EpisodeRun, type TaskSettings } from './advance.js';
import { checkEpisode, type Episode, hasEnded, newEpisode } from './episode.js';
import { fork, relink } from './fork.js';
import { GroupScoring } from './group-scoring.js';
import type { AdvanceOptions, StrategyContext } from './strategy.js';

const limit = s.optional(s.integer(0));
const ADVANCE = s.options({
  ...{ tokens: limit, turns: limit, maxEpisodeTokens: limit, pauseAt: samplingFields.stop },
  // The policy checks their values.
  sampling: s.optional(s.options(s.unchecked(...SAMPLING_OPTIONS.filter((name) => name !== 'seed')))),
});
const APPEND = s.options({ train: s.optional(s.boolean, false) });

/** Runs a part of an episode, or a group's reward, once there is room for it. */
export type Admit = <Result>(work: () => Promise<Result>) => Promise<Result>;

export function startTask<Row>(settings: TaskSettings, admit: Admit) {
  const { task, dialogue, sampling, step, signal } = settings;
  const scoreGroup = settings.environments?.scoreGroup;
  const scoring =
    scoreGroup && new GroupScoring((members) => admit(() => scoreGroup(members, signal)), signal);
  const uniform = seededUniforms(taskSeed(sampling.seed, 'strategy', 0));
  const links = new Map<number, Pick<Episode, 'parent' | 'forkAt'>>();
  let draws = 0;
  let wasAborted = false;

  function remembered(episode: Episode): Episode {
    links.set(episode.sample, { parent: episode.parent, forkAt: episode.forkAt });
    return episode;
  }

  async function proceed(episode: Episode, action: (run: EpisodeRun) => Promise<Episode>): Promise<Episode> {
    // A chain of calls need not look for a failure after each.
    if (checkEpisode(episode).finishReason === 'error') return episode;
    if (hasEnded(episode)) throw invalid('episode', 'a new, paused or aborted episode', episode.finishReason);
    const work = admit(() => action(new EpisodeRun(settings, episode)));
    const result = await (scoring?.after(work) ?? work);
    wasAborted ||= result.finishReason === 'abort';
    return result;
  }

  const context: StrategyContext<Row> = {
    task: task.row as Row,
    prompt: task.prompt,
    answer: task.answer,
    sampling,
    step,
    start(options = {}) {
      // `Array.from({ length }, start)` and `map(start)` pass what is no options.
      const { prompt, preface, hint } = Object(options);
      const episode = newEpisode(task.id, task.group, links.size);
      if ((prompt ?? preface ?? hint) !== undefined) episode.progress = { prompt, preface, hint };
      return remembered(episode);
    },
    async advance(episode, given) {
      const isPlain = given == null || typeof given === 'number'; // as from `episodes.map(advance)`
      const options = isPlain ? {} : (s.parse('advance', ADVANCE, given) as AdvanceOptions);
      return proceed(episode, (run) => run.advance(options));
    },
    fork(episode, at, ...more: unknown[]) {
      const isFromMap = Array.isArray(more[0]); // whose index is no position
      return remembered(fork(checkEpisode(episode), links.size, isFromMap ? undefined : at));
    },
    async append(episode, given, options = {}) {
      const { train } = s.parse('append', APPEND, options);
      const piece = typeof given === 'string' ? given : tokenIds('given', given, s.INT32_MAX);
      return proceed(episode, (run) => run.append(piece, train));
    },
    random: () => uniform(draws++),
    encode: (text) => dialogue.encode(s.parse('text', s.string, text)),
    decode: (ids) => dialogue.decode(ids),
  };

  /** Checks what the strategy returned, and mends its tree. */
  async function finish(episodes: unknown): Promise<{ episodes: Episode[]; wasAborted: boolean }> {
    if (!Array.isArray(episodes)) throw invalid('strategy', 'to resolve to an array of episodes', episodes);
    const samples = episodes.map((episode) => checkEpisode(episode).sample);
    if (new Set(samples).size < samples.length)
      throw invalid('strategy', 'each sample once; to go on twice from one episode, fork it', samples);
    const scored: Episode[] = (await scoring?.finish(episodes)) ?? episodes;
    wasAborted ||= scored.some(({ finishReason }) => finishReason === 'abort');
    return { episodes: relink(scored, links), wasAborted };
  }
  return { context, finish };
}
