// The layers of docs/architecture.md: an import goes only downwards.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));

/** From the top. What is not named, such as errors.ts, lies below them all. */
const LAYERS = {
  lib: [
    'index.ts',
    'cli',
    'server',
    'bench',
    'report',
    'train',
    'jobs',
    'queue',
    'rollout',
    'data',
    'vector',
    'envs',
    'remote',
    'learner',
    'engine',
    'model',
    'objectives',
    'advantages',
    'kernels',
    'text',
    'core',
  ],
  native: ['binding', 'capi', 'api', 'engine', 'learner', 'model', 'control', 'kernels', 'core'],
};

function importsIn(tree: keyof typeof LAYERS, file: string): string[] {
  const source = readFileSync(join(ROOT, tree, file), 'utf8');
  if (tree === 'native') return Array.from(source.matchAll(/#include "(\w+\/.*)"/g), ([, path]) => path);
  return Array.from(
    source.matchAll(/(?:from |import\()'(\..*)\.js'/g),
    ([, path]) => `${join(dirname(file), path)}.ts`,
  );
}

test.for(['lib', 'native'] as const)('nothing in %s imports from a layer above it', (tree) => {
  const depthOf = (path: string) => LAYERS[tree].indexOf(path.split('/')[0]) >>> 0;
  const files = readdirSync(join(ROOT, tree), { recursive: true, encoding: 'utf8' }).filter((name) =>
    /\.(ts|h|cpp|cu)$/.test(name),
  );
  const imports = files.flatMap((file) => importsIn(tree, file).map((target) => [file, target]));
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter(([file, target]) => depthOf(target) < depthOf(file))).toEqual([]);
});
