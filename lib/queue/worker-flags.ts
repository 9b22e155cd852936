// The flags by which a worker opens a job: the job's, as far as it is trusted, under the worker's own.

import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { CoppiceError, describe } from '../core/errors.js';
import { builtInNamed } from '../envs/built-ins.js';
import { MODULE_PATH } from '../envs/runtime/modules.js';
import type { EnvironmentOptions } from '../jobs/environments.js';
import type { ModelOptions } from '../jobs/score/models.js';
import { flagOf } from '../text/names.js';
import type { Announcement } from './protocol.js';
import { keyPath } from './signature.js';

/** Where a worker's own copies are, and how it runs them. None of them may change what is computed. */
export type OwnFlags = Partial<ModelOptions & EnvironmentOptions & { strategy: string }>;

type Flags = OwnFlags & Pick<EnvironmentOptions, 'reward' | 'rewardOptions'> & { endpoint: string[] };

/** Built-ins that, whatever their options, start no program, open no file and reach no host. */
const INERT = [
  ...['calculator', 'countdown', 'exact-match', 'format'],
  ...['grid-world', 'math', 'multiple-choice', 'token-f1'],
];

const MODELS = [
  ['model', 'revision'],
  ['refModel', 'refRevision'],
  ['behaviorModel', 'behaviorRevision'],
] as const;

export function flagsFor<Job>(announcement: Announcement, own: OwnFlags, isTrusted: boolean): Job {
  const theirs = announcement.flags as unknown as Flags;
  const found = located(theirs, announcement.cwd);
  const flags = { ...found, ...own };
  for (const [model, revision] of MODELS) {
    // The job's commit, since a branch may have moved since it began.
    const commit = announcement.sources[model]?.revision ?? theirs[revision];
    flags[revision] = own[revision] ?? ((own[model] ?? theirs[model]) === theirs[model] ? commit : undefined);
    // A worker's model is no reason to refuse a job that needs none.
    if (!announcement.sources[model]) flags[model] = flags[revision] = undefined;
  }
  // Options go by a reward's name, which is another for another copy.
  if (!own.rewardOptions) {
    const options = flags.reward.map(({ env }, i) => [env, found.rewardOptions[theirs.reward[i]?.env]]);
    flags.rewardOptions = Object.fromEntries(options.filter(([, each]) => each !== undefined));
  }
  if (!isTrusted) checkHarmless(flags, own);
  return flags as Job;
}

/** The job's files, where this machine has them too. Other names are left for the worker's own folder, or the hub. */
function located(flags: Flags, cwd: string): Flags {
  const find = (name: string) => (existsSync(resolve(cwd, name)) ? resolve(cwd, name) : name);
  const findModule = (name: string) => (MODULE_PATH.test(name) || name.endsWith('.py') ? find(name) : name);
  const findFolder = <Options>(name: string, options: Options): Options => {
    const key = builtInNamed(name)?.folder;
    const folder = key && Object(options)[key];
    return key && typeof folder === 'string' ? { ...options, [key]: find(folder) } : options;
  };
  const { model, refModel, behaviorModel, adapter, tokenizer, env, strategy, reward, endpoint } = flags;
  return {
    ...flags,
    model: model && endpoint.length === 0 ? find(model) : model,
    refModel: refModel && find(refModel),
    behaviorModel: behaviorModel && find(behaviorModel),
    adapter: adapter && find(adapter),
    tokenizer: tokenizer && find(tokenizer),
    env: env && findModule(env),
    envOptions: env === undefined ? flags.envOptions : findFolder(env, flags.envOptions),
    strategy: strategy && findModule(strategy),
    reward: reward.map((each) => ({ ...each, env: findModule(each.env) })),
    rewardOptions: Object.fromEntries(
      Object.entries(flags.rewardOptions).map(([name, options]) => [name, findFolder(name, options)]),
    ),
  };
}

/** Refuses whatever could run code or reach a host, unless it is the worker's own choice. */
function checkHarmless(flags: Flags, own: OwnFlags): void {
  const isInert = (name: string) => INERT.includes(builtInNamed(name)?.name ?? '');
  const isEnvInert = flags.env === undefined || isInert(flags.env);
  const areRewardsInert = flags.reward.every(({ env }) => isInert(env));
  const risks: [keyof OwnFlags, unknown][] = [
    ['env', !isEnvInert],
    ['envOptions', !isEnvInert && flags.envOptions],
    ['reward', !areRewardsInert],
    ['rewardOptions', !areRewardsInert && Object.keys(flags.rewardOptions).length > 0],
    ['strategy', MODULE_PATH.test(flags.strategy ?? '')],
    ['endpoint', flags.endpoint.length !== 0],
    ['apiKeyEnv', flags.apiKeyEnv !== undefined],
  ];
  const [name] = risks.find(([name, isRisky]) => isRisky && own[name] === undefined) ?? [];
  if (name === undefined) return;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `the job asks for ${flagOf(name)} ${describe(flags[name])}, and is not signed with this worker's key. ` +
      `Give the worker its own ${flagOf(name)}, or give both the same COPPICE_QUEUE_KEY or ${keyPath()}`,
  );
}
