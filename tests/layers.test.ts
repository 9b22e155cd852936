// The layers of docs/architecture.md: an import goes only downwards.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));

/** From the top. */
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

function sourcesIn(tree: keyof typeof LAYERS): string[] {
  const names = readdirSync(join(ROOT, tree), { recursive: true, encoding: 'utf8' });
  return names.filter((name) => /\.(ts|h|cpp|cu)$/.test(name));
}

/** A path along imports that ends at a file it has already passed, if there is one. */
function findCircle(imports: ReadonlyMap<string, string[]>): string[] | undefined {
  const cleared = new Set<string>();
  function visit(file: string, path: string[]): string[] | undefined {
    if (path.includes(file)) return [...path.slice(path.indexOf(file)), file];
    if (cleared.has(file)) return undefined;
    for (const target of imports.get(file) ?? []) {
      const circle = visit(target, [...path, file]);
      if (circle) return circle;
    }
    cleared.add(file);
  }
  for (const file of imports.keys()) {
    const circle = visit(file, []);
    if (circle) return circle;
  }
}

describe.for(['lib', 'native'] as const)('%s', (tree) => {
  const imports = new Map(sourcesIn(tree).map((file) => [file, importsIn(tree, file)]));

  test('every folder is a layer, and imports none above it', () => {
    const depthOf = (path: string) => LAYERS[tree].indexOf(path.split('/')[0]);
    const edges = [...imports].flatMap(([file, targets]) => targets.map((target) => [file, target]));
    expect(edges.length).toBeGreaterThan(imports.size);
    expect([...imports.keys()].filter((file) => depthOf(file) < 0)).toEqual([]);
    expect(edges.filter(([file, target]) => depthOf(target) < depthOf(file))).toEqual([]);
  });

  test('no files import each other in a circle, not even for types', () => {
    expect(findCircle(imports)).toBeUndefined();
    const [file, [target]] = [...imports].find(([, targets]) => targets.length > 0) ?? ['', []];
    expect(findCircle(new Map([...imports, [target, [file]]]))).toContain(file);
  });
});
