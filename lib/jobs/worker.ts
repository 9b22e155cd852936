// `worker`: from an announcement to a job that this machine can compute, or the reason why it cannot.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { CoppiceError, describe, invalid } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import * as s from '../core/schema.js';
import type { Source } from '../data/run/manifest.js';
import { differingNumerics, KV_DTYPES, NUMERICS, PRECISIONS } from '../engine/numerics.js';
import { builtInNamed } from '../envs/runtime/load.js';
import { changedDependencies, MODULE_PATH } from '../envs/runtime/modules.js';
import { queueSchema } from '../queue/options.js';
import { ANY, type Announcement, type OpenJob, type SignedJob } from '../queue/protocol.js';
import { isSigned, keyPath, readKey } from '../queue/registry.js';
import type { WorkerSummary } from '../queue/worker.js';
import { createContext, type Observer } from './context.js';
import { environmentFields, openJobEnvironments } from './environments.js';
import { parseOptions } from './job.js';
import {
  hasModels,
  isRemote,
  type ModelOptions,
  modelFields,
  OTHER_MODELS,
  otherModelFields,
  resourceFields,
} from './model-options.js';
import { checkModelOptions, openModels, setClock } from './models.js';
import { nameSource } from './resume.js';
import { prepareRollout, type RolloutOptions } from './rollout.js';
import type { Computation } from './run-folder.js';
import { prepareScore, type ScoreOptions } from './score/score.js';

/** Where a worker's own copies are, and how it runs them. None of them may change what is computed. */
const OWN_OPTIONS = {
  "This machine's copies, which must equal the job's (default: where the job has them)": {
    model: s.option(s.string, 'a Hugging Face hub id or a folder', { argument: 'id' }),
    revision: modelFields.revision,
    adapter: modelFields.adapter,
    precision: s.option(s.oneOf(PRECISIONS), "refuse jobs at any other (default: the job's)"),
    kvDtype: s.option(s.oneOf(KV_DTYPES), 'likewise'),
    refModel: otherModelFields.refModel,
    behaviorModel: otherModelFields.behaviorModel,
    endpoint: s.option(s.list(s.string), 'a server of the model; may be repeated', { argument: 'url' }),
    apiKeyEnv: s.option(s.string, 'the environment variable that holds its key'),
    tokenizer: s.option(s.string, 'for the server: a hub id or a folder', { argument: 'id' }),
    strategy: s.option(s.string, 'a module', { argument: 'file' }),
    env: s.option(s.string, 'a built-in, or a .ts, .js or .py file'),
    envOptions: environmentFields.envOptions,
    reward: s.option(environmentFields.reward.wrapped, "in the job's order; may be repeated", {
      argument: 'name[=weight]',
    }),
    rewardOptions: s.option(s.jsonObject, 'their options, by name'),
  },
  "Resources (default: the job's flags)": {
    device: modelFields.device,
    ...resourceFields,
    threads: s.option(s.count, 'threads for the model'),
    concurrency: s.option(s.count, 'samples in flight'),
    rewardWorkers: s.option(s.count, 'threads for each environment'),
    rewardMemory: s.option(s.size, 'the heap of each'),
  },
};

export const WORKER_OPTIONS = {
  Options: {
    queue: s.option(queueSchema, 'redis://HOST:PORT, or rediss:// for TLS (default: $COPPICE_QUEUE)'),
    exitWhenIdle: s.option(s.seconds, 'after this long without work (default: never)'),
    // Within the 30 seconds that Slurm and Kubernetes leave between SIGTERM and SIGKILL.
    drainTimeout: s.option(s.seconds, 'after SIGTERM, hand back what takes longer', { default: 20 }),
  },
  ...OWN_OPTIONS,
};

export type OwnOptions = Partial<s.OutputOfGroups<typeof OWN_OPTIONS>> & Omit<ModelOptions, 'endpoint'>;
/** Those of either command. */
type JobOptions = RolloutOptions & ScoreOptions;

/** Serves jobs until it has been idle for long enough, or `interruption` aborts and its units are finished. */
export async function runWorker(
  given: s.InputOfGroups<typeof WORKER_OPTIONS>,
  observer: Pick<Observer, 'onWarning' | 'onNotice' | 'onDownload'>,
  interruption: AbortSignal,
): Promise<WorkerSummary> {
  const { queue, exitWhenIdle, drainTimeout, ...own } = parseOptions(WORKER_OPTIONS, given);
  const { serveQueue } = await import('../queue/worker.js');
  const open = (signed: SignedJob, onWarning: Observer['onWarning']) =>
    openJob(signed, own, { ...observer, onWarning });
  return serveQueue({ queue, exitWhenIdle, drainTimeout, open }, observer, interruption);
}

export async function openJob(
  signed: SignedJob,
  own: OwnOptions,
  observer: Partial<Observer>,
): Promise<OpenJob> {
  const { announcement } = signed;
  const { job, version } = announcement;
  if (version !== VERSION)
    throw new CoppiceError('RUN_MISMATCH', `the job runs coppice ${version} and this worker ${VERSION}`);
  if (job !== 'rollout' && job !== 'score')
    throw invalid('the command', 'rollout or score', job, 'RUN_MISMATCH');
  const options = mergeOptions(announcement, own, isSigned(signed, await readKey()));
  checkModelOptions(options, { needsPolicy: job === 'rollout' });
  const computation: Computation<unknown> =
    job === 'rollout' ? await prepareRollout(options) : prepareScore(options);

  const context = createContext(observer);
  try {
    const { environments, envSource } = await openJobEnvironments(options, context, job === 'score');
    const models = await openModels(options, computation.sampling, context);
    const differences = Object.entries({ ...models.sources, env: envSource, ...computation.sources }).flatMap(
      ([name, source]) => compareCopy(name, announcement.sources[name], source),
    );
    if (differences.length > 0) throw new CoppiceError('RUN_MISMATCH', differences.join('; '));
    setClock(models, announcement.startedAt);
    const executor = await computation.start(models, { ...context, environments, seed: options.seed });
    return { ...executor, instructionSet: models.loaded?.instructionSet ?? ANY, close: context.close };
  } catch (error) {
    await context.close();
    throw error;
  }
}

function compareCopy(name: string, theirs: Source | null | undefined, ours: Source | null): string[] {
  if (theirs && theirs.fingerprint === ours?.fingerprint) {
    const changed = changedDependencies(theirs.dependencies ?? {}, ours.dependencies ?? {});
    return changed.map((each) => `${each}, which \`${name}\` uses, is not the job's`);
  }
  // Without a tokenizer of its own, the job's model had one, which the model's fingerprint covers.
  if (!theirs && (!ours || name === 'tokenizer')) return [];
  const rounding = differingNumerics(theirs ?? {}, ours ?? {}).map(
    (each) =>
      `\`${each}\` of ${nameSource(name)} differs: the job has ${theirs?.[each]}, this worker ${ours?.[each]}`,
  );
  if (rounding.length > 0) return rounding;
  const show = (source?: Source | null) => {
    if (!source) return 'none';
    const fingerprint = source.fingerprint.replace(/([0-9a-f]{8})[0-9a-f]{24,}/, '$1');
    return fingerprint === source.name ? source.name : `${source.name} (${fingerprint})`;
  };
  return [`${nameSource(name)} differs: the job has ${show(theirs)}, this worker ${show(ours)}`];
}

/** Built-ins that, whatever their options, start no program, open no file and reach no host. */
const INERT = [
  ...['calculator', 'countdown', 'exact-match', 'format'],
  ...['grid-world', 'math', 'multiple-choice', 'token-f1'],
];

const MODELS = [{ name: 'model', revision: 'revision' }, ...OTHER_MODELS] as const;

/** The job's options, as far as it is trusted, under the worker's own. */
export function mergeOptions(announcement: Announcement, own: OwnOptions, isTrusted: boolean): JobOptions {
  const theirs = announcement.options as unknown as JobOptions;
  const found = locateFiles(theirs, announcement.cwd);
  const options = { ...found, ...own };
  options.speculation &&= found.speculation;
  for (const { name: model, revision } of MODELS) {
    // The job's commit, since a branch may have moved since it began.
    const commit = announcement.sources[model]?.revision ?? theirs[revision];
    options[revision] =
      own[revision] ?? ((own[model] ?? theirs[model]) === theirs[model] ? commit : undefined);
    // A worker's model is no reason to refuse a job that needs none.
    if (!announcement.sources[model]) options[model] = options[revision] = undefined;
  }
  // A server has its own, which its fingerprint shows.
  for (const name of NUMERICS)
    if (!hasModels(options) || (isRemote(options) && !own[name])) options[name] = undefined;
  // Options go by a reward's name, which is another for another copy.
  if (!own.rewardOptions) {
    const byName = options.reward.map(({ env }, i) => [env, found.rewardOptions[theirs.reward[i]?.env]]);
    options.rewardOptions = Object.fromEntries(byName.filter(([, each]) => each !== undefined));
  }
  if (!isTrusted) checkHarmless(options, own);
  return options;
}

/** The job's files, where this machine has them too. Other names are left for the worker's own folder, or the hub. */
function locateFiles(options: JobOptions, cwd: string): JobOptions {
  const find = (name: string) => (existsSync(resolve(cwd, name)) ? resolve(cwd, name) : name);
  const findModule = (name: string) => (MODULE_PATH.test(name) || name.endsWith('.py') ? find(name) : name);
  const findFolder = <T>(name: string, given: T): T => {
    const key = builtInNamed(name)?.folder;
    const folder = key && Object(given)[key];
    return key && typeof folder === 'string' ? { ...given, [key]: find(folder) } : given;
  };
  const { model, env, strategy, reward, endpoint } = options;
  const folders = ['refModel', 'behaviorModel', 'adapter', 'tokenizer'] as const;
  return {
    ...options,
    ...Object.fromEntries(folders.map((name) => [name, options[name] && find(options[name])])),
    model: model && endpoint.length === 0 ? find(model) : model,
    env: env && findModule(env),
    envOptions: env === undefined ? options.envOptions : findFolder(env, options.envOptions),
    strategy: strategy && findModule(strategy),
    reward: reward.map((each) => ({ ...each, env: findModule(each.env) })),
    rewardOptions: Object.fromEntries(
      Object.entries(options.rewardOptions).map(([name, given]) => [name, findFolder(name, given)]),
    ),
  };
}

/** Refuses whatever could run code or reach a host, unless it is the worker's own choice. */
function checkHarmless(options: JobOptions, own: OwnOptions): void {
  const isInert = (name: string) => INERT.includes(builtInNamed(name)?.name ?? '');
  const isEnvInert = options.env === undefined || isInert(options.env);
  const areRewardsInert = options.reward.every(({ env }) => isInert(env));
  const risks: [keyof OwnOptions, unknown][] = [
    ['env', !isEnvInert],
    ['envOptions', !isEnvInert && options.envOptions],
    ['reward', !areRewardsInert],
    ['rewardOptions', !areRewardsInert && Object.keys(options.rewardOptions).length > 0],
    ['strategy', MODULE_PATH.test(options.strategy ?? '')],
    ['endpoint', options.endpoint.length !== 0],
    ['apiKeyEnv', options.apiKeyEnv !== undefined],
  ];
  const [name] = risks.find(([name, isRisky]) => isRisky && own[name] === undefined) ?? [];
  if (name === undefined) return;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `the job asks for \`${name}\` ${describe(options[name])}, and is not signed with this worker's key. ` +
      `Give the worker its own \`${name}\`, or give both the same COPPICE_QUEUE_KEY or ${keyPath()}`,
  );
}
