import { CoppiceError, messageOf } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import type { Language, Sandbox, SandboxOptions } from './sandbox.js';
import { MIB, SANDBOX } from './sandbox.js';

/** All that QuickJS's build can address. */
const MAX_JAVASCRIPT_BYTES = 2048 * MIB;
const TRIAL_TIMEOUT_MS = 30_000;

/** Gives each language's sandbox, which is opened and tried out at its first use. */
export function sandboxes(options: SandboxOptions): (language: Language) => Promise<Sandbox> {
  const opened = new Map<Language, Sandbox>();
  return async (language) => {
    const sandbox = opened.get(language) ?? (await open(language, options));
    opened.set(language, sandbox);
    return sandbox;
  };
}

async function open(language: Language, options: SandboxOptions): Promise<Sandbox> {
  const limits = s.parse('options', s.shape(SANDBOX), options);
  const memoryBytes = limits.memoryBytes ?? (language === 'python' ? 2048 : 256) * MIB;
  try {
    const sandbox =
      language === 'python'
        ? await (await import('./python.js')).openPython({ ...limits, memoryBytes })
        : await (await import('./javascript.js')).openJavaScript({
            ...limits,
            memoryBytes: Math.min(memoryBytes, MAX_JAVASCRIPT_BYTES),
          });
    const { status, stderr } = await sandbox.run({ code: sandbox.trial }, TRIAL_TIMEOUT_MS);
    if (status !== 'ok') throw new Error(`a trial program ended with '${status}': ${stderr.trim()}`);
    return sandbox;
  } catch (cause) {
    const message = `no working sandbox for ${language}, and code is never run without one: ${messageOf(cause)}`;
    throw new CoppiceError('UNAVAILABLE', message, { cause });
  }
}
