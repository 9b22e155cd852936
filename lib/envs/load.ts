import { fileURLToPath } from 'node:url';
import { CoppiceError } from '../errors.js';
import { builtInNamed } from './catalog.js';
import { defineEnvironment, type Environment } from './define.js';
import { moduleFingerprint } from './fingerprint.js';

export interface EnvironmentId {
  /** A built-in's name or a module's absolute path. */
  nameOrPath: string;
  fingerprint: string;
}

/** What `import 'coppice'` means in a user's module, wherever that module lives. */
const PACKAGE_ENTRY = fileURLToPath(new URL('../../dist/index.js', import.meta.url));

/** Loads a built-in, or a .ts or .js module, on this thread. Null if the file no longer has the fingerprint. */
export async function loadEnvironment({
  nameOrPath,
  fingerprint,
}: EnvironmentId): Promise<Environment<unknown> | null> {
  const builtIn = builtInNamed(nameOrPath);
  if (builtIn) return builtIn() as Environment<unknown>;

  const { createJiti } = await import('jiti');
  const jiti = createJiti(import.meta.url, { alias: { coppice: PACKAGE_ENTRY } });
  const hasChanged = async () => (await moduleFingerprint(nameOrPath).catch(() => null)) !== fingerprint;
  if (await hasChanged()) return null;
  const loading = jiti.import<Environment<unknown>>(nameOrPath, { default: true });
  // The import reads the file for itself, so an edit may have come between.
  await loading.catch(() => {});
  return (await hasChanged()) ? null : defineEnvironment(await loading);
}

export function moduleChanged({ nameOrPath }: EnvironmentId): CoppiceError {
  return new CoppiceError(
    'RUN_MISMATCH',
    `the reward module ${nameOrPath} was changed or removed while in use. Restore it to resume, or start a new run`,
  );
}
