// Groups of independent samples, and how many each task gets.

import { studentQuantile } from '../../advantages/math/statistics.js';
import { mean, sum } from '../../advantages/math/vector.js';
import * as option from '../../advantages/options.js';
import { invalid } from '../../core/errors.js';
import { haveSignal } from '../../core/passing.js';
import { findQuestion } from '../dialogue.js';
import type { Episode } from '../episode.js';
import type { BatchStrategy, StrategyContext } from '../strategy.js';
import { defineStrategy, isSolved, isWrong, sampleGroup, taskStrategy } from './common.js';

/** `n` independent samples of the prompt, as in GRPO. */
export const group = taskStrategy({ n: option.count(8) }, (context, { n }) => sampleGroup(context, n));

/** DAPO's dynamic sampling: a group of equal rewards is sampled afresh, `rounds` times in all, and then dropped. */
export const dapo = taskStrategy(
  { n: option.count(16, 2), rounds: option.count(1) },
  async (context, { n, rounds }) => {
    for (let round = 0; round < rounds; round++) {
      const episodes = await sampleGroup(context, n);
      // A group that failed or was aborted says nothing about its task, and must be seen.
      if (haveSignal(episodes) || episodes.some(({ reward }) => reward === null)) return episodes;
    }
    return [];
  },
);

/**
 * XRPO: after `initial` samples each, the rest of a batch's `n` a task go where they narrow the estimate of the
 * mean reward most. A task with no success sees solved neighbours first.
 */
export const xrpo = defineStrategy(
  {
    n: option.count(16, 2),
    initial: option.count(4, 2),
    rounds: option.count(2),
    batchSize: option.count(16),
    exploration: option.nonNegative(0.1),
    examples: option.count(2, 0),
  },
  ({ n, initial, rounds, batchSize, exploration, examples }): BatchStrategy => {
    if (n < initial) throw invalid('n', `at least initial, ${initial}`, n);
    return {
      batchSize,
      async run(contexts) {
        let groups = await Promise.all(contexts.map((context) => sampleGroup(context, initial)));
        for (let round = 0, left = (n - initial) * contexts.length; round < rounds; round++) {
          const budget = Math.ceil(left / (rounds - round));
          left -= budget;
          const shares = allocate(groups, budget, exploration);
          const more = contexts.map((context, i) => {
            const preface = solvedExamples(i, contexts, groups, examples);
            return sampleGroup(context, shares[i], { preface });
          });
          groups = (await Promise.all(more)).map((added, i) => [...groups[i], ...added]);
        }
        return groups;
      },
    };
  },
);

function allocate(groups: readonly Episode[][], budget: number, exploration: number): number[] {
  const deviations = groups.map((episodes) => deviation(episodes.flatMap(({ reward }) => reward ?? [])));
  const shares = groups.map(() => 0);
  for (let given = 0; given < budget; given++) {
    const priorities = groups.map(({ length }, i) => {
      const size = length + shares[i];
      const narrowing = deviations[i] * (halfWidth(size) - halfWidth(size + 1));
      return narrowing + exploration * Math.sqrt(Math.log(1 + Math.max(given, 1)) / size);
    });
    shares[priorities.indexOf(Math.max(...priorities))]++;
  }
  return shares;
}

function deviation(values: readonly number[]): number {
  if (values.length < 2) return 0;
  const centre = mean(values);
  return Math.sqrt(sum(values.map((value) => (value - centre) ** 2)) / (values.length - 1));
}

/** Of the 95% interval around the mean of `size` values with deviation 1. */
function halfWidth(size: number): number {
  return studentQuantile(size - 1) / Math.sqrt(size);
}

/** A preface for task `index`, if all its samples are wrong: the solved tasks that share most words with it. */
function solvedExamples(index: number, tasks: readonly StrategyContext[], groups: Episode[][], most: number) {
  if (!groups[index].every(isWrong)) return undefined;
  const questions = tasks.map(({ prompt }) => findQuestion(prompt));
  const own = distinctWords(questions[index] ?? '');
  const solved = groups.flatMap((episodes, i) => {
    const [question, solution] = [questions[i], episodes.find(isSolved)];
    if (question === undefined || !solution) return [];
    const words = distinctWords(question);
    const common = [...words].filter((word) => own.has(word)).length;
    const likeness = common / (words.size + own.size - common || 1);
    return { likeness, text: `${question}\n${solution.text.trim()}\n\n` };
  });
  const examples = solved.sort((a, b) => b.likeness - a.likeness).slice(0, most);
  if (examples.length === 0 || questions[index] === undefined) return undefined;
  return `Solved examples:\n\n${examples.map(({ text }) => text).join('')}Now solve this:\n\n`;
}

function distinctWords(text: string): Set<string> {
  return new Set(text.toLowerCase().match(/[\p{L}\p{N}]+/gu));
}
