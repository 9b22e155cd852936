// What a training folder records of its job, and whether another may go on with it.
import { MODULE_PATH } from '../envs/runtime/modules.js';
import { compare, type Request, refuseChanges } from '../jobs/resume.js';
import { samplingSettings } from '../jobs/sampling.js';
import type { TrainData } from './data.js';
import type { Training } from './folder.js';
import type { Method } from './method.js';
import { behaviorReader, hasLoggedTemperature } from './offline.js';
import { adapterShape, evaluationTemperature } from './options.js';

/** A record without `rules` has those of 1. */
export const TRAINING_RULES = 2;

/** Recorded as they are, and as null where they are not given. */
const PLAIN_SETTINGS = [
  ...['mode', 'objectiveOptions', 'advantageOptions', 'minReward', 'holdout', 'evalN', 'limit', 'batchSize'],
  ...['updates', 'epochs', 'learningRate', 'warmupSteps', 'schedule', 'weightDecay', 'maxGradNorm'],
];

/** The options that decide the weights or what the metrics mean. */
export function methodSettings(method: Method): Request['settings'] {
  const { options, objective, strategy, storedAdvantage } = method;
  const { strategyOptions, samplingRounds } = options;
  const { rank = null, alpha = null, targetModules = null } = adapterShape(options) ?? {};
  return {
    ...Object.fromEntries(PLAIN_SETTINGS.map((name) => [name, Object(options)[name] ?? null])),
    objective: objective.name,
    advantage: objective.reads('advantages') ? (storedAdvantage ? 'stored' : options.advantage) : null,
    ...(strategy && { n: strategy.n, strategyOptions, samplingRounds }),
    ...{ rank, alpha, targetModules, evalTemperature: evaluationTemperature(options), noEos: !options.eos },
    ...samplingSettings(options),
  };
}

/** Throws RUN_MISMATCH unless a folder with `done` steps in its latest checkpoint can be brought to `steps`. */
export function checkContinuable(stored: Training, data: TrainData, steps: number, done: number): void {
  const { out, schedule } = data.method.options;
  if (schedule !== 'constant')
    refuseChanges(out, compare(`\`steps\`, which the ${schedule} schedule spans,`, stored.steps, steps));
  if (steps < done) refuseChanges(out, [`\`steps\` is ${steps}, and ${done} are done`]);
  if (steps > done) refuseChanges(out, changedRules(stored.rules ?? 1, data));
}

/** How training has changed since a folder was started, in words, as far as that would give this job other weights. */
function changedRules(rules: number, { method, corpus }: TrainData): string[] {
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
