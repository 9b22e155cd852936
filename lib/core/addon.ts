import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { types } from 'node:util';
import { CoppiceError, type ErrorCode, messageOf } from './errors.js';
import { packagePath } from './package.js';

/** A CUDA build can do all that the default one does. native/build.mjs keeps it up to date. */
function addonPath(): string {
  if (process.env.COPPICE_ADDON) return resolve(process.env.COPPICE_ADDON);
  const builtIn = (folder: string): string => packagePath(`${folder}/Release/coppice.node`);
  return existsSync(builtIn('build-cuda')) ? builtIn('build-cuda') : builtIn('build');
}

let addon: Record<string, (args: object) => unknown> | undefined;

function load(): NonNullable<typeof addon> {
  try {
    return createRequire(import.meta.url)(addonPath());
  } catch (cause) {
    throw new CoppiceError(
      'UNAVAILABLE',
      `the native addon did not load: ${messageOf(cause).split('\n')[0]}\n` +
        'Build it with `npm rebuild coppice` (in a clone: `npm run build`). ' +
        'If npm blocked its install script, run `npm install-scripts approve coppice` first.',
      { cause },
    );
  }
}

/** Native code throws plain Errors that carry one of our codes. */
function fromNative(error: unknown): CoppiceError {
  if (error instanceof CoppiceError) return error;
  return new CoppiceError((error as { code?: ErrorCode }).code ?? 'INTERNAL', messageOf(error));
}

/** Makes a call of the addon, whose errors, at once or in a promise, become CoppiceErrors. */
export function callNative<Result>(call: () => Result): Result {
  try {
    const result = call();
    if (!types.isPromise(result)) return result; // it may be of another realm
    return result.catch((error) => Promise.reject(fromNative(error))) as Result;
  } catch (error) {
    throw fromNative(error);
  }
}

/**
 * A typed front for one function of native/binding. The addon loads on the first call. Arguments must be
 * plain data: native code takes pointers while it reads them, so no getter may run.
 */
export function nativeFunction<Args extends object, Result = void>(name: string): (args: Args) => Result {
  return (args) => {
    addon ??= load();
    const native = addon[name];
    return callNative(() => native(args) as Result);
  };
}
