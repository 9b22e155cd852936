// For a child process that needs parts of lib/ which the package does not export.
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { onTestFinished } from 'vitest';
import { packagePath } from '../lib/core/package.js';

/** Gives the path of a module that runs `source`, whose imports are relative to lib/. It lies inside `root`. */
export function bundledScript(source: string, root = packagePath('build')): string {
  mkdirSync(root, { recursive: true });
  const outdir = mkdtempSync(join(root, 'script-'));
  onTestFinished(() => rmSync(outdir, { recursive: true, force: true }));
  buildSync({
    stdin: { contents: source, resolveDir: packagePath('lib') },
    outdir,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
  });
  return join(outdir, 'stdin.js');
}
