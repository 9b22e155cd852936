import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { advantages, Engine, type Experience } from '../../lib/index.js';
import { model, taskFile } from '../cli/coppice.js';
import { expectClose } from '../expect.js';
import {
  envOf,
  expectRefusal,
  fileOf,
  LOW_IDS,
  MODEL,
  online,
  outcomeIn,
  train,
  unbroken,
  watchUpdates,
} from './support.js';

const numbered = (count: number) => Array.from({ length: count }, (_, i) => ({ prompt: [5, 10 + i] }));
const tasksIn = (batch: readonly Experience[]) => [
  ...new Map(batch.map(({ group, promptIds }) => [group, Number(promptIds?.[1]) - 10])).values(),
];

test('a tiny model learns, and the adapter and the merged model are that policy', async () => {
  const flags = online({
    data: taskFile(20),
    steps: 14,
    n: 8,
    rank: 8,
    holdout: 5,
    'eval-n': 8,
    merge: true,
  });
  const { heldOut, metrics, out } = await train({ ...flags, 'eval-every': 6 });
  expect(heldOut?.before?.reward).toBeLessThan(0.5);
  expect(heldOut?.after?.reward).toBeGreaterThan(0.85);
  expect(metrics.map(({ step }) => step)).toEqual([...Array(15).keys()]);
  expect(metrics.filter((line) => 'eval/reward' in line).map(({ step }) => step)).toEqual([0, 6, 12, 14]);

  const [base, merged] = await Promise.all([MODEL, join(out, 'merged')].map((model) => Engine.load(model)));
  onTestFinished(async () => void (await Promise.all([base.close(), merged.close()])));
  await base.loadAdapter('trained', join(out, 'adapter'));
  const request = { prompt: 'What is 3 + 1?', n: 32, maxTokens: 4, seed: 0 };
  const samples = await base.generate({ ...request, adapter: 'trained' });
  expect(samples.flatMap(({ tokens }) => [...tokens]).filter((id) => id < 100).length).toBeGreaterThan(100);
  const [{ logprobs }] = await merged.score({ prompt: request.prompt, completions: [samples[0].tokens] });
  expectClose(logprobs, samples[0].logprobs, 1e-3);
});

test("Gemma 3 trains past its window with the sampler's bits", async () => {
  const flags = online({ model: model('gemma3_text'), 'max-tokens': 24, merge: true });
  const { metrics, updates, out } = await train(flags);
  expect([updates, ...metrics.map((line) => line['train/ratio'])]).toEqual([2, 1, 1]);
  const merged = await Engine.load(join(out, 'merged'));
  onTestFinished(() => merged.close());
  expect(merged.model.family).toBe('gemma3_text');
});

test('the first update of each batch has a ratio of exactly 1, and mini-batches keep groups whole', async () => {
  const { spy, batches } = watchUpdates();
  const sampling = { temperature: 0.7, 'top-p': 0.8, 'repetition-penalty': 1.2 };
  const { metrics, updates } = await train(online({ ...sampling, steps: 3, updates: 2, epochs: 2 }));
  expect(updates).toBe(12);
  expect(batches().map(({ length }) => length)).toEqual(Array(6).fill([8, 4]).flat());
  const ratios = spy.mock.settledResults.map(({ value }) => value.metrics.ratio);
  expect(ratios.map((ratio) => ratio === 1)).toEqual(Array(3).fill([true, false, false, false]).flat());
  expect(metrics.map((line) => line['train/first_ratio'])).toEqual([1, 1, 1]);
});

test('each epoch is another shuffle of all the tasks, with fresh samples', async () => {
  const { batches } = watchUpdates();
  await train(online({ data: fileOf(numbered(7)), steps: 7, 'learning-rate': 0 }));
  const drawn = batches().flatMap(tasksIn);
  const epochs = [0, 7, 14].map((start) => drawn.slice(start, start + 7));
  for (const epoch of epochs) expect(epoch.toSorted()).toEqual([0, 1, 2, 3, 4, 5, 6]);
  expect(new Set(epochs.map(String)).size).toBe(3);
  const visits = batches()
    .flat()
    .filter(({ promptIds }) => promptIds?.[1] === 10);
  expect(new Set(visits.map(({ completionIds }) => String(completionIds))).size).toBeGreaterThan(8);
});

test('the weights depend on the seed, and not on timing or on evaluations', async () => {
  const flags = online({ steps: 3, holdout: 2, 'eval-n': 2, objective: 'rover', epochs: 2 });
  const env = envOf(`async reward({ tokens }) {
    await new Promise((resolve) => setTimeout(resolve, 5 * Math.random()));
    return tokens.filter((id) => id < 100).length / tokens.length;
  }`);
  const { adapter, metrics } = await unbroken(flags);
  expect((await unbroken({ ...flags, env, concurrency: 5, 'eval-every': 1 })).adapter).toBe(adapter);
  const other = await unbroken({ ...flags, seed: 1 });
  expect(other.adapter).not.toBe(adapter);
  expect(other.metrics[0]).toEqual(metrics[0]);
});

test('dynamic sampling fills the places of dropped groups', async () => {
  const { batches } = watchUpdates();
  const env = envOf('reward: ({ prompt, tokens }) => (prompt[1] % 2 ? 0 : tokens[0] + tokens.at(-1))');
  const { metrics } = await train(online({ data: fileOf(numbered(8)), env, strategy: 'dapo' }));
  expect(batches().map((batch) => tasksIn(batch).map((task) => task % 2))).toEqual([
    [0, 0, 0],
    [0, 0, 0],
  ]);
  expect(metrics[0]['train/dropped_groups'] + metrics[1]['train/dropped_groups']).toBeGreaterThan(0);
});

test.for(['litePpo', 'bnpo', 'dcpo', 'singleStream'] as const)(
  '%s sees the whole batch, and its own past',
  async (name) => {
    const { batches } = watchUpdates();
    await train(online({ data: fileOf(numbered(3)), advantage: name, steps: 3 }));
    const tracker = ['dcpo', 'singleStream'].includes(name) ? { tracker: advantages.blocks.tracker() } : {};
    expect(batches()).toHaveLength(3);
    for (const batch of batches()) {
      const rewards = Float64Array.from(batch, ({ reward }) => Number(reward));
      const input = { rewards, groups: batch.map(({ promptIds }) => String(promptIds)), ...tracker };
      expectClose(
        batch.map(({ advantage }) => Number(advantage)),
        advantages[name](input as never),
        1e-6,
      );
    }
  },
);

test.for([
  'gdpo',
  'riskPo',
  'hapoHistory',
  'adaptiveKlInReward',
  'klInReward',
  'empg',
  'hapoTokenRedistributed',
])('--advantage %s takes a step', async (advantage) => {
  const { metrics } = await train(online({ advantage, 'batch-size': 5 }));
  expect(metrics[1]['train/gradient_norm']).toBeGreaterThan(0);
});

test('the rate warms up and then follows its schedule', async () => {
  const rates = async (schedule: string) => {
    const { spy } = watchUpdates();
    spy.mockClear();
    await train(online({ steps: 5, 'warmup-steps': 2, schedule, 'learning-rate': 0.012, 'batch-size': 1 }));
    return spy.mock.settledResults.map(({ value }) => value.learningRate);
  };
  expectClose(await rates('constant'), [0.006, 0.012, 0.012, 0.012, 0.012], 1e-12);
  expectClose(await rates('linear'), [0.006, 0.012, 0.012, 0.008, 0.004], 1e-12);
  expectClose(await rates('cosine'), [0.006, 0.012, 0.012, 0.009, 0.003], 1e-12);
});

test('--adapter starts from its weights, with a new optimizer', async () => {
  const first = await train(online({ 'target-modules': 'q_proj,v_proj' }));
  const adapter = join(first.out, 'checkpoint-2');
  const second = await train(online({ adapter, rank: undefined, 'learning-rate': 0, steps: 1 }));
  expect((await outcomeIn(second.out)).adapter).toBe((await outcomeIn(first.out)).adapter);
  const [fromCheckpoint, fromAdapter] = [adapter, first.adapter as string].map((path) =>
    online({ adapter: path, rank: undefined }),
  );
  expect(await unbroken(fromCheckpoint)).toEqual(await unbroken(fromAdapter));
});

test('held-out prompts are never trained on, however they are repeated', async () => {
  const rows = [0, 1, 2, 3, 4].flatMap((i) => [
    { prompt: `Say ${i}`, task: i },
    { prompt: [{ role: 'user', content: ` say  ${i}\n` }], task: i },
  ]);
  const env = envOf('reward: ({ task }) => 2 ** task.task');
  const flags = { env, 'batch-size': 10, steps: 1, n: 1, advantage: 'reward', 'no-chat': undefined };
  const { batches } = watchUpdates();
  for (const split of [{ holdout: 2 }, { 'eval-data': fileOf([rows[0], rows[5]]) }]) {
    const { heldOut, tasks, said } = await train(online({ ...flags, data: fileOf(rows), ...split }));
    const trained = batches()
      .at(-1)
      ?.reduce((bits, { reward }) => bits | Number(reward), 0);
    expect([tasks, heldOut?.tasks]).toEqual([6, 2]);
    expect(trained).toBe(31 - 2 * Number(heldOut?.before?.reward));
    expect(said).toContain(`also held out: ${'holdout' in split ? 2 : 4} of the tasks`);
  }
  const data = fileOf(rows);
  await expectRefusal(train(online({ data, 'eval-data': data })), 'INVALID_INPUT', 'nothing to train on');
  await expectRefusal(train(online({ data, holdout: 5 })), 'INVALID_ARGUMENT', 'fewer than the 5 different');
});

test('episodes whose reward fails, and prompts that are too long, are left out and counted', async () => {
  const { batches } = watchUpdates();
  const env = envOf(`reward({ tokens: [id] }) {
    if (id % 4 === 0) throw new Error('judge is down');
    return [0, NaN, null, id][id % 4];
  }`);
  const data = fileOf([...numbered(2), { prompt: Array(600).fill(7) }]);
  const { errors, said } = await train(online({ env, data, n: 24, steps: 1 }));
  const [batch] = batches();
  expect(new Set(batch.map(({ completionIds }) => completionIds[0] % 4))).toEqual(new Set([3]));
  expect(errors).toBeGreaterThan(24);
  expect(said).toContain('left out an episode that failed');
});

test('a reward that always fails stops the job, which leaves no adapter', async () => {
  const env = envOf(`reward() { throw new Error('judge is down'); }`);
  for (const flags of [{}, { steps: 50, 'max-failures': 5 }, { holdout: 2 }].map((own) =>
    online({ env, ...own }),
  )) {
    await expectRefusal(train(flags), 'TOO_MANY_FAILURES', 'judge is down');
    await expect(outcomeIn(flags.out)).rejects.toThrow('ENOENT');
  }
  expect((await train(online({ env: envOf('reward: () => 1') }))).said).toContain('nothing was learned');
});

test('a gradient that is not finite is skipped and counted', async () => {
  const env = envOf('reward: ({ prompt }) => (prompt[1] === 11 ? 3e38 : 1)');
  const flags = { env, data: fileOf(numbered(3)), steps: 3, 'batch-size': 1, advantage: 'reward' };
  const objective = { objective: 'reinforce', 'objective-options': '{"aggregate":"sum"}' };
  const { metrics, ...result } = await train(online({ ...flags, ...objective }));
  expect(result).toMatchObject({ status: 'finished', updates: 2, skippedUpdates: 1 });
  expect(metrics.map((line) => [line['train/skipped_updates'], 'train/loss' in line]).sort()).toEqual([
    [0, true],
    [0, true],
    [1, false],
  ]);
});

test('with --min-reward, sft imitates the good samples', async () => {
  const { batches } = watchUpdates();
  await train(online({ env: LOW_IDS, objective: 'sft', 'min-reward': 0.5, n: 8 }));
  expect(
    Math.min(
      ...batches()
        .flat()
        .map(({ reward }) => Number(reward)),
    ),
  ).toBe(0.5);
});
