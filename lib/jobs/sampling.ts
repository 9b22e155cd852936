// How the options of a job become samples, in a rollout, a worker and online training alike.

import { resolve } from 'node:path';
import { badOptions, CoppiceError, invalid, messageOf } from '../core/errors.js';
import { fileFingerprint } from '../core/hash.js';
import * as s from '../core/schema.js';
import type { Source } from '../data/run/manifest.js';
import { importModule, localImports, MODULE_PATH } from '../envs/runtime/modules.js';
import type { OpenEnvironments } from '../envs/runtime/open.js';
import { samplingFields as all } from '../kernels/sampling-options.js';
import { Dialogue } from '../rollout/dialogue.js';
import type { Plan } from '../rollout/run-tasks.js';
import * as strategies from '../rollout/strategies/index.js';
import {
  type BatchStrategy,
  type ChecksRows,
  checkStrategy,
  DEFAULT_CONCURRENCY,
  DEFAULT_MAX_FAILURES,
  defaultConcurrency,
  type Strategy,
} from '../rollout/strategy.js';
import { sameName } from '../text/names.js';
import { optionsField } from './environments.js';
import type { InputOptions } from './input.js';
import type { Model } from './model.js';

const penalty = s.number(-2, 2);

/** Those that go to the engine as they are, and into a folder's record. */
const drawFields = {
  maxTokens: s.overridden(all.maxTokens, s.integer(1, s.INT32_MAX), { default: 512 }),
  temperature: all.temperature,
  adaptiveTemperature: all.adaptiveTemperature,
  topK: all.topK,
  topP: all.topP,
  minP: all.minP,
  repetitionPenalty: all.repetitionPenalty,
  presencePenalty: s.overridden(all.presencePenalty, penalty, { default: 0 }),
  frequencyPenalty: s.overridden(all.frequencyPenalty, penalty, { default: 0 }),
  stop: s.overridden(all.stop, s.list(s.nonEmpty), { default: [] }),
};

export const samplingFields = {
  ...drawFields,
  seed: s.option(s.integer(0), 'the same seed gives the same result (default: random, and recorded)'),
};

export const limitFields = {
  concurrency: s.option(s.count, 'samples in flight', {
    shown: `${DEFAULT_CONCURRENCY}, or as many as the engine runs`,
  }),
  maxFailures: s.option(s.count, 'stop after this many failed groups in a row', {
    default: DEFAULT_MAX_FAILURES,
  }),
  maxTurns: s.option(s.count, "of an episode (default: the environment's, else 500)"),
  maxEpisodeTokens: s.option(s.count, 'of all its turns and replies (default: the context)'),
  maxN: s.option(s.count, 'the largest `n`', { default: 4096 }),
};

type Options = s.OutputOf<typeof samplingFields & typeof limitFields> & InputOptions;

export function checkGroupSize(option: string, size: number, maxN: number): void {
  const problem = `expected at most ${maxN} (\`maxN\`), got ${size}`;
  if (size > maxN) throw new CoppiceError('LIMIT_EXCEEDED', `\`${option}\`: ${problem}`);
}

export function pickSampling(options: Options): s.OutputOf<typeof drawFields> {
  return s.parse('sampling', s.shape(drawFields), options);
}

/** For a folder's record. */
export function samplingSettings(options: Options): Record<string, unknown> {
  const { adaptiveTemperature = null, maxTurns = null, maxEpisodeTokens = null, seed } = options;
  return { ...pickSampling(options), adaptiveTemperature, seed, maxTurns, maxEpisodeTokens };
}

/** What the work of a job needs beside its options and its models. */
export interface Tools {
  environments: OpenEnvironments | undefined;
  /** The folder's. */
  seed: number;
  onWarning(message: string): void;
}

/** Its episodes have no advantages. */
export async function createPlan(options: Options, model: Model, tools: Tools): Promise<Plan> {
  const { policy, tokenizer } = model;
  const { environments, seed, onWarning } = tools;
  const { templateArgs, maxTurns, maxEpisodeTokens, maxFailures } = options;
  const { concurrency = defaultConcurrency(policy) } = options;
  const chat = options.chat && (await model.hasChatTemplate());
  let hasWarned = false;
  return {
    ...{ policy, environments, maxTurns, maxEpisodeTokens, concurrency, maxFailures, step: 0 },
    dialogue: new Dialogue({ tokenizer, chat, templateArgs }),
    sampling: { ...pickSampling(options), seed },
    estimator: (episodes) => [...episodes],
    onOutOfRoom(taskId, length) {
      if (hasWarned || length >= model.contextLength) return;
      hasWarned = true;
      onWarning(
        `the cache cut a sample of task '${taskId}' short, at ${length} tokens with its prompt; ` +
          `with a larger ${model.engine ? '`cacheSize`' : 'cache on the server'} such rows would differ`,
      );
    },
  };
}

export const DEFAULT_STRATEGY = 'group';
export const DEFAULT_N = 8;

export const strategyFields = {
  n: s.option(s.count, `samples for each task (default: ${DEFAULT_N})`),
  strategy: s.option(s.string, 'such as dapo, treePo or arpo, or the path of a module', {
    default: DEFAULT_STRATEGY,
  }),
  strategyOptions: optionsField('its options, such as {"rounds":2}'),
};

export interface JobStrategy {
  run: (Strategy | BatchStrategy) & ChecksRows;
  n: number;
  /** Null for the default, which a manifest leaves out. */
  source: Source | null;
}

export async function findStrategy(options: s.OutputOf<typeof strategyFields>): Promise<JobStrategy> {
  const { strategy: name, strategyOptions, n } = options;
  if (MODULE_PATH.test(name)) {
    if (n === undefined && Object.keys(strategyOptions).length === 0) return loadStrategy(name);
    throw badOptions(`\`strategy: ${name}\` takes neither \`n\` nor \`strategyOptions\``);
  }
  const [known, factory] = Object.entries(strategies).find(([each]) => sameName(each, name)) ?? [];
  if (!known || !factory) {
    const names = Object.keys(strategies).join(', ');
    throw invalid('`strategy`', `one of ${names}, or the path of a .ts or .js module`, name);
  }
  const takesN = factory.optionNames.includes('n');
  if ('n' in strategyOptions && takesN)
    throw invalid('`strategyOptions`', 'no n, which `n` sets', strategyOptions.n);
  if (n !== undefined && !takesN) {
    const sizes = `its size follows from \`strategyOptions\`: ${factory.optionNames.join(', ')}`;
    throw badOptions(`\`strategy: ${known}\` takes no \`n\`; ${sizes}`);
  }
  return {
    run: factory(takesN ? { ...strategyOptions, n: n ?? DEFAULT_N } : strategyOptions),
    n: n ?? DEFAULT_N,
    source: known === DEFAULT_STRATEGY ? null : { name: known, fingerprint: known },
  };
}

async function loadStrategy(name: string): Promise<JobStrategy> {
  try {
    const source = { name, fingerprint: await fileFingerprint(name), dependencies: await localImports(name) };
    return { run: checkStrategy(await importModule<Strategy>(resolve(name))), n: DEFAULT_N, source };
  } catch (cause) {
    throw badOptions(`\`strategy\`: cannot load ${name}: ${messageOf(cause)}`, { cause });
  }
}
