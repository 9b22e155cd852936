// A run folder as an export reads it.
import { stat } from 'node:fs/promises';
import { CoppiceError } from '../../core/errors.js';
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
