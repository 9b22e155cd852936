import type { LocalOptions } from '../jobs/local-model.js';
import type { RolloutJob } from '../jobs/sampling.js';
import type { Schedule } from './schedule.js';

export const MODES = ['online', 'offline'] as const;
export type Mode = (typeof MODES)[number];

export const DEFAULTS = {
  onlineSteps: 100,
  batchSize: 8,
  learningRate: 1e-4,
  rank: 16,
  samplingRounds: 10,
  evalEvery: 10,
  checkpointEvery: 10,
} as const;

/** The flags of `coppice train`, parsed. Times are in seconds and sizes in bytes. */
export type TrainJob = RolloutJob &
  LocalOptions & {
    /** The flags that the user set, in camelCase. A recipe or a run folder may supply the others. */
    given: ReadonlySet<string>;
    model: string;
    eos: boolean;
    mode?: Mode;
    recipe?: string;
    objective: string;
    objectiveOptions: Record<string, unknown>;
    minReward?: number;

    steps?: number;
    batchSize: number;
    updates: number;
    epochs: number;
    samplingRounds: number;

    rank?: number;
    alpha?: number;
    targetModules?: string[];
    learningRate: number;
    warmupSteps: number;
    schedule: Schedule;
    weightDecay: number;
    /** 0 turns clipping off. */
    maxGradNorm: number;
    activationMemory?: number;

    evalData?: string[];
    holdout?: number;
    evalEvery: number;
    evalN: number;
    evalTemperature?: number;

    checkpointEvery: number;
    keepCheckpoints: number;
    merge: boolean;
  };
