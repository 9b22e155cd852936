// Builds the addon with node-gyp if it is missing or older than its sources. This is npm's install script.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, realpathSync, statSync, utimesSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));
const addon = join(root, 'build/Release/coppice.node');

/** @param {string} target @param {string[]} sources relative to the package */
function isOutdated(target, sources) {
  if (!existsSync(target)) return true;
  const builtAt = statSync(target).mtimeMs;
  return sources.some((source) => statSync(join(root, source)).mtimeMs > builtAt);
}

/** The running Node's own headers spare a download. @returns {string[]} */
function headerArguments() {
  const prefix = dirname(dirname(realpathSync(process.execPath)));
  const hasHeaders = existsSync(join(prefix, 'include/node/common.gypi'));
  return hasHeaders && !process.env.npm_config_nodedir ? [`--nodedir=${prefix}`] : [];
}

/** Runs the node-gyp that npm puts on PATH, showing its output only if it fails. @param {string[]} args */
function nodeGyp(...args) {
  const { status, stdout, stderr, error } = spawnSync('node-gyp', [...args, ...headerArguments()], {
    cwd: root,
    encoding: 'utf8',
    maxBuffer: 64 << 20,
  });
  if (status === 0) return;
  console.error(error ? error.message : stdout + stderr);
  console.error('coppice: the native build failed. It needs GCC 11+ or Clang 16+, make and python3.');
  process.exit(1);
}

const recipes = ['binding.gyp', 'native/sources.gypi'];
const sources = readdirSync(join(root, 'native'), { recursive: true, encoding: 'utf8' })
  .filter((name) => /\.(h|cpp)$/.test(name))
  .map((name) => join('native', name));

if (isOutdated(addon, [...recipes, ...sources])) {
  console.error('coppice: compiling the native addon');
  if (isOutdated(join(root, 'build/Makefile'), recipes)) nodeGyp('configure');
  nodeGyp('build', `--jobs=${Math.min(availableParallelism(), 16)}`);
  const now = new Date();
  utimesSync(addon, now, now);
}
