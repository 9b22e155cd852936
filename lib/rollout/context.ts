// What a strategy is handed for one task.

import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';
import { seededUniforms, taskSeed } from '../core/random.js';
import { type Setting, Stretch } from './advance.js';
import { type Episode, newEpisode } from './episode.js';
import { fork, relink } from './fork.js';
import { GroupScoring } from './group-scoring.js';
import { SAMPLING_OPTIONS } from './sampling.js';
import type { AdvanceOptions, StrategyContext } from './strategy.js';

export interface TaskRun<Row> {
  context: StrategyContext<Row>;
  /** Checks what the strategy returned, and mends its tree. */
  finish(episodes: unknown): Promise<{ episodes: Episode[]; wasAborted: boolean }>;
}

/** `admit` runs a stretch of an episode, or a group's reward, once there is room for it. */
export function taskRun<Row>(
  setting: Setting,
  step: number,
  admit: <Result>(work: () => Promise<Result>) => Promise<Result>,
): TaskRun<Row> {
  const { task, dialogue, sampling, signal } = setting;
  const scoreGroup = setting.environments?.scoreGroup;
  const scoring =
    scoreGroup && new GroupScoring((members) => admit(() => scoreGroup(members, signal)), signal);
  const uniform = seededUniforms(taskSeed(sampling.seed, 'strategy', 0));
  const links = new Map<number, Pick<Episode, 'parent' | 'forkAt'>>();
  let draws = 0;
  let wasAborted = false;

  function noted(episode: Episode): Episode {
    links.set(episode.sample, { parent: episode.parent, forkAt: episode.forkAt });
    return episode;
  }

  async function go(episode: Episode, action: (stretch: Stretch) => Promise<Episode>): Promise<Episode> {
    // A chain of calls need not look for a failure after each.
    if (checkEpisode(episode).finishReason === 'error') return episode;
    if (episode.finishReason !== null && episode.finishReason !== 'abort') {
      throw invalid('episode', 'a new, paused or aborted episode', episode.finishReason);
    }
    const stretch = admit(() => action(new Stretch(setting, episode)));
    const result = await (scoring?.after(stretch) ?? stretch);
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
      return noted(
        (prompt ?? preface ?? hint) === undefined
          ? episode
          : { ...episode, progress: { prompt, preface, hint } },
      );
    },
    async advance(episode, given) {
      const options = typeof given === 'number' ? {} : checkAdvance(given ?? {}); // `episodes.map(advance)`
      return go(episode, (stretch) => stretch.advance(options));
    },
    fork(episode, at, ...more: unknown[]) {
      const isFromMap = Array.isArray(more[0]); // whose index is no position
      return noted(fork(checkEpisode(episode), links.size, isFromMap ? undefined : at));
    },
    async append(episode, given, options = {}) {
      const { train = false } = check.options('append', options, ['train']);
      const piece = typeof given === 'string' ? given : check.tokenIds('given', given, check.INT32_MAX);
      return go(episode, (stretch) => stretch.append(piece, check.boolean('train', train)));
    },
    random: () => uniform(draws++),
    encode: (text) => dialogue.encode(check.string('text', text)),
    decode: (ids) => dialogue.decode(ids),
  };

  return {
    context,
    async finish(episodes) {
      if (!Array.isArray(episodes)) throw invalid('strategy', 'to resolve to an array of episodes', episodes);
      const samples = episodes.map((episode) => checkEpisode(episode).sample);
      if (new Set(samples).size < samples.length) {
        throw invalid('strategy', 'each sample once; to go on twice from one episode, fork it', samples);
      }
      const scored: Episode[] = (await scoring?.finish(episodes)) ?? episodes;
      wasAborted ||= scored.some(({ finishReason }) => finishReason === 'abort');
      return { episodes: relink(scored, links), wasAborted };
    },
  };
}

export function checkEpisode(episode: Episode): Episode {
  if (episode?.completionIds instanceof Int32Array) return episode;
  throw invalid('episode', 'an episode, from start(), fork() or advance()', episode);
}

function checkAdvance(options: AdvanceOptions): AdvanceOptions {
  const { pauseAt = [], sampling = {} } = check.options('advance', options, [
    'tokens',
    'turns',
    'pauseAt',
    'maxEpisodeTokens',
    'sampling',
  ]);
  for (const name of ['tokens', 'turns', 'maxEpisodeTokens'] as const) {
    if (options[name] !== undefined) check.integer(name, options[name], 0);
  }
  if ([pauseAt].flat().some((text) => typeof text !== 'string' || text === '')) {
    throw invalid('pauseAt', 'a non-empty string, or an array of them', pauseAt);
  }
  check.options(
    'sampling',
    sampling,
    SAMPLING_OPTIONS.filter((name) => name !== 'seed'),
  );
  return options;
}
