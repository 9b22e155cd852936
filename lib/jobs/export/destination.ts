// Where an export goes.

import { mkdir, realpath, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { CoppiceError, invalid } from '../../core/errors.js';
import { attempt } from '../../core/files.js';
import { fileFingerprint } from '../../core/hash.js';
import { EXTENSIONS, type Extension } from '../../data/export/encode.js';
import { isSameFile, type SourceRun } from './source-run.js';

export interface Destination {
  /** With links resolved. */
  path: string;
  extension: Extension;
}

/** Makes its folder. An earlier export may be replaced, but nothing that a run holds or was made from. */
export async function openDestination(out: string, runs: readonly SourceRun[]): Promise<Destination> {
  const extension = EXTENSIONS.find((each) => out.toLowerCase().endsWith(each));
  if (!extension) throw invalid('--out', `a file name that ends in ${EXTENSIONS.join(', ')}`, out);
  const path = await realpath(out).catch(() => resolve(out));
  const existing = await stat(path).catch(() => undefined);
  if (existing && !existing.isFile()) throw invalid('--out', 'a file, and not a folder or a device', out);

  const fingerprint = existing && (await attempt('read', out, () => fileFingerprint(path)));
  const refusal = (what: string) =>
    new CoppiceError('INVALID_ARGUMENT', `--out: ${out} ${what}; choose another path`);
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
  return { path, extension };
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
