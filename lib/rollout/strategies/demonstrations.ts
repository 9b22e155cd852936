// Strategies that lean on a worked solution in the task.

import { countOfShare } from '../../advantages/math/statistics.js';
import * as option from '../../advantages/options.js';
import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { sameName } from '../../text/names.js';
import { badInput } from '../../text/record.js';
import type { Episode } from '../episode.js';
import type { ChecksRows, Strategy, StrategyContext } from '../strategy.js';
import { defineStrategy, isWrong, nonEmptyList, perToken, sampleGroup, times } from './common.js';

const USUAL_COLUMNS = ['demonstration', 'completion', 'response', 'solution'];
const column = s.optional(s.string);

/** DR-PO: an episode starts from a random prefix of the demonstration, which is masked. */
export const drPo = defineStrategy(
  { n: option.count(8), probability: option.share(1), column },
  ({ n, probability, column }): Strategy =>
    withDemonstration(column, async (context, demonstration) => {
      const { start, append, advance, random } = context;
      const ids = await context.encode(demonstration);
      const longest = longestPrefix(context, ids);
      const episodes = times(n, async () => {
        const length = random() < probability && longest > 0 ? 1 + Math.floor(random() * longest) : 0;
        return advance(await append(start(), ids.subarray(0, length)));
      });
      return Promise.all(episodes);
    }),
);

/**
 * Prefix-RFT: `prefixed` of the group start from a share of the demonstration between `low` and `high`, and are
 * trained on at its most uncertain tokens. Over `decaySteps` the lower bound falls from `high` along a cosine.
 */
export const prefixRft = defineStrategy(
  {
    n: option.count(8),
    prefixed: option.count(1),
    low: option.share(0.05),
    high: option.share(0.95),
    decaySteps: option.count(0, 0),
    trained: option.share(0.2),
    column,
  },
  ({ n, prefixed, low, high, decaySteps, trained, column }): Strategy => {
    if (low > high) throw invalid('low', `at most high, ${high}`, low);
    return withDemonstration(column, async (context, demonstration) => {
      const { start, append, advance, random, step } = context;
      const ids = await context.encode(demonstration);
      const ahead = step < decaySteps ? (1 + Math.cos((Math.PI * step) / decaySteps)) / 2 : 0;
      const floor = low + (high - low) * ahead;
      const episodes = times(n, async (i) => {
        if (i >= prefixed) return advance(start());
        const wanted = Math.floor(ids.length * (floor + random() * (high - floor)));
        const prefix = ids.subarray(0, Math.min(wanted, longestPrefix(context, ids)));
        return advance(keepUncertain(await append(start(), prefix, { train: true }), trained));
      });
      return Promise.all(episodes);
    });
  },
);

function keepUncertain(episode: Episode, share: number): Episode {
  const entropy = perToken(episode, 'entropy');
  const ranked = [...entropy.keys()].sort((a, b) => entropy[b] - entropy[a]);
  const lossMask = new Uint8Array(ranked.length);
  for (const at of ranked.slice(0, countOfShare(share, ranked.length))) lossMask[at] = 1;
  return { ...episode, lossMask };
}

/** GHPO: while a whole group is wrong, it is sampled again with more of the solution as a hint in the prompt. */
export const ghpo = defineStrategy(
  {
    n: option.count(8),
    hints: s.optional(nonEmptyList(s.fraction), [0.25, 0.5, 0.75]),
    hintHeading: s.optional(s.string, '\n\nA solution begins like this:\n'),
    column,
  },
  ({ n, hints, hintHeading, column }): Strategy =>
    withDemonstration(column, async (context, demonstration) => {
      const solution = [...demonstration];
      let episodes = await sampleGroup(context, n);
      for (const share of hints) {
        if (!episodes.every(isWrong)) break;
        const hint = solution.slice(0, Math.floor(share * solution.length)).join('');
        episodes = await sampleGroup(context, n, { hint: hintHeading + hint });
      }
      return episodes;
    }),
);

/** The policy always has a token left to write. */
function longestPrefix({ sampling }: StrategyContext, ids: Int32Array): number {
  return Math.max(Math.min(ids.length, sampling.maxTokens ?? Infinity) - 1, 0);
}

/** Failing the usual columns it takes the answer, since GSM8K's is a worked solution. */
function withDemonstration(
  column: string | undefined,
  run: (context: StrategyContext, demonstration: string) => Promise<Episode[]>,
): Strategy & ChecksRows {
  const names = column === undefined ? USUAL_COLUMNS : [column];
  const find = (row: object, answer: unknown): string | undefined => {
    const values = names.map((name) => Object.entries(row).find(([key]) => sameName(key, name))?.[1]);
    if (column === undefined) values.push(answer);
    return values.find((value) => typeof value === 'string' && value !== '');
  };
  const missing = (row: object) =>
    `no demonstration: expected text in ${names.map((name) => `'${name}'`).join(' or ')}, got the columns ` +
    `[${Object.keys(row).join(', ')}]; name its column with the strategy's option 'column'`;

  const strategy: Strategy = async (context) => {
    const demonstration = find(context.task as object, context.answer);
    if (demonstration === undefined) throw badInput(missing(context.task as object));
    return run(context, demonstration);
  };
  return Object.assign(strategy, {
    checkRow: (row: object, answer: unknown) => (find(row, answer) ? undefined : missing(row)),
  });
}
