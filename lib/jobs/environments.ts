// The environment and the rewards of a job.

import { DEFAULT_ADVANTAGE } from '../advantages/estimator.js';
import { invalid } from '../core/errors.js';
import { hashOf } from '../core/hash.js';
import * as s from '../core/schema.js';
import type { RowChecks } from '../data/logs/scan.js';
import type { Source } from '../data/run/manifest.js';
import { type FoundEnvironment, findEnvironments } from '../envs/runtime/find.js';
import { builtInNames, type EnvironmentInfo } from '../envs/runtime/load.js';
import { type OpenEnvironments, openEnvironments } from '../envs/runtime/open.js';
import type { Context } from './context.js';

const weightedReward = s.annotated(s.options({ env: s.string, weight: s.optional(s.number(), 1) }), {
  fromText(text) {
    // A path may hold '=' too, but ends in a letter.
    const [, env = text, weight = '1'] = /\.[a-z]+$/.test(text) ? [] : (/^(.+)=(.*)$/.exec(text) ?? []);
    if (s.DECIMAL.test(weight)) return { env, weight: Number(weight) + 0 };
    throw new Error('Expected NAME or NAME=WEIGHT, such as format=0.1');
  },
});

/** For the options of something that another option names. */
export const optionsField = (about: string) => s.option(s.jsonObject, about, { default: {}, shown: 'none' });

export const environmentFields = {
  env: s.option(s.string, `${builtInNames().join(', ')}, or a .ts, .js or .py file (default: no rewards)`),
  envOptions: s.option(s.jsonObject, "a built-in's options"),
  reward: s.option(s.list(weightedReward), 'one more reward; may be repeated', {
    argument: 'name[=weight]',
    default: [],
    shown: 'none',
  }),
  rewardOptions: optionsField('their options, by name'),
  toolTimeout: s.option(s.seconds, "for one reset or step (default: the module's, else 600)"),
  rewardTimeout: s.option(s.seconds, "for one call (default: the module's, else 60)"),
  rewardRetries: s.option(s.integer(0), "after a failed call (default: the module's, else 0)"),
  rewardWorkers: s.option(s.count, 'threads for each environment (default: one a core, up to 4)'),
  rewardMemory: s.option(s.size, 'the heap of each (default: 1G)'),
  advantage: s.option(s.string, 'the estimator, such as drGrpo, rloo or passAtK', {
    default: DEFAULT_ADVANTAGE,
  }),
  advantageOptions: optionsField('its options, such as {"k":4}'),
};

export type EnvironmentOptions = s.OutputOf<typeof environmentFields>;

/** It rises when tool calls are read otherwise, or an environment's messages become other ids. */
const TURN_RULES = 2;

export interface JobEnvironments {
  environments: OpenEnvironments | undefined;
  envSource: Source | null;
  rowChecks: RowChecks;
}

export function hasRewards({ env, reward }: EnvironmentOptions): boolean {
  return env !== undefined || reward.length > 0;
}

export async function openJobEnvironments(
  job: EnvironmentOptions,
  context: Context,
  batches = false,
): Promise<JobEnvironments> {
  const { env, envOptions, reward, rewardOptions } = job;
  if (env === undefined && envOptions) throw invalid('`env`', 'an environment for `envOptions`', env);
  const stray = Object.keys(rewardOptions).find((name) => !reward.some((each) => each.env === name));
  if (stray !== undefined) throw invalid('`rewardOptions`', 'options under the name of a `reward`', stray);
  if (!hasRewards(job)) return { environments: undefined, envSource: null, rowChecks: { needsPrompt: true } };

  const found = await findEnvironments([
    ...(env === undefined ? [] : [{ env, options: envOptions }]),
    ...reward.map((each) => ({ ...each, options: rewardOptions[each.env] as object | undefined })),
  ]);
  const milliseconds = (seconds: number | undefined) => seconds && seconds * 1000;
  const limits = {
    timeoutMs: milliseconds(job.rewardTimeout),
    toolTimeoutMs: milliseconds(job.toolTimeout),
    retries: job.rewardRetries,
    workers: job.rewardWorkers,
    heapBytes: job.rewardMemory,
  };
  const environments = context.own(await openEnvironments(found, limits, batches));
  const { info, interactive } = environments;
  const first = (problems: (string | undefined)[]) => problems.find((problem) => problem !== undefined);
  const rowChecks: RowChecks = {
    needsPrompt: !interactive?.info.has.reset,
    checkAnswer: (answer) => first(found.map((each) => each.checkAnswer?.(answer))),
    checkRow: (row, answer) => first(found.map((each) => each.checkRow?.(row, answer))),
  };
  const envSource = { ...identify(found, info), ...(interactive && { turnRules: TURN_RULES }) };
  return { environments, envSource, rowChecks };
}

function identify(found: readonly FoundEnvironment[], info: readonly EnvironmentInfo[]): Source {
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
