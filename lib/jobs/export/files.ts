// The run folders that an export reads, and the file that it writes.

import { mkdir, realpath, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { badOptions, invalid } from '../../core/errors.js';
import { attempt } from '../../core/files.js';
import { fileFingerprint } from '../../core/hash.js';
import { findTableFormat } from '../../data/export/table-file.js';
import { type Manifest, requireManifest } from '../../data/run/manifest.js';

export interface SourceRun {
  path: string;
  manifest: Manifest;
}

export async function openRuns(paths: readonly string[]): Promise<SourceRun[]> {
  const runs: SourceRun[] = [];
  for (const path of paths) {
    const manifest = await requireManifest(path);
    for (const earlier of runs) {
      if (await isSameFile(earlier.path, path))
        throw badOptions(`${path}: the run ${earlier.path} is given twice`);
    }
    runs.push({ path, manifest });
  }
  return runs;
}

async function isSameFile(a: string, b: string): Promise<boolean> {
  const identify = (path: string) => stat(path, { bigint: true }).catch(() => null);
  const [first, second] = [await identify(a), await identify(b)];
  return first !== null && first.dev === second?.dev && first.ino === second.ino;
}

/** Resolves links and makes the folder. An earlier export may be replaced, but nothing of a run or of its input. */
export async function openDestination(out: string, runs: readonly SourceRun[]) {
  const format = findTableFormat(out, ['.jsonl', '.jsonl.gz', '.parquet']);
  const path = await realpath(out).catch(() => resolve(out));
  const existing = await stat(path).catch(() => undefined);
  if (existing && !existing.isFile()) throw invalid('`out`', 'a file, and not a folder or a device', out);

  const fingerprint = existing && (await attempt('read', out, () => fileFingerprint(path)));
  const refusal = (what: string) => badOptions(`\`out\`: ${out} ${what}; choose another path`);
  for (const run of runs) {
    if (await isWithin(path, run.path))
      throw refusal(`is inside the run ${run.path}, and would be read as its rows`);
    for (const [role, source] of Object.entries(run.manifest.sources)) {
      if (!existing || !source) continue;
      const isInput = source.fingerprint === fingerprint || (await holds(source.name, path, role === 'data'));
      if (isInput) throw refusal(`is an input of the run ${run.path}`);
    }
  }
  await attempt('create', dirname(out), () => mkdir(dirname(path), { recursive: true }));
  return { path, format };
}

/** The input's name may list files, folders and globs. */
async function holds(name: string, path: string, mayBeMany: boolean): Promise<boolean> {
  if (await isSameFile(name, path)) return true;
  if (!mayBeMany) return false;
  const { glob } = await import('tinyglobby');
  for (const spec of new Set([name, ...name.split(', ')])) {
    if (await isWithin(path, spec)) return true;
    if (!/[*?[{]/.test(spec)) continue;
    for (const file of await glob(spec, { absolute: true })) if (await isSameFile(file, path)) return true;
  }
  return false;
}

async function isWithin(path: string, outer: string): Promise<boolean> {
  return (await isSameFile(path, outer)) || (dirname(path) !== path && isWithin(dirname(path), outer));
}
