// A run folder as an export reads it.
import { stat } from 'node:fs/promises';
import { INT32_MAX } from '../../check.js';
import type { Row } from '../../data/input/record.js';
import type { RunRow } from '../../data/run/columns.js';
import { MANIFEST_NAME, type Manifest, readManifest, type Source } from '../../data/run/manifest.js';
import { readRun } from '../../data/run/read-run.js';
import { CoppiceError } from '../../errors.js';
import { FILES, ifPresent } from '../../model/files.js';
import { fetchSnapshot, isHubId } from '../../model/hub/snapshot.js';
import { loadTokenizer, type Tokenizer } from '../../model/tokenizer.js';

export interface SourceRun {
  path: string;
  manifest: Manifest;
}

export async function openRuns(paths: readonly string[]): Promise<SourceRun[]> {
  const runs: SourceRun[] = [];
  for (const path of paths) {
    const manifest = await readManifest(path);
    if (!manifest) {
      const fix = (await ifPresent(path, stat))?.isFile()
        ? '; coppice score makes one from a file of completions'
        : '';
      throw new CoppiceError(
        'INVALID_INPUT',
        `${path} is not a run folder: it has no ${MANIFEST_NAME}${fix}`,
      );
    }
    for (const earlier of runs) {
      if (await isSameFile(earlier.path, path))
        throw new CoppiceError('INVALID_ARGUMENT', `${path}: the run ${earlier.path} is given twice`);
    }
    runs.push({ path, manifest });
  }
  return runs;
}

export async function isSameFile(a: string, b: string): Promise<boolean> {
  const [first, second] = await Promise.all(
    [a, b].map((path) => stat(path, { bigint: true }).catch(() => null)),
  );
  return first !== null && first.dev === second?.dev && first.ino === second.ino;
}

/** The rows of one task at a time, by sample. */
export async function* groupsOf({ path }: SourceRun): AsyncGenerator<RunRow[]> {
  let group: RunRow[] = [];
  const bySample = () => group.sort((a, b) => a.sample - b.sample);
  for await (const row of readRun(path)) {
    if (group.length > 0 && group[0].task_id !== row.task_id) {
      yield bySample();
      group = [];
    }
    group.push(row);
  }
  if (group.length > 0) yield bySample();
}

/** The kept columns, under their names in the input. */
export function inputOf({ manifest }: SourceRun, row: RunRow): Row {
  return Object.fromEntries(
    manifest.columns.flatMap((column) => ('source' in column ? [[column.source, row[column.name]]] : [])),
  );
}

/** A run that was scored without a model has the ids of the run that it was made from. */
export async function tokenizerSourceOf({ sources }: Manifest, hops = 8): Promise<Source | undefined> {
  const own = sources.tokenizer ?? sources.model;
  if (own || !sources.data || hops === 0) return own ?? undefined;
  const earlier = await readManifest(sources.data.name).catch(() => undefined);
  return earlier && tokenizerSourceOf(earlier, hops - 1);
}

/** A model's tokenizer, without its weights. */
export async function openTokenizer(name: string, revision?: string | null): Promise<Tokenizer> {
  const isFolder = (await ifPresent(name, stat))?.isDirectory();
  if (!isFolder && !isHubId(name))
    throw new CoppiceError('MODEL_NOT_FOUND', `'${name}' is neither a folder here nor a hub id`);
  const folder = isFolder
    ? name
    : (await fetchSnapshot(name, revision ?? 'main', undefined, 'tokenizer')).folder;
  const tokenizer = await loadTokenizer(folder, INT32_MAX);
  if (tokenizer) return tokenizer;
  throw new CoppiceError('INVALID_MODEL', `${name} has no ${FILES.tokenizer}`);
}
