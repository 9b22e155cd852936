import * as check from '../core/check.js';
import { cpuInfo } from '../kernels/cpu.js';
import { checkMaxSteps } from './define.js';

/** In the order of native/control/batch.h. */
export const AUTORESET_MODES = ['next-step', 'same-step', 'disabled'] as const;
export type Autoreset = (typeof AUTORESET_MODES)[number];

const MAX_COUNT = 2 ** 24;
const MAX_WORKERS = 256;

export interface VectorEnvOptions {
  /** Default 1. */
  count?: number;
  /** Environment i takes all its randomness from seed + i. Default: random. */
  seed?: number | bigint;
  /** Default 'next-step'. */
  autoreset?: Autoreset;
  /** Replaces the environment's time limit. Null removes it. */
  maxSteps?: number | null;
  /** The most threads that step environments. Results do not depend on it. Default: one a core. */
  workers?: number;
  /** For one call of a module's `reset` or `step`. Default 60,000. */
  timeoutMs?: number;
  /** Any cloneable value, for a module's `reset` and `step`. */
  config?: unknown;
}

export interface Settings extends Required<Omit<VectorEnvOptions, 'seed' | 'maxSteps'>> {
  /** Undefined leaves the environment's own. */
  maxSteps: number | null | undefined;
}

export function checkSettings(options: VectorEnvOptions): Settings {
  const {
    count = 1,
    autoreset = 'next-step',
    maxSteps,
    workers = Math.min(cpuInfo().threads, MAX_WORKERS),
    timeoutMs = 60_000,
    config,
  } = check.options('options', options, [
    'count',
    'seed',
    'autoreset',
    'maxSteps',
    'workers',
    'timeoutMs',
    'config',
  ]);
  return {
    count: check.integer('count', count, 1, MAX_COUNT),
    autoreset: check.oneOf('autoreset', autoreset, AUTORESET_MODES),
    maxSteps: maxSteps === undefined ? undefined : checkMaxSteps(maxSteps),
    workers: Math.min(check.integer('workers', workers, 1, MAX_WORKERS), count),
    timeoutMs: check.integer('timeoutMs', timeoutMs, 1, check.INT32_MAX),
    config,
  };
}
