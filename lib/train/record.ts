// Starting a training folder, and deciding whether a command may go on with one that exists.
import { join } from 'node:path';
import { writeAtomically } from '../core/files.js';
import { VERSION } from '../core/package.js';
import { randomSeed } from '../core/random.js';
import { buildChange, changeOf, changesSince, type Origin, refuseChanges } from '../jobs/resume.js';
import { samplingOf } from '../jobs/sampling.js';
import { evalTemperatureOf } from './evaluation.js';
import { TRAINING_NAME, TRAINING_VERSION, type Training } from './folder.js';
import type { Method } from './method.js';
import { DEFAULTS, type TrainJob } from './options.js';
import { TRAINING_RULES } from './rules.js';

/** Undefined where the adapter to start from decides. */
export function adapterOptionsOf({
  adapter,
  rank = DEFAULTS.rank,
  alpha = 2 * rank,
  targetModules,
}: TrainJob) {
  return adapter === undefined ? { rank, alpha, targetModules } : undefined;
}

/** The flags that decide the weights or what the metrics mean. An omitted seed is left to the folder. */
export function settingsOf({ job, mode, objective, strategy, storedAdvantage }: Method): Origin['settings'] {
  const { batchSize, updates, epochs, learningRate, warmupSteps, schedule, weightDecay, maxGradNorm } = job;
  const { objectiveOptions, advantageOptions, strategyOptions, samplingRounds, minReward, limit, map } = job;
  const { rank, alpha, targetModules } = adapterOptionsOf(job) ?? {};
  const { holdout, evalN, maxTurns, maxEpisodeTokens, templateArgs } = job;
  const settings = {
    ...{ mode, objective: objective.name, objectiveOptions, minReward },
    advantage: objective.reads('advantages') ? (storedAdvantage ? 'stored' : job.advantage) : null,
    advantageOptions,
    ...(strategy && { n: strategy.n, strategyOptions, samplingRounds }),
    ...{ batchSize, updates, epochs, learningRate, warmupSteps, schedule, weightDecay, maxGradNorm },
    ...{ rank, alpha, targetModules },
    ...{ ...samplingOf(job), maxTurns, maxEpisodeTokens },
    ...{ holdout, evalN, evalTemperature: evalTemperatureOf(job) },
    ...{ limit, map, noChat: !job.chat, noEos: !job.eos, templateArgs },
  };
  const filled = Object.entries(settings).map(([name, value]) => [name, value ?? null]);
  return { ...Object.fromEntries(filled), seed: job.seed };
}

interface Request extends Origin {
  steps: number;
  instructionSet: string;
}

/** The record that the folder is to have. `done` is the step of its latest checkpoint. */
export function trainingOf(
  folder: string,
  stored: Training | undefined,
  { steps, settings, sources, instructionSet }: Request,
  done: number,
  warn: (message: string) => void,
): Training {
  const createdWith = { coppice: VERSION, instructionSet };
  if (!stored) {
    const seeded = { ...settings, seed: settings.seed ?? randomSeed() };
    const about = { sources, createdWith, startedAt: new Date().toISOString() };
    return {
      formatVersion: TRAINING_VERSION,
      job: 'train',
      rules: TRAINING_RULES,
      steps,
      settings: seeded,
      ...about,
    };
  }
  const changes = changesSince(stored, { settings, sources });
  if (settings.schedule !== 'constant')
    changes.push(...changeOf(`--steps, which the ${settings.schedule} schedule spans,`, stored.steps, steps));
  else if (steps < done) changes.push(`--steps is ${steps}, and ${done} are done`);
  refuseChanges(folder, changes);
  const builds = buildChange(folder, stored.createdWith, createdWith);
  if (builds) warn(`${builds}: the weights may differ from those of an unbroken run`);
  return { ...stored, steps };
}

export function writeTraining(folder: string, training: Training): Promise<void> {
  return writeAtomically(join(folder, TRAINING_NAME), `${JSON.stringify(training, null, 2)}\n`);
}
