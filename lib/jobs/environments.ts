import { invalid } from '../core/errors.js';
import { hashOf } from '../core/hash.js';
import type { Source } from '../data/run/manifest.js';
import type { TaskFileOptions } from '../data/tasks/task-file.js';
import { type FoundEnvironment, findEnvironments } from '../envs/runtime/find.js';
import type { EnvironmentInfo } from '../envs/runtime/load.js';
import { type OpenEnvironments, openEnvironments } from '../envs/runtime/open.js';
import { modelLoader } from '../rollout/model-loader.js';

/** Times are in seconds and sizes in bytes. */
export interface EnvironmentOptions {
  env?: string;
  envOptions?: Record<string, unknown>;
  /** Further rewards, and their options by name. */
  reward: { env: string; weight: number }[];
  rewardOptions: Record<string, unknown>;
  rewardTimeout?: number;
  toolTimeout?: number;
  rewardRetries?: number;
  rewardWorkers?: number;
  rewardMemory?: number;
}

/** It rises when tool calls are read otherwise, or an environment's messages become other ids. */
const TURN_RULES = 2;

export type RowChecks = Pick<TaskFileOptions, 'needsPrompt' | 'checkAnswer' | 'checkRow'>;

export interface JobEnvironments {
  environments: OpenEnvironments | undefined;
  source: Source | null;
  rowChecks: RowChecks;
}

export function hasRewards({ env, reward }: EnvironmentOptions): boolean {
  return env !== undefined || reward.length > 0;
}

export async function openJobEnvironments(
  job: EnvironmentOptions,
  { batches = false } = {},
): Promise<JobEnvironments> {
  const { env, envOptions, reward, rewardOptions } = job;
  if (env === undefined && envOptions) throw invalid('--env', 'an environment for --env-options', env);
  const stray = Object.keys(rewardOptions).find((name) => !reward.some((each) => each.env === name));
  if (stray !== undefined) throw invalid('--reward-options', 'options under the name of a --reward', stray);
  if (!hasRewards(job)) return { environments: undefined, source: null, rowChecks: { needsPrompt: true } };

  const found = await findEnvironments(
    [
      ...(env === undefined ? [] : [{ env, options: envOptions }]),
      ...reward.map((each) => ({ ...each, options: rewardOptions[each.env] as object | undefined })),
    ],
    modelLoader,
  );
  const milliseconds = (seconds: number | undefined) => seconds && seconds * 1000;
  const environments = await openEnvironments(
    found,
    {
      timeoutMs: milliseconds(job.rewardTimeout),
      toolTimeoutMs: milliseconds(job.toolTimeout),
      retries: job.rewardRetries,
      workers: job.rewardWorkers,
      heapBytes: job.rewardMemory,
    },
    batches,
  );
  const needsPrompt = !environments.interactive?.info.has.reset;
  return {
    environments,
    source: {
      ...sourceOf(found, environments.info),
      ...(environments.interactive && { turnRules: TURN_RULES }),
    },
    rowChecks: { needsPrompt, ...checksOf(found) },
  };
}

function sourceOf(found: readonly FoundEnvironment[], info: readonly EnvironmentInfo[]): Source {
  // A module's verdicts change with those of the built-ins that it uses.
  const fingerprints = found.map(({ id }, i) =>
    info[i].builtIns.length > 0 ? hashOf([id?.fingerprint, info[i].builtIns]) : id?.fingerprint,
  );
  const [{ label, weight }] = found;
  if (found.length === 1 && weight === 1 && fingerprints[0])
    return { name: label, fingerprint: fingerprints[0], dependencies: info[0].dependencies };
  const dependencies = found.flatMap(({ name }, i) =>
    Object.entries(info[i].dependencies).map(([key, value]) => [`${key} of ${name}`, value]),
  );
  return {
    name: found.map((each) => (each.weight === 1 ? each.label : `${each.weight} ${each.label}`)).join(' + '),
    fingerprint: hashOf(found.map((each, i) => [each.name, each.weight, fingerprints[i]])),
    dependencies: Object.fromEntries(dependencies),
  };
}

function checksOf(found: readonly FoundEnvironment[]): Omit<RowChecks, 'needsPrompt'> {
  const first = (problems: (string | undefined)[]) => problems.find((problem) => problem !== undefined);
  return {
    checkAnswer: (answer) => first(found.map((each) => each.checkAnswer?.(answer))),
    checkRow: (row, answer) => first(found.map((each) => each.checkRow?.(row, answer))),
  };
}
