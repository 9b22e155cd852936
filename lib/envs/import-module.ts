import { fileURLToPath } from 'node:url';

/** What `import 'coppice'` means in a user's module, wherever that module lives. */
const PACKAGE_ENTRY = fileURLToPath(new URL('../../dist/index.js', import.meta.url));

export const MODULE_PATH = /\.[cm]?[jt]s$/;

/** The default export of a user's .ts or .js module, by its absolute path. */
export async function importModule<T>(path: string): Promise<T> {
  const { createJiti } = await import('jiti');
  return createJiti(import.meta.url, { alias: { coppice: PACKAGE_ENTRY } }).import<T>(path, {
    default: true,
  });
}
