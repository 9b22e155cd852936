import { fileURLToPath } from 'node:url';
import { BUILT_INS } from './built-in.js';
import { defineEnvironment, type Environment } from './define.js';

/** What `import 'coppice'` means in a user's module, wherever that module lives. */
const PACKAGE_ENTRY = fileURLToPath(new URL('../../dist/index.js', import.meta.url));

/** Loads a built-in by its name, or a .ts or .js module by its absolute path, on this thread. */
export async function loadEnvironment(nameOrPath: string): Promise<Environment<unknown>> {
  const builtIn = BUILT_INS.get(nameOrPath);
  if (builtIn) return builtIn.environment;

  const { createJiti } = await import('jiti');
  const jiti = createJiti(import.meta.url, { alias: { coppice: PACKAGE_ENTRY } });
  return defineEnvironment(await jiti.import<Environment<unknown>>(nameOrPath, { default: true }));
}
