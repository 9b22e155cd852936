// `train`: prompts or a log in, an adapter out.
import { join } from 'node:path';
import { badOptions } from '../core/errors.js';
import { exists, removeFolder } from '../core/files.js';
import type * as s from '../core/schema.js';
import { MetricsLog } from '../data/metrics/log.js';
import { claimFolder } from '../data/run/lock.js';
import type { Engine } from '../engine/engine.js';
import type { Observer } from '../jobs/context.js';
import { type JobContext, type JobStatus, openCheckedModels, runJob } from '../jobs/job.js';
import { identifyAdapter, type Model } from '../jobs/model.js';
import { checkChatTemplate, checkLogFits } from '../jobs/model-fit.js';
import { settleNumerics } from '../jobs/model-options.js';
import { setClock } from '../jobs/models.js';
import { type Request, settleBeginning } from '../jobs/resume.js';
import { createPlan, pickSampling, type Tools } from '../jobs/sampling.js';
import { Encoder } from '../jobs/score/encoder.js';
import { Learner } from '../learner/learner.js';
import { mergeAdapter } from '../model/merge.js';
import { checkpointPath, copyAdapter, holdsAdapter, recoverState } from './checkpoints.js';
import { announceMethod, openData, type TrainData } from './data.js';
import { lossEvaluator, rewardEvaluator } from './evaluation.js';
import { readTraining, TRAINING_NAME, TRAINING_VERSION, type Training, writeTraining } from './folder.js';
import { createLoop, type TrainProgress } from './loop.js';
import { openLogReader } from './offline.js';
import { onlineSource } from './online.js';
import {
  adapterShape,
  DEFAULT_ONLINE_STEPS,
  parseTrainOptions,
  type TRAIN_OPTIONS,
  type TrainOptions,
} from './options.js';
import { checkContinuable, methodSettings, TRAINING_RULES } from './resume.js';
import { type Selection, ShuffledSampler, splitData } from './split.js';
import type { BatchSource } from './update.js';

/** `storedSteps` are those that the folder held before this invocation. `heldOut` has the metrics of `eval/`. */
export type TrainResult = Awaited<ReturnType<typeof train>>;

type TrainContext = JobContext<Training, TrainProgress>;

export async function runTrain(
  given: s.InputOfGroups<typeof TRAIN_OPTIONS>,
  observer: Partial<Observer<TrainProgress>> = {},
): Promise<TrainResult> {
  const options = parseTrainOptions(given);
  const adapter = await identifyAdapter(options);
  const claim = () => claimFolder(options.out, TRAINING_NAME, '.lock', options.out);
  return runJob(options, observer, { claim, readRecord: readTraining }, async (context) => {
    const data = await openData(options, context);
    const strategy = data.method.strategy?.source ?? null;
    const settings = {
      ...methodSettings(data.method),
      ...data.settings,
      ...settleNumerics(options, context.stored),
    };
    const sources = { ...data.sources, env: context.envSource, strategy, adapter };
    return train(data, { job: 'train', settings, sources }, context);
  });
}

async function train(data: TrainData, request: Request, context: TrainContext) {
  const { method, corpus, evalData } = data;
  const { options } = method;
  const { out, mode } = options;
  const { stored, environments, onWarning } = context;
  const sampling = method.isOnline || environments ? pickSampling(options) : undefined;
  const numerics = settleNumerics(options, stored);
  const base = { ...options, ...numerics, adapter: undefined, device: 'cpu' } as const; // the learner loads the adapter
  const models = await openCheckedModels(request, base, sampling, context);
  const model = models.loaded as Model;
  const beginning = settleBeginning(out, stored, { ...request, ...models }, onWarning);
  const seed = beginning.settings.seed as number;
  setClock(models, beginning.startedAt);
  for (const { scan, log } of [corpus, evalData ?? []].flat()) {
    if (log) await checkLogFits(log, model, options);
    else if (!environments?.interactive) await checkChatTemplate(scan, model, options);
  }
  const split = await splitData(corpus, { ...options, evalData }, await Encoder.open(model, options));
  const { training, heldOut } = split;
  const tasks = training.indices.length;
  const steps =
    options.steps ?? (method.isOnline ? DEFAULT_ONLINE_STEPS : Math.ceil(tasks / options.batchSize));

  const state = await recoverState(out, onWarning);
  const storedSteps = state.step;
  if (stored) checkContinuable(stored, data, steps, storedSteps);
  const resume = storedSteps > 0;
  const adapter = resume ? checkpointPath(out, storedSteps) : options.adapter;
  const learner = context.own(
    await Learner.load(model.engine as Engine, {
      ...(adapter === undefined ? { ...adapterShape(options), seed } : { adapter, resume }),
      weightDecay: options.weightDecay,
      maxGradientNorm: options.maxGradNorm || Infinity,
      activationBytes: options.activationMemory,
    }),
  );
  const sampler = new ShuffledSampler(training, seed, state.cursor);
  const tools = { ...context, model, learner, sampler, seed };
  const loop = createLoop({ ...tools, ...(await openSources(data, heldOut, tools)), method, steps }, state);

  const wasFinished = loop.isFinished();
  const fresh = { formatVersion: TRAINING_VERSION, job: 'train', rules: TRAINING_RULES } as const;
  if (steps !== stored?.steps)
    await writeTraining(out, { ...(stored ?? { ...fresh, sources: request.sources }), steps, ...beginning });
  let signal: AbortSignal | undefined;
  // Fewer steps may finish a run at a checkpoint whose metrics go further.
  if (!wasFinished || steps !== stored?.steps) {
    const log = context.own(await MetricsLog.open(out, { step: storedSteps || -1 }));
    if (!wasFinished) {
      announceMethod(data, split, context);
      signal = context.onStart(() => loop.progress);
      await loop.run(log, signal).finally(context.onEnd);
    }
  }

  const revision = model.sources.model.revision ?? undefined;
  const results = loop.isFinished() && (await publish({ ...options, revision }, steps, signal, context));
  const isWhole = results && (results.merged || !options.merge);
  const status: JobStatus = isWhole ? (wasFinished ? 'already-finished' : 'finished') : 'interrupted';
  const { seconds, updates, skippedUpdates, errors, firstError, before, after } = state;
  return {
    ...{ status, out, mode, objective: method.objective.name, seed, steps: state.step, totalSteps: steps },
    ...{ storedSteps, tasks, skippedRows: corpus.scan.skippedRows },
    ...{ seconds, updates, skippedUpdates, errors, firstError },
    heldOut: heldOut ? { tasks: heldOut.indices.length, before, after } : null,
    ...(results || { adapter: null, merged: null }),
  };
}

/** Where the batches and the evaluations come from. */
async function openSources(
  { method, corpus }: TrainData,
  heldOut: Selection | undefined,
  tools: Tools & { model: Model; learner: Learner; sampler: ShuffledSampler },
) {
  const { options } = method;
  const { model, learner, sampler } = tools;
  const plan = await createPlan(options, { ...model, policy: learner }, tools);
  const evaluator = heldOut && tools.environments && rewardEvaluator(heldOut, options, plan);
  if (method.isOnline)
    return { nextBatch: onlineSource(method, sampler, plan, learner.reference), evaluator };

  const read = await openLogReader(method, corpus.scan.source.run, tools);
  const nextBatch: BatchSource = (step, signal) =>
    read(sampler.draw(Math.min(options.batchSize, sampler.size)), step, signal);
  if (evaluator || !heldOut) return { nextBatch, evaluator };
  const { run } = heldOut.corpus.scan.source;
  if (method.storedAdvantage && !run) {
    const problem = 'the training run has advantages of its own, and this file has none';
    throw badOptions(`\`evalData\`: ${problem}; give \`advantage\` for both`);
  }
  const readHeldOut = await openLogReader(method, run, tools);
  return { nextBatch, evaluator: lossEvaluator(heldOut, method, learner, readHeldOut) };
}

/** Writes the results that a finished run lacks. A merged model never outlives its adapter. */
async function publish(
  { out, merge, model, revision }: TrainOptions,
  step: number,
  signal: AbortSignal | undefined,
  { onWarning, onNotice }: TrainContext,
) {
  const [adapter, merged, checkpoint] = [
    join(out, 'adapter'),
    join(out, 'merged'),
    checkpointPath(out, step),
  ];
  if (!(await holdsAdapter(adapter, checkpoint))) {
    if (!merge && (await exists(merged))) onWarning(`removed ${merged}, which was of an earlier adapter`);
    await removeFolder(merged);
    await copyAdapter(adapter, checkpoint);
  }
  if (merge && !(await exists(merged))) {
    onNotice(`merging the adapter into ${merged}`);
    await mergeAdapter({ model, revision, adapter, out: merged, signal }).catch((error) => {
      if (!signal?.aborted) throw error;
    });
  }
  return { adapter, merged: (await exists(merged)) ? merged : null };
}
