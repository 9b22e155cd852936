import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';

/** Where an interpreter lives, behind any shim or link. */
export interface Installation {
  /** What to start: a venv is recognised by this path. */
  executable: string;
  /** The file that it links to, or itself. */
  binary: string;
  /** Its libraries. Never a whole prefix, which may be a project or a home folder. */
  libraries: string[];
}

const SYSTEM_PYTHON = '/usr/bin/python3';
const DESCRIBE =
  'import sys; print(sys.executable, sys.prefix, sys.base_prefix, sys.base_exec_prefix, sep="\\0", end="")';

export async function findInstallation(python?: string): Promise<Installation> {
  const command = python ?? (existsSync(SYSTEM_PYTHON) ? SYSTEM_PYTHON : 'python3');
  try {
    const { stdout } = await promisify(execFile)(command, ['-I', '-c', DESCRIBE], { timeout: 30_000 });
    const [executable, ...prefixes] = stdout.split('\0');
    const libraries = [...new Set(prefixes)].flatMap((prefix) =>
      ['lib', 'lib64', 'pyvenv.cfg'].map((name) => join(prefix, name)),
    );
    return { executable, binary: await realpath(executable), libraries };
  } catch (cause) {
    const { code, stderr } = cause as { code?: unknown; stderr?: string };
    const reason = stderr?.trim() || code;
    throw new Error(`python: expected a Python 3 interpreter, got '${command}' (${reason})`, { cause });
  }
}
