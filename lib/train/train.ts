// `train`: prompts or a log in, an adapter out.
import { join } from 'node:path';
import { badOptions } from '../core/errors.js';
import { exists, removeFolder } from '../core/files.js';
import type * as s from '../core/schema.js';
import { MetricsLog } from '../data/metrics/log.js';
import { claimFolder } from '../data/run/lock.js';
import type { Engine } from '../engine/engine.js';
import type { Observer } from '../jobs/context.js';
import { type JobContext, type JobStatus, runJob } from '../jobs/job.js';
import { identifyAdapter, type Model } from '../jobs/model.js';
import { checkChatTemplate, checkLogFits } from '../jobs/model-fit.js';
import { type Models, setClock } from '../jobs/models.js';
import { compare, type Request, refuseChanges, settleBeginning } from '../jobs/resume.js';
import { createPlan, pickSampling, samplingSettings } from '../jobs/sampling.js';
import { Encoder } from '../jobs/score/encoder.js';
import { Learner } from '../learner/learner.js';
import { mergeAdapter } from '../model/merge.js';
import { Checkpoints, type State } from './checkpoints.js';
import { openData, type TrainData } from './data.js';
import { type Evaluator, lossEvaluator, rewardEvaluator } from './evaluation.js';
import { readTraining, TRAINING_NAME, TRAINING_VERSION, type Training, writeTraining } from './folder.js';
import { Loop, type TrainProgress } from './loop.js';
import type { Method } from './method.js';
import type { Metrics } from './metrics.js';
import { announceMethod } from './notices.js';
import { openLogReader } from './offline.js';
import { onlineSource } from './online.js';
import {
  adapterShape,
  DEFAULT_ONLINE_STEPS,
  evaluationTemperature,
  parseTrainOptions,
  type TRAIN_OPTIONS,
  type TrainOptions,
} from './options.js';
import { changedRules, TRAINING_RULES } from './rules.js';
import { type Selection, ShuffledSampler, splitData } from './split.js';
import type { BatchSource } from './update.js';

export interface TrainResult
  extends Pick<State, 'seconds' | 'updates' | 'skippedUpdates' | 'errors' | 'firstError'> {
  status: JobStatus;
  out: string;
  mode: TrainOptions['mode'];
  objective: string;
  seed: number;
  steps: number;
  totalSteps: number;
  /** Those that the folder held before this invocation. */
  storedSteps: number;
  tasks: number;
  skippedRows: number;
  /** The metrics are those of `eval/`. */
  heldOut: { tasks: number; before: Metrics | null; after: Metrics | null } | null;
  adapter: string | null;
  merged: string | null;
}

type TrainContext = JobContext<Training, TrainProgress>;

export async function runTrain(
  given: s.InputOfGroups<typeof TRAIN_OPTIONS>,
  observer: Partial<Observer<TrainProgress>> = {},
): Promise<TrainResult> {
  const options = parseTrainOptions(given);
  const adapter = await identifyAdapter(options);
  return runJob(options, observer, {
    claim: () => claimFolder(options.out, TRAINING_NAME, '.lock', options.out),
    readRecord: readTraining,
    async plan(context) {
      const data = await openData(options, context);
      const { method } = data;
      return {
        request: {
          job: 'train',
          settings: { ...methodSettings(method), ...data.settings },
          sources: {
            ...data.sources,
            env: context.envSource,
            strategy: method.strategy?.source ?? null,
            adapter,
          },
        },
        // The learner loads the adapter.
        modelOptions: { ...options, adapter: undefined, device: 'cpu' },
        sampling: method.isOnline || context.environments ? pickSampling(method.options) : undefined,
        run: (models, request) => train(data, models, request, context),
      };
    },
  });
}

/** The options that decide the weights or what the metrics mean. */
function methodSettings({ options, objective, strategy, storedAdvantage }: Method): Request['settings'] {
  const { batchSize, updates, epochs, learningRate, warmupSteps, schedule, weightDecay, maxGradNorm } =
    options;
  const { mode, objectiveOptions, advantageOptions, strategyOptions, samplingRounds, evalN } = options;
  const { minReward = null, limit = null, holdout = null } = options;
  const { rank = null, alpha = null, targetModules = null } = adapterShape(options) ?? {};
  return {
    ...{ mode, objective: objective.name, objectiveOptions, minReward },
    advantage: objective.reads('advantages') ? (storedAdvantage ? 'stored' : options.advantage) : null,
    advantageOptions,
    ...(strategy && { n: strategy.n, strategyOptions, samplingRounds }),
    ...{ batchSize, updates, epochs, learningRate, warmupSteps, schedule, weightDecay, maxGradNorm },
    ...{ rank, alpha, targetModules, ...samplingSettings(options) },
    ...{ holdout, evalN, evalTemperature: evaluationTemperature(options), limit, noEos: !options.eos },
  };
}

async function train(
  data: TrainData,
  models: Models,
  request: Request,
  context: TrainContext,
): Promise<TrainResult> {
  const { method, corpus, evalData } = data;
  const { options } = method;
  const { out } = options;
  const { stored, onWarning } = context;
  const model = models.loaded as Model;
  const beginning = settleBeginning(out, stored, { ...request, ...models }, onWarning);
  const seed = beginning.settings.seed as number;
  setClock(models, beginning.startedAt);
  for (const { scan, log } of [corpus, evalData ?? []].flat()) {
    if (log) await checkLogFits(log, model, options);
    else if (!context.environments?.interactive) await checkChatTemplate(scan, model, options);
  }
  const split = await splitData(corpus, { ...options, evalData }, await Encoder.open(model, options));
  const { training, heldOut } = split;
  const tasks = training.indices.length;
  const steps =
    options.steps ?? (method.isOnline ? DEFAULT_ONLINE_STEPS : Math.ceil(tasks / options.batchSize));

  const checkpoints = new Checkpoints(out);
  const state = await checkpoints.recover(onWarning);
  const storedSteps = state.step;
  if (stored) checkContinuable(stored, data, steps, storedSteps);
  const resume = storedSteps > 0;
  const adapter = resume ? checkpoints.pathOf(storedSteps) : options.adapter;
  const learner = context.own(
    await Learner.load(model.engine as Engine, {
      ...(adapter === undefined ? { ...adapterShape(options), seed } : { adapter, resume }),
      weightDecay: options.weightDecay,
      maxGradientNorm: options.maxGradNorm || Infinity,
      activationBytes: options.activationMemory,
    }),
  );
  const sampler = new ShuffledSampler(training, seed, state.cursor);
  const sources = await openSources(data, heldOut, { ...context, model, learner, sampler, seed });
  const loop = new Loop({ ...context, ...sources, method, steps, learner, sampler, checkpoints }, state);

  const wasFinished = loop.isFinished;
  if (steps !== stored?.steps) {
    const fresh = {
      formatVersion: TRAINING_VERSION,
      job: 'train',
      rules: TRAINING_RULES,
      sources: request.sources,
    } as const;
    await writeTraining(out, { ...(stored ?? fresh), steps, ...beginning });
  }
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
  const results =
    loop.isFinished && (await publish({ ...options, revision }, checkpoints, steps, signal, context));
  const isWhole = results && (results.merged || !options.merge);
  const { seconds, updates, skippedUpdates, errors, firstError, before, after } = state;
  return {
    status: isWhole ? (wasFinished ? 'already-finished' : 'finished') : 'interrupted',
    ...{
      out,
      mode: options.mode,
      objective: method.objective.name,
      seed,
      steps: state.step,
      totalSteps: steps,
    },
    ...{ storedSteps, tasks, skippedRows: corpus.scan.skippedRows },
    ...{ seconds, updates, skippedUpdates, errors, firstError },
    heldOut: heldOut ? { tasks: heldOut.indices.length, before, after } : null,
    ...(results || { adapter: null, merged: null }),
  };
}

/** Throws RUN_MISMATCH unless a folder with `done` steps in its latest checkpoint can be brought to `steps`. */
function checkContinuable(stored: Training, data: TrainData, steps: number, done: number): void {
  const { out, schedule } = data.method.options;
  if (schedule !== 'constant')
    refuseChanges(out, compare(`\`steps\`, which the ${schedule} schedule spans,`, stored.steps, steps));
  if (steps < done) refuseChanges(out, [`\`steps\` is ${steps}, and ${done} are done`]);
  if (steps > done) refuseChanges(out, changedRules(stored.rules ?? 1, data));
}

/** Where the batches and the evaluations come from. */
async function openSources(
  { method, corpus }: TrainData,
  heldOut: Selection | undefined,
  tools: TrainContext & { model: Model; learner: Learner; sampler: ShuffledSampler; seed: number },
): Promise<{ nextBatch: BatchSource; evaluate: Evaluator | undefined }> {
  const { options } = method;
  const { learner, sampler } = tools;
  const plan = { ...(await createPlan(options, tools)), policy: learner };
  const byReward = heldOut && tools.environments && rewardEvaluator(heldOut, options, plan);
  if (method.isOnline)
    return { nextBatch: onlineSource(method, sampler, plan, learner.reference), evaluate: byReward };

  const read = await openLogReader(method, corpus.scan.source.run, tools);
  const nextBatch: BatchSource = (step, signal) =>
    read(sampler.draw(Math.min(options.batchSize, sampler.size)), step, signal);
  if (byReward || !heldOut) return { nextBatch, evaluate: byReward };
  const { run } = heldOut.corpus.scan.source;
  if (method.storedAdvantage && !run) {
    const problem = 'the training run has advantages of its own, and this file has none';
    throw badOptions(`\`evalData\`: ${problem}; give \`advantage\` for both`);
  }
  return {
    nextBatch,
    evaluate: lossEvaluator(heldOut, method, learner, await openLogReader(method, run, tools)),
  };
}

/** Writes the results that a finished run lacks. A merged model never outlives its adapter. */
async function publish(
  { out, merge, model, revision }: TrainOptions,
  checkpoints: Checkpoints,
  step: number,
  signal: AbortSignal | undefined,
  context: TrainContext,
): Promise<Pick<TrainResult, 'adapter' | 'merged'>> {
  const [adapter, merged] = [join(out, 'adapter'), join(out, 'merged')];
  if (!(await checkpoints.isCopy(adapter, step))) {
    if (!merge && (await exists(merged)))
      context.onWarning(`removed ${merged}, which was of an earlier adapter`);
    await removeFolder(merged);
    await checkpoints.copyAdapter(adapter, step);
  }
  if (merge && !(await exists(merged))) {
    context.onNotice(`merging the adapter into ${merged}`);
    await mergeAdapter({ model, revision, adapter, out: merged, signal }).catch((error) => {
      if (!signal?.aborted) throw error;
    });
  }
  return { adapter, merged: (await exists(merged)) ? merged : null };
}
