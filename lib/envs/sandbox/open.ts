import { CoppiceError, messageOf } from '../../core/errors.js';
import { openJavaScript } from './javascript.js';
import { openPython } from './python.js';
import { type Language, limitsOf, type Sandbox, type SandboxOptions } from './sandbox.js';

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
  const limits = limitsOf(options, language);
  try {
    return await (language === 'python' ? openPython(limits, options.python) : openJavaScript(limits));
  } catch (cause) {
    const message = `no working sandbox for ${language}, and code is never run without one: ${messageOf(cause)}`;
    throw new CoppiceError('UNAVAILABLE', message, { cause });
  }
}
