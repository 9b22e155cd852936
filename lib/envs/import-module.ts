import { readFile } from 'node:fs/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { packagePath } from '../core/package.js';

/** What `import 'coppice'` means in a user's module, wherever that module lives. */
const PACKAGE_ENTRY = pathToFileURL(packagePath('dist/index.js'));

export const MODULE_PATH = /\.[cm]?[jt]s$/;

/** The default export of a user's .ts or .js module, by its absolute path. */
export async function importModule<T>(path: string): Promise<T> {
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
