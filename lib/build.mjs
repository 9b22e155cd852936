// Bundles lib/ into dist/, since Node's start-up time grows with the number of modules. tsc adds the types.
import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
rmSync('dist', { recursive: true, force: true });

/** @type {import('esbuild').BuildOptions} */
const common = { bundle: true, format: 'esm', target: 'es2023', outbase: 'lib', outdir: 'dist' };

await Promise.all([
  // The entry points share chunks, so each module exists once in a thread.
  build({
    ...common,
    entryPoints: [
      'lib/index.ts',
      'lib/cli/main.ts',
      'lib/envs/runtime/worker.ts',
      'lib/vector/pool/worker.ts',
    ],
    platform: 'node',
    packages: 'external',
    splitting: true,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({ ...common, entryPoints: ['lib/report/browser/main.ts'] }),
]);
