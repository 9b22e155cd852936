// The file that describes a run folder.
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { hasCode, writeAtomically } from '../../core/files.js';
import * as s from '../../core/schema.js';
import { unreadable } from '../../text/file.js';
import { badInput } from '../../text/record.js';
import { COLUMN_TYPES, type Column, FORMATS, type Format, itemType } from './columns.js';
import { claimFolder, type Unlock, withLock } from './lock.js';

/** Raised only for a change that an older release would misread. Every release reads all earlier versions. */
export const FORMAT_VERSION = 1;

/** The underscore makes Arrow, and so pandas, pass over it. */
export const MANIFEST_NAME = '_manifest.json';

/** Something that the rows were computed from. Only the fingerprint identifies it: files may move. */
export interface Source {
  name: string;
  fingerprint: string;
  revision?: string | null;
  /** Of a model that Coppice runs. The fingerprint covers them: they only say why two differ. */
  precision?: string;
  kvDtype?: string;
  /** Of an environment or a strategy: the files that it imports and the models that it loads. */
  dependencies?: Record<string, Omit<Source, 'name' | 'dependencies'>>;
  /** Of an environment with `reset` or `step`: the version of the rules for its calls and messages. Absent, 1. */
  turnRules?: number;
  /** Of data that is a run: how its rows were sampled. */
  drawn?: Draw;
}

/** `selected`: a strategy branched, guided or dropped samples. `filtered`: they did not follow their `logprobs`. */
export type Draw = 'plain' | 'filtered' | 'selected';

/** Totals over every invocation that lived to report them. */
export interface Work {
  seconds: number;
  generatedTokens: number;
  prefilledTokens: number;
  cachedTokens: number;
}

export interface Manifest {
  formatVersion: number;
  job: string;
  format: Format;
  shards: number;
  /** The largest so far. Null means the whole input. */
  limit: number | null;
  /** The options that decide what the rows hold. */
  settings: Record<string, unknown>;
  /** By the option that names each. */
  sources: Record<string, Source | null>;
  columns: readonly Column[];
  createdWith: { coppice: string; instructionSet: string };
  /** ISO 8601. The time that chat templates see, so that it is the same after a resume. */
  startedAt?: string;
  /** Whether a prompt of text went through a chat template. */
  chat?: boolean;
  /** What `logged_logprobs` are at, if a run was scored at another temperature. Null if that varies by token. */
  loggedTemperature?: number | null;
  work: Work;
}

/** Any other time than one in UTC would be read differently from place to place. */
const isUtcTime = (text: string) => text.endsWith('Z') && !Number.isNaN(Date.parse(text));

/** What readers rely on. */
const MANIFEST = s.shape({
  formatVersion: s.integer(1),
  format: s.oneOf(FORMATS),
  settings: s.object,
  sources: s.object,
  columns: s.list(s.shape({ name: s.string, type: s.oneOf(COLUMN_TYPES) })),
  createdWith: s.object,
  startedAt: s.optional(s.pipe(s.string, s.check(isUtcTime, 'a time in UTC'))),
  work: s.object,
});

/** What a manifest means by leaving a setting out. These never follow the defaults of the options. */
const IMPLIED_SETTINGS = {
  advantage: 'grpo',
  advantageOptions: {},
  strategyOptions: {},
  adaptiveTemperature: null,
  templateArgs: null,
  maxTurns: null,
  maxEpisodeTokens: null,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
  precision: 'exact',
  kvDtype: 'f32',
  system: null,
  promptTemplate: null,
  shots: null,
  lastTurn: 'context',
  inputFormat: null,
  encoding: null,
  delimiter: null,
  decimalMark: null,
};

/** The stored settings, and those that the release which wrote them did not have yet. */
export function settingsInForce(stored: Manifest['settings']): Manifest['settings'] {
  return { ...IMPLIED_SETTINGS, ...stored };
}

/** As it is stored, with any fields of later releases. Undefined when the folder has none. */
export async function readManifest(folder: string): Promise<Manifest | undefined> {
  const manifest = await readVersioned(folder, MANIFEST_NAME, FORMAT_VERSION);
  try {
    s.parse('its content', s.optional(MANIFEST), manifest);
    return manifest as Manifest | undefined;
  } catch (error) {
    const path = join(folder, MANIFEST_NAME);
    throw badInput(`${path} is not the manifest of a coppice run (${messageOf(error)})`);
  }
}

export async function requireManifest(folder: string): Promise<Manifest> {
  const manifest = await readManifest(folder);
  if (manifest) return manifest;
  const isFile = (await stat(folder).catch(() => undefined))?.isFile();
  const fix = isFile ? '; coppice score makes one from a file of completions' : '';
  throw badInput(`${folder} is not a run folder: it has no ${MANIFEST_NAME}${fix}`);
}

/** Reads, changes and writes as one step, since the shards of a run share its manifest. */
export function updateManifest(
  folder: string,
  change: (stored: Manifest | undefined) => Manifest,
): Promise<Manifest> {
  return withLock(join(folder, '.lock-manifest'), async () => {
    const stored = await readManifest(folder);
    const manifest = change(stored);
    if (!stored) await writeDatasetCard(folder, manifest.format, manifest.columns);
    if (JSON.stringify(manifest) !== JSON.stringify(stored)) {
      await writeAtomically(join(folder, MANIFEST_NAME), `${JSON.stringify(manifest, null, 2)}\n`);
    }
    return manifest;
  });
}

/** Returns the new totals. */
export async function addWork(folder: string, manifest: Manifest, done: Work): Promise<Work> {
  const updated = await updateManifest(folder, (stored = manifest) => {
    const work = { ...stored.work };
    for (const key of Object.keys(done) as (keyof Work)[]) work[key] += done[key];
    return { ...stored, work };
  });
  return updated.work;
}

/** The JSON file that describes a folder, unless a newer release wrote it. Undefined when there is none. */
export async function readVersioned(folder: string, name: string, latestVersion: number): Promise<unknown> {
  const path = join(folder, name);
  let content: unknown;
  try {
    content = JSON.parse(await readFile(path, 'utf8'));
  } catch (cause) {
    if (hasCode(cause, 'ENOENT', 'ENOTDIR')) return undefined;
    throw unreadable(path, cause);
  }
  const version = Object(content).formatVersion;
  if (!(Number(version) > latestVersion)) return content;
  const problem = `${folder} has format version ${version}, and this release reads up to ${latestVersion}`;
  throw new CoppiceError('RUN_MISMATCH', `${problem}; upgrade coppice`);
}

/**
 * Tells Hugging Face `datasets` which files hold rows, and their types. Left to guess, it takes the
 * manifest for data, and fails on a JSONL column that is all null in the first part.
 */
function writeDatasetCard(folder: string, format: Format, columns: readonly Column[]): Promise<void> {
  const features = columns.map(({ name, type }) => {
    const item = itemType(type);
    return item ? { name, list: item } : { name, dtype: type };
  });
  const card = {
    configs: [{ config_name: 'default', data_files: [{ split: 'train', path: `part-*.${format}` }] }],
    dataset_info: { features },
  };
  return writeAtomically(join(folder, '.huggingface.yaml'), `${JSON.stringify(card)}\n`); // JSON is YAML
}

/** Makes this process the only writer of one shard of a run folder, which is created if need be. */
export function claimShard(folder: string, shard: number): Promise<Unlock> {
  return claimFolder(folder, MANIFEST_NAME, `.lock-${shard}`, `shard ${shard} of ${folder}`);
}
