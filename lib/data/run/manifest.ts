import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError } from '../../core/errors.js';
import { writeAtomically } from '../../core/files.js';
import { isRow } from '../../text/record.js';
import { FORMATS, type Format } from './codec.js';
import { COLUMN_TYPES, type Column } from './columns.js';
import { writeDatasetCard } from './dataset-card.js';
import { withLock } from './lock.js';
import { readVersioned } from './versioned.js';

/** Raised only for a change that an older release would misread. Every release reads all earlier versions. */
export const FORMAT_VERSION = 1;

/** The underscore makes Arrow, and so pandas, pass over it. */
export const MANIFEST_NAME = '_manifest.json';

/** Something that the rows were computed from. Only the fingerprint identifies it: files may move. */
export interface Source {
  name: string;
  fingerprint: string;
  revision?: string | null;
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
  /** Flags that decide what the rows hold, in camelCase. */
  settings: Record<string, unknown>;
  /** By the flag that names each. */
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

/** Undefined when the folder has none. */
export async function readManifest(folder: string): Promise<Manifest | undefined> {
  const manifest = await readVersioned(folder, MANIFEST_NAME, FORMAT_VERSION);
  if (manifest === undefined || isManifest(manifest)) return manifest;
  throw new CoppiceError(
    'INVALID_INPUT',
    `${join(folder, MANIFEST_NAME)} is not the manifest of a coppice run`,
  );
}

export async function requireManifest(folder: string): Promise<Manifest> {
  const manifest = await readManifest(folder);
  if (manifest) return manifest;
  const isFile = (await stat(folder).catch(() => undefined))?.isFile();
  const fix = isFile ? '; coppice score makes one from a file of completions' : '';
  throw new CoppiceError('INVALID_INPUT', `${folder} is not a run folder: it has no ${MANIFEST_NAME}${fix}`);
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

function isManifest(value: unknown): value is Manifest {
  const isColumn = (column: unknown) =>
    isRow(column) && typeof column.name === 'string' && COLUMN_TYPES.some((type) => type === column.type);
  return (
    isRow(value) &&
    Number.isInteger(value.formatVersion) &&
    FORMATS.some((format) => format === value.format) &&
    [value.settings, value.sources, value.createdWith, value.work].every(isRow) &&
    (value.startedAt === undefined || isTime(value.startedAt)) &&
    Array.isArray(value.columns) &&
    value.columns.every(isColumn)
  );
}

/** In UTC, since any other time would be read differently from place to place. */
function isTime(value: unknown): boolean {
  return typeof value === 'string' && value.endsWith('Z') && !Number.isNaN(Date.parse(value));
}
