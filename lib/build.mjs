// Bundles lib/ into dist/, since Node's start-up time grows with the number of modules. tsc adds the types.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
rmSync('dist', { recursive: true, force: true });

/** @type {import('esbuild').BuildOptions} */
const common = { bundle: true, format: 'esm', target: 'es2023', outbase: 'lib', outdir: 'dist' };

/** A page's charts use a small part of the first two, which bring 60 packages. `import 'coppice'` needs the rest. */
const BUNDLED = ['@observablehq/plot', 'linkedom', 'fraction.js', 'p-limit', 'valibot'];

/** @type {import('esbuild').Plugin} */
const externalPackages = {
  name: 'external-packages',
  setup(bundler) {
    bundler.onResolve({ filter: /^[^./]/ }, ({ path, importer }) => {
      const isOurs = importer.startsWith(`${process.cwd()}/lib/`);
      return isOurs && !BUNDLED.includes(path) ? { path, external: true } : undefined;
    });
  },
};

/**
 * esbuild makes a chunk for each set of entry points that reach a module. With all of them reaching index.ts, what
 * that imports is one chunk and not a hundred. Its own `inject` would also wrap every module for the packages' sake.
 * @type {import('esbuild').Plugin}
 */
const oneLibraryChunk = {
  name: 'one-library-chunk',
  setup(bundler) {
    const library = `import ${JSON.stringify(`${process.cwd()}/lib/index.ts`)};`;
    bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      const contents = readFileSync(path, 'utf8').replace(/^(#!.*\n)?/, (shebang) => shebang + library);
      return { contents, loader: 'ts' };
    });
  },
};

const [{ metafile }] = await Promise.all([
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
    plugins: [externalPackages, oneLibraryChunk],
    metafile: true,
    splitting: true,
    // Less to parse. Names and short lines stay, for stack traces.
    minifyWhitespace: true,
    lineLimit: 110,
    chunkNames: 'chunks/[name]-[hash]',
  }),
  build({ ...common, entryPoints: ['lib/report/browser/main.ts'] }),
]);

// The licence of each package whose code is in dist/.
const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
const folders = new Set(inputs.flatMap((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
const notices = [...folders].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `${name} ${version} (${license})\n\n${file ? readFileSync(`${folder}/${file}`, 'utf8') : ''}`;
});
writeFileSync('dist/THIRD_PARTY_NOTICES.txt', notices.join('\n\n'));
