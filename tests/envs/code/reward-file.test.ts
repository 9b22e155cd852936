import { spawn, spawnSync } from 'node:child_process';
import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { type PythonOptions, python } from '../../../lib/envs/rewards/python/reward.js';
import { temporaryFolder } from './folder.js';
import { DIST, findPython, PATIENTLY, rewardOf, sleeper } from './support.js';

const folder = temporaryFolder();
const interpreter = findPython();
let count = 0;
writeFileSync(join(folder, 'shared.py'), 'def accuracy(completions): return [1]');

beforeEach(() => void vi.stubEnv('COPPICE_PYTHON', interpreter));

function write(source: string): string {
  const path = join(folder, `it's $(reward) ${count++}.py`);
  writeFileSync(path, source);
  return path;
}

async function load(source: string, options: Partial<PythonOptions> = {}) {
  const env = python({ path: write(source), ...options });
  onTestFinished(() => env.tearDown?.());
  await env.setUp?.();
  return env;
}

/** Scores one completion in a Node process or a worker of its own. */
const script = (path: string) => `import('${DIST}index.js').then(async ({ environments: { python } }) =>
  console.log(await python({ path: ${JSON.stringify(path)} }).reward({ task: {}, text: '' })))`;

test("passes verl's arguments, and gives a dict's other numbers no weight", async () => {
  writeFileSync(join(folder, 'sibling.py'), 'HALF = 0.5');
  const source = `
from sibling import HALF
def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    assert (data_source, extra_info) == ("set", {"index": 2**63 - 1, "num_turns": 2, "rollout_reward_scores": {}})
    return {"score": HALF + bonus, "acc": solution_str == ground_truth, "pred": "7", "odd": float("nan")}`;
  const env = await load(source, { kwargs: { bonus: 2 } });
  const row = { data_source: 'set', answer: 'é\u2028', extra_info: { index: 2n ** 63n - 1n } };
  expect(await rewardOf(env, row, 'é\u2028')).toEqual({ compute_score: 2.5, acc: 1, odd: null });
  expect({ ...env.weights }).toEqual({ compute_score: 1, acc: 0, odd: 0 });
  await expect(rewardOf(env, {}, '')).rejects.toThrow("ground_truth: expected the row's answer");
});

const TRL = `
import asyncio
def shape(prompts, completions, completion_ids, level, **kwargs):
    assert completion_ids == [[5, 6]] and "prompt" not in kwargs and kwargs["trainer_state"] is None
    chat = isinstance(prompts[0], list)
    assert completions == [[{"role": "assistant", "content": "hi"}] if chat else "hi"]
    return [level.pop() + chat]
async def slow(completions, level):
    await asyncio.sleep(0)
    return level
def unsure(completions): return [None]
def _helper(completions): raise ValueError
alias = slow
`;

test("passes TRL's arguments to each function", async () => {
  const env = await load(TRL);
  expect(await rewardOf(env, { prompt: 'a', level: 3 }, 'hi')).toEqual({ shape: 3, slow: 3, unsure: null });
  const prompt = [{ role: 'user', content: 'a' }];
  expect(await rewardOf(env, { prompt, level: 3 }, 'hi')).toMatchObject({ shape: 4 });
});

test('takes the functions and weights that are named', async () => {
  const row = { prompt: 'a', level: 3 };
  expect(await rewardOf(await load(TRL, { function: 'slow' }), row, 'hi')).toBe(3);
  expect(await rewardOf(await load(TRL, { function: 'unsure' }), row, 'hi')).toBeNull();
  const env = await load(`${TRL}reward_funcs = [slow, shape]\nreward_weights = [2, 3]`, {
    weights: { shape: 5 },
  });
  expect(await rewardOf(env, row, 'hi')).toEqual({ slow: 3, shape: 3 });
  expect({ ...env.weights }).toEqual({ slow: 2, shape: 5 });
});

test("the file's weights follow the functions that are named", async () => {
  const env = await load(`${TRL}reward_weights = [2, 3, 4]`, { function: ['unsure', 'alias'] });
  expect({ ...env.weights }).toEqual({ unsure: 4, alias: 3 });
});

test('a failure costs one call, and only a crash or a hang the process', async () => {
  const sleep = sleeper();
  const env = await load(`
import os, sys
calls = 0
def compute_score(solution_str):
    global calls
    calls += 1
    if solution_str == "hang":
        ${sleep.start()}.wait()
    return eval(solution_str)`);
  const score = (text: string, signal?: AbortSignal) => rewardOf(env, {}, text, { signal });
  await expect(score('1 / 0')).rejects.toThrow(/ZeroDivisionError: .*, line 9\)/);
  await expect(score('float("nan")')).rejects.toThrow('expected a finite number or None, got nan');
  await expect(score('"1"')).rejects.toThrow("got '1'");
  await expect(score('{"acc": 1}')).rejects.toThrow("expected a dict with 'score'");
  await expect(score('sys.exit(0)')).rejects.toThrow('SystemExit');
  expect(await Promise.all([score('calls'), score('calls')])).toEqual([6, 7]);
  await expect(score('os._exit(3)')).rejects.toThrow('ended with exit code 3');
  expect(await score('calls')).toBe(1);
  await expect(score('hang', AbortSignal.timeout(50))).rejects.toMatchObject({ code: 'ABORTED' });
  expect(await score('calls')).toBe(1);
});

test('does not import a changed file after a crash', async () => {
  const path = write('import os\ndef compute_score(solution_str): os._exit(1)\n');
  const env = python({ path });
  await expect(rewardOf(env, {}, '')).rejects.toThrow('exit code 1');
  appendFileSync(path, 'x = 1');
  await expect(rewardOf(env, {}, '')).rejects.toThrow('has changed');
});

test('prints go to stderr, and an idle reward lets Node exit', () => {
  const path = write('import os\nprint("a")\ndef compute_score(solution_str): return os.write(1, b"{}\\n")');
  const { status, stdout, stderr } = spawnSync(process.execPath, ['-e', script(path)], {
    timeout: 30_000,
    env: { ...process.env, FORCE_COLOR: '0' },
  });
  expect([status, `${stdout}`, `${stderr}`]).toEqual([0, '3\n', 'a\n{}\n']);
});

test.runIf(process.platform === 'linux').for(['abort', 'terminated worker', 'SIGKILL'])(
  'its children end on %s',
  async (ending) => {
    const sleep = sleeper();
    const path = write(`def compute_score(solution_str):\n    ${sleep.start()}.wait()`);
    const controller = new AbortController();
    let end: () => unknown = () => controller.abort();
    if (ending === 'abort') rewardOf(python({ path }), {}, '', { signal: controller.signal }).catch(() => {});
    else if (ending === 'SIGKILL') {
      const child = spawn(process.execPath, ['-e', script(path)]);
      end = () => child.kill('SIGKILL');
    } else {
      const worker = new Worker(script(path), { eval: true });
      end = () => worker.terminate();
    }
    await expect.poll(sleep.isAlive, PATIENTLY).toBe(true).finally(end);
    await expect.poll(sleep.isAlive, PATIENTLY).toBe(false);
  },
);

test.each([
  ['import absent_module', {}, /ModuleNotFoundError.*line 1/],
  ['def broken(', {}, /SyntaxError.*line 1/],
  ['def helper(x): pass', {}, /verl's .* or TRL's .*, found none/],
  ['def compute_score(a, b): pass', {}, /compute_score: expected .*, got \(a, b\)/],
  ['def compute_score(solution_str, b): pass', {}, /got \(solution_str, b\)/],
  ['def a(solution_str): pass\ndef b(solution_str): pass', {}, /choose one of a, b/],
  [`from shared import accuracy${TRL}`, {}, /accuracy .*`reward_funcs`/],
  [TRL, { function: 'absent' }, /function: .*got 'absent'/],
  [TRL, { weights: { slwo: 1 } }, /weights: unknown option 'slwo'/],
  [TRL, { python: './absent' }, /python: cannot run '.\/absent'/],
  [TRL, { path: 'absent.py' }, /absent.py: ENOENT/],
])('setUp refuses case %#', async (source, options, message) => {
  await expect(load(source, options)).rejects.toMatchObject({
    name: 'CoppiceError',
    message: expect.stringMatching(message),
  });
});

test('uses COPPICE_PYTHON', async () => {
  vi.stubEnv('COPPICE_PYTHON', './named');
  await expect(load(TRL)).rejects.toThrow("cannot run './named'");
});
