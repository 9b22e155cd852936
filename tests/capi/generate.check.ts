// examples/generate.c, against the addon's engine.
import { execFile } from 'node:child_process';
import { existsSync, statSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { packagePath } from '../../lib/core/package.js';
import { open } from '../engine/support.js';
import { copyOf, FAMILIES, fixture, temporaryFolder } from '../model/support.js';

const run = async (program: string, ...args: string[]) =>
  (await promisify(execFile)(program, args, { cwd: packagePath('.') })).stdout;

/** The library that `.ci/run cuda` leaves behind spares a build. */
async function findOrBuildLibrary(): Promise<string> {
  const built = process.env.COPPICE_LIBRARY ?? packagePath('build-cuda/libcoppice.so');
  if (existsSync(built)) return built;
  await run('cmake', '-S.', '-Bbuild-c', '-DCMAKE_UNITY_BUILD=ON', '-DCMAKE_UNITY_BUILD_BATCH_SIZE=0');
  await run('cmake', '--build', 'build-c', '--target', 'coppice_c');
  return packagePath('build-c/libcoppice.so');
}

test("a C program loads each family, and samples the addon's tokens and logprobs", async () => {
  const [library, folder] = [await findOrBuildLibrary(), temporaryFolder()];
  const program = join(folder, 'generate');
  symlinkSync(library, join(folder, 'libcoppice.so.1')); // the name that programs look for
  const flags = ['-std=gnu99', '-Wall', '-Wextra', '-pedantic', '-Werror', '-Inative/capi'];
  await run('cc', ...flags, 'examples/generate.c', library, '-lcjson', `-Wl,-rpath,${folder}`, '-o', program);

  const prompt = [5, 6, 7];
  for (const family of FAMILIES) {
    const engine = await open(fixture(family), { device: 'cpu' });
    const samples = await engine.generate({ prompt, n: 4, maxTokens: 32, topP: 0.9, seed: 7 });
    const lines = (await run(program, fixture(family), ...prompt.map(String))).trim().split('\n');
    const pairs = (line: string) =>
      line
        .trim()
        .split(' ')
        .map((pair) => pair.split(':').map((text) => Math.fround(Number(text))));
    expect(lines.map(pairs), family).toEqual(
      samples.map(({ tokens, logprobs }) => Array.from(tokens, (id, t) => [id, logprobs[t]])),
    );
  }

  const cut = copyOf('llama');
  const shard = join(cut, 'model-00002-of-00002.safetensors');
  truncateSync(shard, statSync(shard).size - 1);
  await expect(run(program, cut, '5')).rejects.toThrow('truncated: tensor');
  await expect(run(program, copyOf('llama', { hidden_act: 'gelu' }), '5')).rejects.toThrow('hidden_act');
});
