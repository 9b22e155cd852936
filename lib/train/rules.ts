// How training has changed since a folder was started, where that would give other weights.

import { MODULE_PATH } from '../envs/runtime/modules.js';
import type { TrainData } from './data.js';
import { behaviorReader, hasLoggedTemperature } from './offline.js';

/** A record without `rules` has those of 1. */
export const TRAINING_RULES = 2;

/** In words, those that this job would meet. */
export function changedRules(rules: number, { method, corpus }: TrainData): string[] {
  if (rules === TRAINING_RULES) return [];
  if (rules > TRAINING_RULES) return ['it was started under the rules of a newer coppice'];
  const { options, isOnline, objective, strategy, estimator } = method;
  const { run } = corpus.scan.source;
  const teacher = objective.objective.teacher?.logits;
  const needs = (input: string) => estimator?.needs.some((need) => need === input);

  /** Whether each row has the logprobs of the policy that wrote it. */
  const logged = new Set<boolean>();
  if (!isOnline && (objective.reads('oldLogprobs') || needs('behavior'))) {
    const readBehavior = behaviorReader(options, run);
    for (const index of corpus.entries.keys()) {
      for (const sample of corpus.at(index).samples)
        if (!sample.stored?.error) logged.add(readBehavior(sample) !== undefined);
    }
  }
  const readsReference =
    objective.reads('refLogprobs') ||
    teacher === 'refLogits' ||
    needs('ref_logprobs') ||
    logged.has(false) ||
    (!isOnline && (teacher === 'oldLogits' || objective.reads('oldMeanLogprobs')));
  const sampler = (isOnline ? strategy?.source : run?.sources.strategy)?.name;

  const changes: [applies: unknown, change: string][] = [
    [
      options.adapter !== undefined && readsReference,
      'the reference policy was the model without `adapter`, and is now the model with it',
    ],
    [
      logged.size === 2,
      "one row without logprobs gave its whole update the reference policy's, and now only itself",
    ],
    [
      logged.size > 0 && run?.job === 'score' && !hasLoggedTemperature(options, run),
      "the run's ref_logprobs stood for the old policy at another `temperature`, and now do not",
    ],
    [
      objective.name === 'prefixRft' && sampler === 'prefixRft',
      '`strategy: prefixRft` and `objective: prefixRft` both picked the tokens of a demonstration, and now one does',
    ],
    [
      isOnline && MODULE_PATH.test(options.strategy),
      "every token was trained at `temperature`, and is now at the one that the strategy's module samples it at",
    ],
  ];
  return changes.flatMap(([applies, change]) => (applies ? change : []));
}
