// Builds the addon if it is missing or older than its sources. This is npm's install script.
// With COPPICE_CUDA=1, and from then on while build-cuda/ holds one, it builds the CUDA addon instead.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, realpathSync, statSync, utimesSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));
const cudaAddon = join(root, 'build-cuda/Release/coppice.node');
const withCuda = process.env.COPPICE_CUDA === '1' || existsSync(cudaAddon);
const addon = withCuda ? cudaAddon : join(root, 'build/Release/coppice.node');
const jobs = Math.min(availableParallelism(), 16);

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

/**
 * Runs a program that npm puts on PATH, showing its output only if it fails.
 * @param {string} program @param {string[]} args
 */
function run(program, ...args) {
  const { status, stdout, stderr, error } = spawnSync(program, args, {
    cwd: root,
    encoding: 'utf8',
    maxBuffer: 64 << 20,
  });
  if (status === 0) return;
  console.error(error ? error.message : stdout + stderr);
  const needs = withCuda
    ? 'CMake 3.21+ and nvcc 13 on PATH. To do without CUDA, delete build-cuda/'
    : 'make and python3';
  console.error(`coppice: the native build failed. It needs GCC 11+ or Clang 16+, ${needs}.`);
  process.exit(1);
}

const recipes = [withCuda ? 'CMakeLists.txt' : 'binding.gyp', 'native/sources.gypi'];
const sources = readdirSync(join(root, 'native'), { recursive: true, encoding: 'utf8' })
  .filter((name) => /\.(h|cpp|cu)$/.test(name))
  .map((name) => join('native', name));

if (isOutdated(addon, [...recipes, ...sources])) {
  console.error(`coppice: compiling the native addon${withCuda ? ', with CUDA' : ''}`);
  if (withCuda) {
    const options = ['--CDCOPPICE_CUDA=ON', '--CDCMAKE_UNITY_BUILD=ON', '--CDCMAKE_UNITY_BUILD_BATCH_SIZE=0'];
    // Left to itself, cmake-js would answer a compile error by building everything again.
    run('cmake-js', 'configure', '--out=build-cuda', ...options);
    run('cmake-js', 'build', '--out=build-cuda', '--target=coppice', `--parallel=${jobs}`);
  } else {
    if (isOutdated(join(root, 'build/Makefile'), recipes)) run('node-gyp', 'configure', ...headerArguments());
    run('node-gyp', 'build', `--jobs=${jobs}`, ...headerArguments());
  }
  const now = new Date();
  utimesSync(addon, now, now);
}
