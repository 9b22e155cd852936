// The CUDA addon, and the same addon on the emulator. `.ci/run cuda` builds both.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { bench } from '../bench/support.js';
import { job, manifestOf, newFolder, ROOT, rollout, rowsOf, start, tryRollout } from '../cli/coppice.js';
import { bytesForBlocks, expectLikeTransformers, misleadForecast, open } from '../engine/support.js';
import { expectClose } from '../expect.js';
import { expectRefusal, FAMILIES, fixture } from '../model/support.js';
import { requirePython } from '../reference/python.js';

const CUDA_ADDON = join(ROOT, 'build-cuda/Release/coppice.node');
const EMULATED_ADDON = join(ROOT, 'build-cuda/Release/coppice_emulated.node');

/** A process loads one addon, so only child processes get another than the emulated one. */
function useAddon(path: string): void {
  beforeEach(({ skip }) => {
    const missing = `${path} is not built: run .ci/run cuda`;
    if (process.env.CI && !existsSync(path)) throw new Error(missing);
    skip(!existsSync(path), missing);
    vi.stubEnv('COPPICE_ADDON', path);
  });
  afterEach(() => void vi.unstubAllEnvs());
}

describe('the CUDA addon, with no GPU to see', () => {
  useAddon(CUDA_ADDON);
  const hidden = { env: { CUDA_VISIBLE_DEVICES: '-1' } };

  test('needs no CUDA library to load', () => {
    expect(execFileSync('ldd', [CUDA_ADDON], { encoding: 'utf8' })).not.toMatch(/libcu|not found/);
  });

  test('runs a job on the CPU, refuses --device cuda, and says why', async () => {
    const { addon } = JSON.parse((await start('doctor', { json: true }, hidden).exit).stdout);
    expect(addon.cuda).toMatchObject({
      usable: false,
      description: expect.stringMatching(/driver|no CUDA-capable/),
    });
    expect((await tryRollout(job({ device: 'cuda' }), hidden)).stderr).toContain(addon.cuda.description);
    const flags = job();
    await rollout(flags, hidden);
    expect(manifestOf(flags.out).createdWith.instructionSet).toBe(addon.baseSet);
  });
});

describe('on the emulator', () => {
  useAddon(EMULATED_ADDON);

  test('coppice bench verifies every kernel that the GPU has, and claims no ceiling', async () => {
    const { results, skipped, ceilings } = await bench({
      device: ['cuda'],
      dtypes: ['bf16', 'int8'],
      shrink: 256,
    });
    expect([...new Set(results.map((result) => result.case.split('/')[0]))].join(' ')).toBe(
      'matmul attention sample tokenLogprobs policyLoss logitsLoss group long-prefix one-sequence',
    );
    expect(
      results.filter(({ share, device }) => device !== 'cuda' || (share && share.of !== 'floor')),
    ).toEqual([]);
    expect(skipped).toContainEqual({ case: 'matmul/7x70x74/int8', reason: 'it does not run on a GPU' });
    expect(ceilings).toEqual([]);
  });

  test.for(FAMILIES)('%s agrees with transformers', async (family) => {
    const engine = await open(fixture(family));
    expect(engine.device).toBe('cuda');
    await expectLikeTransformers(engine, family, 5e-5);
  });

  test('tensor cores are opt-in, and agree with transformers', async () => {
    const request = { prompt: [5, 6, 7], completions: [[8, 9, 10]] };
    const plain = await (await open(fixture('llama'))).score(request);
    vi.stubEnv('COPPICE_TENSOR_CORES', '1');
    const engine = await open(fixture('llama'));
    expect(await engine.score(request)).not.toEqual(plain);
    await expectLikeTransformers(engine, 'llama', 3e-4);
  });

  test('a group that is preempted has the bits that scoring gives', async () => {
    const judge = await open(fixture('qwen3'));
    const engine = await open(fixture('qwen3'), { cacheBytes: bytesForBlocks(judge, 4), speculation: false });
    await misleadForecast(engine);
    const prompt = Array.from({ length: 19 }, (_, i) => i + 3);
    const samples = await engine.generate({
      prompt,
      n: 3,
      maxTokens: 17,
      stopTokens: [0],
      topP: 0.9,
      seed: 1,
      ignoreEos: true,
      topLogprobs: 2,
    });
    const scores = await judge.score({ prompt, completions: samples.map(({ tokens }) => tokens) });
    expect(engine.stats().preemptions).toBeGreaterThan(0);
    expect(scores.map(({ logprobs }) => logprobs)).toEqual(samples.map(({ logprobs }) => logprobs));
  });

  test('a process may exit in the middle of a step', () => {
    const script = `import { Engine } from './dist/index.js';
      const engine = await Engine.load(process.argv[1]);
      engine.generate({ prompt: [1, 2], n: 64, ignoreEos: true });
      setTimeout(() => process.exit(engine.device === 'cuda' ? 7 : 1), 200);`;
    const { status, stderr } = spawnSync(
      process.execPath,
      ['--input-type=module', '-e', script, fixture('llama')],
      { cwd: ROOT, encoding: 'utf8', timeout: 60_000 },
    );
    expect([status, stderr]).toEqual([7, '']);
  });

  test('a cache that the device cannot hold is an error', async () => {
    await expectRefusal(open(fixture('llama'), { cacheBytes: 2 ** 40 }), 'OUT_OF_MEMORY', 'CUDA, allocating');
  });

  test('--device cuda gives the rows of the CPU, and a resume across them warns', async () => {
    const onGpu = job({ device: 'cuda', 'top-p': 0.9, limit: 3 });
    const onCpu = { ...onGpu, device: 'cpu', out: newFolder() };
    await Promise.all([rollout(onGpu), rollout(onCpu)]);
    const [actual, expected] = await Promise.all([rowsOf(onGpu.out), rowsOf(onCpu.out)]);
    expect(actual).toHaveLength(9);
    expect(actual.map((row) => row.completion_ids)).toEqual(expected.map((row) => row.completion_ids));
    expectClose(
      actual.flatMap((row) => [...row.logprobs]),
      expected.flatMap((row) => [...row.logprobs]),
      1e-4,
    );
    expect((await rollout({ ...onGpu, device: 'cpu', limit: 4 })).stderr).toMatch(
      /started by coppice \S+ on cuda/,
    );
  });

  test("the GPU check shows torch's times beside its own", (context) => {
    const script =
      '"$0" --small --list-jobs | "$1" tests/gpu/torch_peer.py cpu | "$0" --small --torch /dev/stdin';
    const check = join(ROOT, 'build-cuda/tests/gpu/coppice_emulated_check');
    const report = execFileSync('bash', ['-c', script, check, requirePython(context)], {
      cwd: ROOT,
      encoding: 'utf8',
    });
    const jobs = report.split('\n').filter((line) => line.includes('='));
    const alone = jobs.filter((line) => !/% +[\d.]+x/.test(line)).map((line) => line.split(' ')[0]);
    expect([jobs.length > 20, alone]).toEqual([true, ['copy', 'rope']]);
  });
});
