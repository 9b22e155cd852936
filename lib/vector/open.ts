import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CoppiceError, invalid } from '../core/errors.js';
import { MODULE_PATH } from '../envs/runtime/modules.js';
import { NativeStepper } from './native-stepper.js';
import { NATIVE_TASKS } from './native-tasks.js';
import { PoolStepper } from './pool/pool-stepper.js';
import type { Settings } from './settings.js';
import type { Stepper } from './stepper.js';

/** For a native environment's name, or a module's path or file URL. */
export async function openStepper(environment: string | URL, settings: Settings): Promise<Stepper> {
  const name =
    environment instanceof URL && environment.protocol === 'file:' ? fileURLToPath(environment) : environment;
  if (typeof name === 'string' && Object.hasOwn(NATIVE_TASKS, name)) {
    if (settings.config !== undefined) throw invalid('config', `none for ${name}`, settings.config);
    return new NativeStepper(name, settings);
  }
  if (typeof name !== 'string' || !MODULE_PATH.test(name)) {
    const expected = `one of ${Object.keys(NATIVE_TASKS).join(', ')}, or the path of a .ts or .js module`;
    throw invalid('environment', expected, name, 'INVALID_ENVIRONMENT');
  }
  const path = resolve(name);
  if (!existsSync(path))
    throw new CoppiceError('INVALID_ENVIRONMENT', `environment: there is no file ${path}`);
  return PoolStepper.create(path, settings);
}
