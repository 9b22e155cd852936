// The checks in this folder need a Python with requirements.txt installed, named by COPPICE_PYTHON.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { TestContext } from 'vitest';

const MISSING = 'COPPICE_PYTHON is not set: point it at a Python with tests/reference/requirements.txt';

/** The interpreter. Without one the test is skipped, except in CI, where a skip would hide a gap. */
export function requirePython({ skip }: Pick<TestContext, 'skip'>): string {
  const python = process.env.COPPICE_PYTHON;
  if (python) return python;
  if (process.env.CI) throw new Error(MISSING);
  return skip(MISSING);
}

/** Runs Python with `input` as JSON on stdin, and parses its stdout as JSON. */
export async function runPython<T>(python: string, args: string[], input: unknown = null): Promise<T> {
  const run = promisify(execFile)(python, args, { maxBuffer: 2 ** 28 });
  // A script that exits without reading breaks the pipe; its exit status tells more.
  run.child.stdin?.on('error', () => {}).end(JSON.stringify(input));
  return JSON.parse((await run).stdout);
}
