import { cpSync, existsSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { Engine } from '../../lib/index.js';
import { Learner } from '../../lib/learner/learner.js';
import { model, newFolder, taskFile } from '../cli/coppice.js';
import { expectClose } from '../expect.js';
import {
  envOf,
  expectRefusal,
  FIXTURES,
  idLog,
  offline,
  online,
  outcomeIn,
  train,
  unbroken,
  watchUpdates,
} from './support.js';

const edit = (path: string, from: string, to: string) =>
  writeFileSync(path, readFileSync(path, 'utf8').replace(from, to));

test('a finished run is left alone, and more steps continue it', async () => {
  const flags = online({ seed: undefined, advantage: 'dcpo', 'checkpoint-every': 1, merge: true });
  const { seed } = await train(flags);
  const before = await outcomeIn(flags.out);
  expect(await train(flags)).toMatchObject({ status: 'already-finished', seed, storedSteps: 2 });
  expect(await outcomeIn(flags.out)).toEqual(before);

  const longer = await train({ ...flags, steps: 5, merge: undefined });
  expect(longer).toMatchObject({
    status: 'finished',
    storedSteps: 2,
    merged: null,
    said: expect.stringContaining('removed'),
  });
  expect(await outcomeIn(flags.out)).toEqual(await unbroken({ ...flags, steps: 5, seed, merge: undefined }));
  expect(readdirSync(flags.out).sort().join(' ')).toBe(
    '_training.json adapter checkpoint-4 checkpoint-5 metrics.jsonl tensorboard',
  );
  expect((await train({ ...flags, steps: 5 })).merged).toBe(join(flags.out, 'merged'));
  await expectRefusal(train({ ...flags, steps: 4 }), 'RUN_MISMATCH', '--steps is 4, and 5 are done');
});

test('a change is refused by name, and loses nothing', async () => {
  const flags = online({ schedule: 'linear', holdout: 1 });
  await train(flags);
  const before = await outcomeIn(flags.out);
  const changes = [
    [{ 'learning-rate': 0.02 }, '--learning-rate was 0.01, now 0.02'],
    [{ objective: 'gspo', seed: 1 }, '--objective was grpo, now gspo; --seed was 0, now 1'],
    [{ 'target-modules': 'q_proj' }, '--target-modules was not given'],
    [{ holdout: 2 }, '--holdout was 1, now 2'],
    [{ strategy: 'dapo' }, 'the strategy (--strategy)'],
    [{ data: taskFile(8) }, 'the input (--data)'],
    [{ env: envOf('reward: () => 0') }, 'the reward (--env)'],
    [{ model: model('llama') }, 'the model (--model)'],
    [{ steps: 3 }, '--steps, which the linear schedule spans, was 2, now 3'],
  ] as const;
  for (const [change, text] of changes)
    await expectRefusal(train({ ...flags, ...change }), 'RUN_MISMATCH', text);
  expect(await outcomeIn(flags.out)).toEqual(before);
  const free = { threads: 2, 'checkpoint-every': 7, 'eval-every': 3, 'cache-size': '8M', data: taskFile(7) };
  expect((await train({ ...flags, ...free })).status).toBe('already-finished');

  edit(join(flags.out, '_training.json'), '"formatVersion": 1', '"formatVersion": 2');
  await expectRefusal(train(flags), 'RUN_MISMATCH', 'upgrade coppice');
  rmSync(join(flags.out, '_training.json'));
  await expectRefusal(train(flags), 'INVALID_ARGUMENT', 'and no _training.json');
});

test('a damaged checkpoint gives way to the one before, or to the start', async () => {
  const flags = offline(idLog(5), { steps: 4, 'checkpoint-every': 2 });
  await train(flags);
  const expected = await outcomeIn(flags.out);
  const file = (name: string, step = 4) => join(flags.out, `checkpoint-${step}`, name);
  const damages: [number, () => void][] = [
    [2, () => truncateSync(file('adapter_model.safetensors'), 100)],
    [2, () => rmSync(file('optimizer.safetensors'))],
    [2, () => edit(file('adapter_config.json'), '"lora_alpha": 4', '"lora_alpha": 5')],
    [2, () => edit(file('state.json'), '"cursor":12', '"cursor":13')],
    [0, () => [2, 4].map((step) => truncateSync(file('state.json', step), 9))],
  ];
  for (const [storedSteps, damage] of damages) {
    damage();
    rmSync(join(flags.out, 'adapter'), { recursive: true });
    expect(await train(flags)).toMatchObject({
      storedSteps,
      said: expect.stringContaining('checkpoint-4 is damaged'),
    });
    expect(await outcomeIn(flags.out)).toEqual(expected);
  }
});

test('an interruption before, between or after the updates of a step changes nothing', async () => {
  const flags = online({ steps: 3, updates: 2, advantage: 'singleStream', holdout: 1, 'eval-every': 1 });
  const expected = await unbroken(flags);
  const { step } = Learner.prototype;
  const { spy } = watchUpdates();
  const reached = [];
  for (const at of [3, 2, 2]) {
    const interruption = new AbortController();
    let calls = 0;
    spy.mockImplementation(function (this: Learner, ...given) {
      if (++calls === at) interruption.abort();
      return step.apply(this, given);
    });
    const { status, steps, adapter } = await train(flags, interruption.signal);
    reached.push([status, steps, adapter]);
  }
  expect(reached).toEqual([1, 2, 3].map((steps) => ['interrupted', steps, null]));
  expect(await train(flags)).toMatchObject({ status: 'finished', storedSteps: 3 });
  expect(await outcomeIn(flags.out)).toEqual(expected);
  expect((await train(flags)).status).toBe('already-finished');
});

test('the steps that an outage of the reward cost are trained on a resume', async () => {
  const env = envOf(`reward({ tokens }) {
    if (globalThis.calls && ++globalThis.calls.count > 24) throw new Error('judge is down');
    return tokens[0];
  }`);
  const flags = online({ env, steps: 6, 'checkpoint-every': 1, 'max-failures': 8 });
  vi.stubGlobal('calls', { count: 0 });
  await expectRefusal(train(flags), 'TOO_MANY_FAILURES', 'judge is down').finally(vi.unstubAllGlobals);
  expect(await train(flags)).toMatchObject({ storedSteps: 2, errors: 0 });
  expect(await outcomeIn(flags.out)).toEqual(await unbroken(flags));
});

test('a folder of version 1 resumes', async () => {
  const out = newFolder();
  cpSync(join(FIXTURES, 'v1'), out, { recursive: true });
  const sizes = { rank: 1, 'target-modules': 'v_proj', advantage: 'dcpo', holdout: 2, steps: 4 };
  const flags = online({ ...sizes, data: join(FIXTURES, 'tasks.jsonl'), out });
  expect(existsSync(join(out, 'checkpoint-2'))).toBe(true);
  const result = await train(flags);
  expect(result).toMatchObject({ status: 'finished', storedSteps: 2, updates: 4 });

  // Another instruction set rounds differently.
  const fresh = await train({ ...flags, out: newFolder() });
  for (const tag of ['train/reward', 'train/gradient_norm'])
    expectClose(
      result.metrics.slice(1).map((line) => line[tag]),
      fresh.metrics.slice(1).map((line) => line[tag]),
      1e-3,
    );
  const engine = await Engine.load(String(flags.model));
  const logprobs = [];
  for (const [i, { adapter }] of [result, fresh].entries()) {
    await engine.loadAdapter(`a${i}`, String(adapter));
    logprobs.push(
      (await engine.score({ prompt: [5], completions: [[6, 7, 8]], adapter: `a${i}` }))[0].logprobs,
    );
  }
  await engine.close();
  expectClose(logprobs[0], logprobs[1], 1e-3);
});
