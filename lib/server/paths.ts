import { readdir, realpath, stat } from 'node:fs/promises';
import { join, resolve, sep } from 'node:path';
import { CoppiceError, describe, invalid } from '../core/errors.js';

const isInside = (root: string, path: string) => join(path, sep).startsWith(join(root, sep));
const followLinks = (path: string) => realpath(path).catch(() => null);

export async function checkWeightsRoot(root: string | undefined): Promise<void> {
  if (root === undefined) return;
  const entry = await stat(root).catch(() => null);
  if (!entry?.isDirectory()) throw invalid('--weights-root', 'a folder', root);
}

/** The real path of what a request names. It lies inside the root, and so does every file that a loader reads in it. */
export async function confine(root: string | undefined, field: string, given: string): Promise<string> {
  if (root === undefined) {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `${field}: paths are refused, since the server has no --weights-root`,
    );
  }
  const outside = (path: string) => invalid(field, 'a path that stays inside --weights-root', path);
  const [realRoot, named] = [(await followLinks(root)) ?? resolve(root), resolve(root, given)];
  const path = await followLinks(named);
  if (path === null && (isInside(resolve(root), named) || isInside(realRoot, named))) {
    throw new CoppiceError('MODEL_NOT_FOUND', `${field}: there is no ${describe(given)} in --weights-root`);
  }
  if (path === null || !isInside(realRoot, path)) throw outside(given);

  for (const name of await readdir(path).catch(() => [])) {
    const file = /\.(safetensors|json)$/i.test(name) ? await followLinks(join(path, name)) : null;
    if (file !== null && !isInside(realRoot, file)) throw outside(join(given, name));
  }
  return path;
}
