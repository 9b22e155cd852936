// Prompts or a log in, an adapter out. Whatever is cheap to check is checked before the model loads.

import { CoppiceError } from '../core/errors.js';
import { MetricsLog } from '../data/metrics/log.js';
import { claimFolder } from '../data/run/manifest.js';
import { openJobEnvironments } from '../jobs/environments.js';
import { adapterSource, openLocal } from '../jobs/local-model.js';
import { changesSince, refuseChanges } from '../jobs/resume.js';
import type { Observer } from '../jobs/rollout.js';
import { Learner } from '../learner/learner.js';
import { forScoring } from '../model/fingerprint.js';
import { flagOf } from '../text/names.js';
import { Checkpoints, type State } from './checkpoints.js';
import { type Own, openData } from './data.js';
import { readTraining, TRAINING_NAME } from './folder.js';
import { Loop, newState } from './loop.js';
import type { Figures } from './metrics.js';
import { cautionsOf, openingNotice } from './notices.js';
import { DEFAULTS, type Mode, type TrainJob } from './options.js';
import { publish } from './publish.js';
import { withRecipe } from './recipes.js';
import { adapterOptionsOf, settingsOf, trainingOf, writeTraining } from './record.js';
import { changedRules } from './rules.js';
import { fitAndSplit, type LocalModel, openSources } from './sources.js';
import { Deck } from './split.js';

export interface TrainProgress {
  state: Readonly<State>;
  steps: number;
  latest: Figures;
  isEvaluating: boolean;
}

export interface TrainObserver extends Omit<Observer, 'onStart'> {
  /** Training begins. Aborting the returned signal saves a checkpoint and ends the job. */
  onStart(progress: () => TrainProgress): AbortSignal;
}

export interface TrainResult
  extends Pick<State, 'seconds' | 'updates' | 'skippedUpdates' | 'errors' | 'firstError'> {
  status: 'finished' | 'already-finished' | 'interrupted';
  out: string;
  mode: Mode;
  objective: string;
  seed: number;
  steps: number;
  totalSteps: number;
  /** Those that the folder held before this invocation. */
  storedSteps: number;
  tasks: number;
  skippedRows: number;
  /** The figures are those of `eval/` in the metrics. */
  heldOut: { tasks: number; before: Figures | null; after: Figures | null } | null;
  adapter: string | null;
  merged: string | null;
}

export async function runTrainJob(flags: TrainJob, observer: TrainObserver): Promise<TrainResult> {
  checkFlags(flags);
  const resources: { close(): Promise<void> }[] = [];
  const own: Own = (resource) => {
    resources.unshift(resource);
    return resource;
  };
  try {
    return await train(withRecipe(flags), own, observer);
  } finally {
    for (const resource of resources) await resource.close();
  }
}

function checkFlags(job: TrainJob): void {
  const refusal = (message: string) => new CoppiceError('INVALID_ARGUMENT', message);
  if (job.evalData && job.holdout !== undefined) throw refusal('--holdout does not go with --eval-data');
  const idle = ['evalEvery', 'evalN', 'evalTemperature'].find((flag) => job.given.has(flag));
  if (idle && !job.evalData && job.holdout === undefined)
    throw refusal(`${flagOf(idle)} needs --eval-data or --holdout`);
  const shape = ['rank', 'alpha', 'targetModules'].find((flag) => job.given.has(flag));
  if (shape && job.adapter !== undefined)
    throw refusal(`${flagOf(shape)} does not go with --adapter, which has its own`);
  if (job.updates > job.batchSize)
    throw refusal(
      `--updates: expected at most the ${job.batchSize} groups of a batch (--batch-size), got ${job.updates}`,
    );
}

async function train(flags: TrainJob, own: Own, observer: TrainObserver): Promise<TrainResult> {
  const { out } = flags;
  const { onWarning: warn } = observer;
  const adapter = flags.adapter === undefined ? null : await adapterSource(flags.adapter);
  const { environments, source: env, rowChecks } = await openJobEnvironments(flags);
  if (environments) own(environments);
  own({ close: await claimFolder(out, TRAINING_NAME, '.lock', out) });
  const stored = await readTraining(out);
  const data = await openData(flags, rowChecks, stored, own, warn, observer.onDownload);
  const { method } = data;
  const { job, mode } = method;
  const settings = { ...settingsOf(method), ...data.settings };
  const sources = { ...data.sources, env, strategy: method.strategy?.source ?? null, adapter };
  if (stored) refuseChanges(out, changesSince(stored, { settings, sources }));

  const model = own(await openLocal({ ...job, adapter: undefined, device: 'cpu' }, observer)) as LocalModel;
  const base = mode === 'online' || environments ? model.sources.model : forScoring(model.sources.model);
  if (stored) refuseChanges(out, changesSince(stored, { settings: {}, sources: { model: base } }));
  if (stored && model.tokenizer) model.tokenizer.now = new Date(stored.startedAt);
  const split = await fitAndSplit(data, model, environments);
  const tasks = split.training.indices.length;
  const steps = job.steps ?? (mode === 'online' ? DEFAULTS.onlineSteps : Math.ceil(tasks / job.batchSize));

  const checkpoints = new Checkpoints(out);
  const state = (await checkpoints.recover(warn)) ?? newState();
  const storedSteps = state.step;
  const { instructionSet } = model;
  const request = { steps, settings, sources: { model: base, ...sources }, instructionSet };
  const training = trainingOf(out, stored, request, storedSteps, warn);
  if (storedSteps < steps) refuseChanges(out, changedRules(training.rules ?? 1, data));
  const seed = training.settings.seed as number;
  const learner = own(
    await openLearner(job, model, seed, storedSteps > 0 ? checkpoints.pathOf(storedSteps) : undefined),
  );
  const { heldOut } = split;
  const streams = await openSources(data, {
    model,
    learner,
    environments,
    training,
    heldOut,
    onWarning: warn,
  });
  const deck = new Deck(split.training, seed, state.cursor);
  const loop = new Loop({ method, steps, learner, deck, checkpoints, warn, ...streams }, state);

  const wasFinished = loop.isFinished;
  if (steps !== stored?.steps) await writeTraining(out, training);
  let signal: AbortSignal | undefined;
  // Fewer steps may finish a run at a checkpoint whose metrics go further.
  const isSettled = wasFinished && steps === stored?.steps;
  const log = isSettled ? undefined : own(await MetricsLog.open(out, { step: storedSteps || -1 }));
  if (log && !wasFinished) {
    observer.onNotice(openingNotice(data, split));
    for (const caution of cautionsOf(data, split)) warn(caution);
    signal = observer.onStart(() => ({ state, steps, latest: loop.latest, isEvaluating: loop.isEvaluating }));
    await loop.run(log, signal).finally(observer.onEnd);
    if (state.updates > 0 && state.idleUpdates === state.updates)
      warn('every gradient was 0, as when the rewards within each group are equal: nothing was learned');
  }

  const results = loop.isFinished
    ? await publish(job, model, checkpoints, steps, signal, observer)
    : undefined;
  const isWhole = results && (results.merged || !job.merge);
  const { seconds, updates, skippedUpdates, errors, firstError, before, after } = state;
  return {
    status: isWhole ? (wasFinished ? 'already-finished' : 'finished') : 'interrupted',
    ...{
      out,
      mode,
      objective: method.objective.name,
      seed,
      steps: state.step,
      totalSteps: steps,
      storedSteps,
    },
    ...{ tasks, skippedRows: data.corpus.skippedRows, seconds, updates, skippedUpdates, errors, firstError },
    heldOut: heldOut ? { tasks: heldOut.indices.length, before, after } : null,
    ...(results ?? { adapter: null, merged: null }),
  };
}

function openLearner(job: TrainJob, { engine }: LocalModel, seed: number, checkpoint: string | undefined) {
  const adapter = checkpoint ?? job.adapter;
  return Learner.load(engine, {
    ...(adapter === undefined
      ? { ...adapterOptionsOf(job), seed }
      : { adapter, resume: checkpoint !== undefined }),
    weightDecay: job.weightDecay,
    maxGradientNorm: job.maxGradNorm || Infinity,
    activationBytes: job.activationMemory,
  });
}
