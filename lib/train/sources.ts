// Where a job's batches and evaluations come from, once its model is loaded.

import { CoppiceError } from '../core/errors.js';
import type { Engine } from '../engine/engine.js';
import type { OpenEnvironments } from '../envs/runtime/open.js';
import type { JobPolicy } from '../jobs/models.js';
import { planOf } from '../jobs/sampling.js';
import { Encoder } from '../jobs/score/encoder.js';
import { checkFit } from '../jobs/score/score.js';
import type { Learner } from '../learner/learner.js';
import type { TrainData } from './data.js';
import { type Evaluator, lossEvaluator, rewardEvaluator } from './evaluation.js';
import type { Training } from './folder.js';
import { openLogReader } from './offline.js';
import { type Feed, onlineFeed } from './online.js';
import { type Selection, type Split, splitOf } from './split.js';

export type LocalModel = JobPolicy & { engine: Engine };

/** Refuses data that the model cannot read, and parts the rest. */
export async function fitAndSplit(
  { method: { job }, corpus, evalData }: TrainData,
  model: LocalModel,
  environments: OpenEnvironments | undefined,
): Promise<Split> {
  for (const { source, survey, hasConversations } of [corpus, evalData ?? []].flat()) {
    if (survey) await checkFit(job, source, survey, model);
    if (hasConversations && !environments?.interactive && !(await model.hasChatTemplate())) {
      const problem = `${source.name} holds messages, but ${job.model} has no chat template`;
      throw new CoppiceError('INVALID_INPUT', problem);
    }
  }
  const encoder = model.tokenizer && (await Encoder.open(model.tokenizer, model.engine.model.eosTokens, job));
  return splitOf(corpus, { evalData, holdout: job.holdout }, encoder);
}

interface Parts {
  model: LocalModel;
  learner: Learner;
  environments: OpenEnvironments | undefined;
  training: Training;
  heldOut: Selection | undefined;
  onWarning(message: string): void;
}

export async function openSources(
  { method, corpus }: TrainData,
  { model, learner, environments, training, heldOut, onWarning }: Parts,
): Promise<{ feed: Feed; evaluator: Evaluator | undefined }> {
  const { job } = method;
  const { engine } = model;
  const seed = training.settings.seed as number;
  // Advantages wait for the whole batch.
  const plan = await planOf(
    job,
    { model, environments, estimator: (episodes) => [...episodes], seed, startedAt: training.startedAt },
    { onWarning },
  );
  const { reference } = learner;
  const sampling = { ...plan, policy: learner };
  const byReward = heldOut && environments && rewardEvaluator(heldOut, job, sampling);
  if (method.mode === 'online') return { feed: onlineFeed(method, sampling, reference), evaluator: byReward };

  const parts = { policy: learner, reference, engine, environments, seed, run: corpus.source.run };
  const read = await openLogReader(method, parts);
  const feed: Feed = (deck, step, signal) =>
    read(deck.draw(Math.min(job.batchSize, deck.size)), step, signal);
  if (byReward || !heldOut) return { feed, evaluator: byReward };
  const { run } = heldOut.corpus.source;
  if (method.storedAdvantage && !run) {
    const problem =
      'the training run has advantages of its own, and this file has none; give --advantage for both';
    throw new CoppiceError('INVALID_ARGUMENT', `--eval-data: ${problem}`);
  }
  return {
    feed,
    evaluator: lossEvaluator(heldOut, method, learner, await openLogReader(method, { ...parts, run })),
  };
}
