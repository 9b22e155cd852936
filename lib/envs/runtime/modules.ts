// A user's module: importing it, and finding the files on which its results depend.

import { readFile, realpath } from 'node:fs/promises';
import { dirname, relative, sep } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { Jiti } from 'jiti';
import { fileFingerprint } from '../../core/hash.js';
import { packagePath } from '../../core/package.js';
import type { Dependencies } from '../define.js';

/** What `import 'coppice'` means in a user's module, wherever that module lives. */
const PACKAGE_ENTRY = pathToFileURL(packagePath('dist/index.js'));

export const MODULE_PATH = /\.[cm]?[jt]s$/;

/** The default export of a user's .ts or .js module, by its absolute path. */
export async function importModule<T>(path: string): Promise<T> {
  // jiti would try the same first, and takes a third of a worker's start to load.
  const native = path.endsWith('.mjs') && (await import(pathToFileURL(path).href).catch(() => undefined));
  if (native?.default) return native.default;
  const [{ createJiti }, source] = await Promise.all([import('jiti'), readFile(path, 'utf8')]);
  // To answer a `require`, jiti would spend seconds on turning the whole package into CommonJS.
  const isRequired = /\brequire\(\s*['"]coppice['"]/.test(source);
  const virtualModules = isRequired ? { coppice: await import(PACKAGE_ENTRY.href) } : undefined;
  const jiti = createJiti(import.meta.url, {
    alias: { coppice: fileURLToPath(PACKAGE_ENTRY) },
    virtualModules,
  });
  return jiti.import<T>(path, { default: true });
}

const IMPORT = /\b(?:from|import|require)\s*(?:\(\s*)?(['"`])([^'"`\n]+)\1/g;

/**
 * The user's own files that a module imports, directly or not. They are found in the source, since an import
 * inside a function has not run by the time that a run starts.
 */
export async function localImports(entry: string): Promise<Dependencies> {
  let jiti: Jiti | undefined;
  const root = await realpath(entry);
  const paths = new Set([root]);
  for (const path of paths) {
    if (!/\.[cm]?[jt]sx?$/.test(path)) continue;
    for (const [, , specifier] of (await readFile(path, 'utf8')).matchAll(IMPORT)) {
      if (specifier === 'coppice' || specifier.startsWith('node:')) continue;
      jiti ??= (await import('jiti')).createJiti(import.meta.url);
      const url = jiti.esmResolve(specifier, { parentURL: pathToFileURL(path), try: true });
      const file = url?.startsWith('file:') && (await realpath(fileURLToPath(url)).catch(() => undefined));
      if (file && isUsers(file, root)) paths.add(file);
    }
  }
  paths.delete(root);
  return fingerprintFiles([...paths], dirname(root));
}

const OWN_BUILD = packagePath('dist/');

function isUsers(file: string, entry: string): boolean {
  return !relative(entry, file).split(sep).includes('node_modules') && !file.startsWith(OWN_BUILD);
}

export async function fingerprintFiles(paths: readonly string[], folder: string): Promise<Dependencies> {
  const dependencies: Dependencies = {};
  for (const path of paths)
    dependencies[relative(folder, path)] = { fingerprint: await fileFingerprint(path) };
  return dependencies;
}

/** The names of those that were changed, added or removed. */
export function changedDependencies(was: Dependencies, now: Dependencies): string[] {
  return Object.keys({ ...was, ...now }).filter((name) => was[name]?.fingerprint !== now[name]?.fingerprint);
}
