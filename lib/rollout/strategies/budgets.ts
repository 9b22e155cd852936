import { invalid } from '../../core/errors.js';
import type { Episode } from '../episode.js';
import type { Strategy } from '../strategy.js';
import { advanceAll, isPaused, shareOfMaxTokens, times } from './common.js';
import { count, defineStrategy, list, optional, text } from './options.js';

/**
 * BRPO: `n` traces of thought are cut at every budget, closed, and summed up in a few answers. The rows are those
 * answers, trace by trace and budget by budget. The budgets default to quarters of `maxTokens`.
 */
export const brpo = defineStrategy(
  {
    n: count(8),
    budgets: optional(list(count(1), [])),
    summaries: count(4),
    summaryTokens: count(128),
    endOfThinking: text('</think>'),
    answerHeading: text('\n\n**Final Answer**\n\n'),
  },
  ({ n, budgets: given, summaries, summaryTokens, endOfThinking, answerHeading }): Strategy => {
    if (given?.some((budget, i) => i > 0 && budget <= given[i - 1]))
      throw invalid('budgets', 'a rising list', given);

    return async (context) => {
      const budgets = given ?? times(4, (i) => shareOfMaxTokens(context, (i + 1) / 4, 8000));
      const tokens = budgets[budgets.length - 1];
      // One token of room, so that the trace pauses at its budget and is not scored.
      const options = { tokens, pauseAt: endOfThinking || [], sampling: { maxTokens: tokens + 1 } };
      const traces = await advanceAll(
        context,
        times(n, () => context.start()),
        options,
      );

      async function summarize(trace: Episode, index: number): Promise<Episode> {
        const budget = budgets[index];
        const length = trace.turns?.[0]?.end ?? trace.completionIds.length;
        // A trace that ended its turn is kept without the token that did so.
        const whole = isPaused(trace) && !trace.turns?.length ? length : Math.max(length - 1, 0);
        const isClosed = budget >= length && endOfThinking !== '' && trace.text.includes(endOfThinking);
        const closing = isClosed ? answerHeading : `...\n${endOfThinking}${answerHeading}`;
        const cut = { budget: index, budgets: budgets.length, at: Math.min(budget, whole) };
        const closed = await context.append(context.fork(trace, cut.at), closing);
        const maxTokens = closed.completionIds.length + summaryTokens;
        const summary = await context.advance(closed, { sampling: { maxTokens } });
        return { ...summary, progress: { ...summary.progress, cut } };
      }
      const cuts = traces.flatMap((trace) => budgets.map((_, index) => ({ trace, index })));
      return Promise.all(cuts.flatMap(({ trace, index }) => times(summaries, () => summarize(trace, index))));
    };
  },
);
