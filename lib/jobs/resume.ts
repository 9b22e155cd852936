// Starting a run folder, and deciding whether a command may add to one that exists.

import { isDeepStrictEqual } from 'node:util';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { randomSeed } from '../core/random.js';
import {
  FORMAT_VERSION,
  type Manifest,
  type Source,
  settingsInForce,
  updateManifest,
} from '../data/run/manifest.js';
import { changedDependencies } from '../envs/runtime/modules.js';
import { partsOf } from '../model/fingerprint.js';
import { flagOf } from '../text/names.js';

/** What a command asks for. Settings and sources that it leaves out are not compared. */
export type Request = Pick<
  Manifest,
  'job' | 'format' | 'shards' | 'limit' | 'settings' | 'sources' | 'columns' | 'chat'
>;

/** Starts the run, or resumes it. An omitted seed is drawn by whichever shard comes first. */
export async function joinRun(
  folder: string,
  request: Request,
  instructionSet: string,
  onWarning: (message: string) => void,
): Promise<Manifest> {
  const createdWith = { coppice: VERSION, instructionSet };
  const startedAt = new Date().toISOString();
  const manifest = await updateManifest(folder, (stored) => {
    if (stored) {
      checkResumable(folder, stored, request);
      return { ...stored, limit: request.limit, startedAt: stored.startedAt ?? startedAt };
    }
    const settings = { ...request.settings, seed: request.settings.seed ?? randomSeed() };
    const work = { seconds: 0, generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 };
    return { formatVersion: FORMAT_VERSION, ...request, settings, createdWith, startedAt, work };
  });

  const builds = buildChange(folder, manifest.createdWith, createdWith);
  if (builds) onWarning(`${builds}: new rows may differ from those of an unbroken run`);
  return manifest;
}

export function buildChange(
  folder: string,
  ...builds: [was: Manifest['createdWith'], now: Manifest['createdWith']]
): string | undefined {
  const [was, now] = builds.map(({ coppice, instructionSet }) => `coppice ${coppice} on ${instructionSet}`);
  return was === now ? undefined : `${folder} was started by ${was}, and this is ${now}`;
}

/** Throws RUN_MISMATCH naming every change that would mix two kinds of rows in one folder. */
export function checkResumable(folder: string, stored: Manifest, request: Request): void {
  const isShorter = (request.limit ?? Infinity) < (stored.limit ?? Infinity);
  const changes = [
    ...changeOf('the command', stored.job, request.job),
    ...changeOf('--format', stored.format, request.format),
    ...changeOf('the number of shards (--shard)', stored.shards, request.shards),
    ...(isShorter ? changeOf('--limit, which may only grow,', stored.limit, request.limit) : []),
    ...changesSince(stored, request),
  ];
  // Other input has other columns, which goes without saying.
  if (changes.length === 0 && !isDeepStrictEqual(stored.columns, request.columns)) {
    changes.push(...changeOf('--keep', keptBy(stored), keptBy(request)));
  }
  refuseChanges(folder, changes);
}

export type Origin = Pick<Manifest, 'settings' | 'sources'>;

/** Each setting and source of the request that differs, in words. */
export function changesSince(stored: Origin, request: Origin): string[] {
  const settings = settingsInForce(stored.settings);
  const changes = Object.entries(request.settings).flatMap(([name, value]) =>
    value === undefined ? [] : changeOf(flagOf(name), settings[name], value),
  );
  for (const [name, source] of Object.entries(request.sources)) {
    const was = stored.sources[name];
    if (name === 'tokenizer' && !was) continue; // The model's fingerprint covered it, or the server tokenized.
    if (was?.fingerprint !== source?.fingerprint) changes.push(sourceChange(flagOf(name), was, source));
    else if (was && source) {
      const rules = "the version of the rules for tool calls and an environment's messages (turnRules)";
      changes.push(
        ...dependencyChanges(flagOf(name), was, source),
        ...changeOf(rules, was.turnRules ?? 1, source.turnRules ?? 1),
      );
    }
  }
  return changes;
}

export function changeOf(what: string, was: unknown, now: unknown): string[] {
  return isDeepStrictEqual(was, now) ? [] : [`${what} was ${show(was)}, now ${show(now)}`];
}

export function refuseChanges(folder: string, changes: readonly string[]): void {
  if (changes.length === 0) return;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `cannot resume ${folder}: ${changes.join('; ')}. Undo the change, or choose another --out`,
  );
}

const SOURCE_NOUNS: Record<string, string> = {
  '--adapter': 'adapter',
  '--behavior-model': 'behaviour model',
  '--data': 'input',
  '--env': 'reward',
  '--eval-data': 'held-out input',
  '--few-shot': 'file of examples',
  '--model': 'model',
  '--ref-model': 'reference model',
  '--strategy': 'strategy',
  '--tokenizer': 'tokenizer',
};

function sourceChange(flag: string, was: Source | null, now: Source | null): string {
  const what = `the ${SOURCE_NOUNS[flag]} (${flag})`;
  const nameOf = (source: Source | null) =>
    source?.revision ? `${source.name}@${source.revision}` : source?.name;
  const [[oldHash, ...known], [hash, ...overrides]] = [was, now].map((each) =>
    partsOf(each?.fingerprint ?? ''),
  );
  const ignored = overrides.filter((name) => !known.includes(name));
  if (hash === oldHash && ignored.length > 0) {
    const rule = `this version follows its ${ignored.join(' and ')}, which the run's version ignored`;
    return `${what} ${nameOf(now)} has the same files, but ${rule}`;
  }
  if (nameOf(was) === nameOf(now)) return `${what} ${nameOf(now)} has changed`;
  return `${what} was ${show(nameOf(was))}, now ${show(nameOf(now))}`;
}

/** A manifest that records none cannot be checked. */
function dependencyChanges(
  flag: string,
  { dependencies: was }: Source,
  { dependencies: now = {} }: Source,
): string[] {
  return changedDependencies(was ?? now, now).map((name) => {
    const revision = was?.[name]?.revision;
    const hint = revision ? ` since its revision ${revision}` : '';
    return `${name}, which the ${SOURCE_NOUNS[flag]} (${flag}) uses, has changed${hint}`;
  });
}

function keptBy({ columns }: Request): string[] {
  return columns.flatMap((column) => ('source' in column ? `${column.source}: ${column.type}` : []));
}

function show(value: unknown): string {
  if (value === null || value === undefined) return 'not given';
  return typeof value === 'string' ? value : JSON.stringify(value);
}
