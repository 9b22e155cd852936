import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { Learner, objectives, rollout, strategies } from '../../lib/index.js';
import { open } from '../engine/support.js';
import { expectClose } from '../expect.js';
import { expectRefusal, fixture, readJson, temporaryFolder } from '../model/support.js';
import { ids, openLearner, sampleEpisodes, warmLearner } from './support.js';

const STORED = fileURLToPath(new URL('../fixtures/learner-v1', import.meta.url));
const group = strategies.group({ n: 4 });
const episode = { promptIds: ids(4, 1), completionIds: ids(7, 2) };
const request = { prompt: episode.promptIds, completions: [episode.completionIds] };
const logprobsOf = async (policy: Pick<Learner, 'score'>) => (await policy.score(request))[0].logprobs;

async function filesOf(learner: Learner): Promise<Buffer[]> {
  const folder = temporaryFolder();
  await learner.save(folder);
  return ['adapter_model', 'optimizer'].map((name) => readFileSync(join(folder, `${name}.safetensors`)));
}

test.for(['exact', 'int8'] as const)(
  'GRPO at %s teaches a tiny model to prefer low ids',
  async (precision) => {
    const learner = await openLearner(fixture('qwen2'), { learningRate: 0.01, seed: 0, precision });
    const env = { reward: ({ tokens }: { tokens: Int32Array }) => tokens.filter((id) => id < 60).length / 5 };
    const rewards = [];
    for (let step = 0; step < 30; step++) {
      const sampling = { maxTokens: 5, seed: 0, ignoreEos: true };
      for await (const { episodes } of rollout({
        policy: learner,
        tasks: [{ prompt: [7] }],
        env,
        sampling,
        step,
        strategy: strategies.group({ n: 32 }),
      })) {
        rewards.push(episodes.reduce((sum, { reward }) => sum + (reward ?? NaN), 0) / 32);
        await learner.step(episodes, objectives.grpo());
      }
    }
    expect(rewards[0]).toBeLessThan(0.35);
    expect(rewards.at(-1)).toBeGreaterThan(0.8);
  },
);

test('it shares an engine, which stays the reference policy', async () => {
  const engine = await open(fixture('llama'));
  const before = await logprobsOf(engine);
  const learner = await openLearner(engine, { learningRate: 0.01 });
  expect(await logprobsOf(learner)).toEqual(before);
  await learner.step([episode], objectives.sft());
  const sum = (values: Float32Array) => values.reduce((a, b) => a + b);
  expect(sum(await logprobsOf(learner))).toBeGreaterThan(sum(before));
  expect(await logprobsOf(engine)).toEqual(before);

  await expectRefusal(Learner.load(engine), 'INVALID_ARGUMENT', 'name');
  await expectRefusal(Learner.load(engine, { threads: 1 }), 'INVALID_ARGUMENT', 'threads');
  await learner.close();
  expect(engine.adapters).toEqual([]);
  await expectRefusal(learner.step([episode], objectives.sft()), 'CLOSED', 'learner');
  expect(await logprobsOf(engine)).toEqual(before);
});

test('a saved learner serves the same bits, and goes on exactly', async () => {
  const train = async (learner: Learner) =>
    learner.step(await sampleEpisodes(learner, group), objectives.grpo());
  const settings = { learningRate: 1e-3, warmupSteps: 4, weightDecay: 0.1 };
  const unbroken = await warmLearner('qwen3', {
    ...settings,
    alpha: 5,
    targetModules: ['k_proj', 'up_proj'],
  });
  await train(unbroken);
  const adapter = temporaryFolder();
  await unbroken.save(adapter);
  expect(readJson(adapter, 'adapter_config.json')).toMatchObject({
    r: 3,
    lora_alpha: 5,
    target_modules: ['k_proj', 'up_proj'],
  });
  const engine = await open(fixture('qwen3'));
  await engine.loadAdapter('a', adapter);
  expect(await logprobsOf(engine.withAdapter('a'))).toEqual(await logprobsOf(unbroken));

  const resumed = await openLearner(fixture('qwen3'), { ...settings, adapter, threads: 3 });
  expect(await train(resumed)).toEqual(await train(unbroken));
  expect(await filesOf(resumed)).toEqual(await filesOf(unbroken));
  expect((await openLearner(fixture('qwen3'), { adapter, resume: false })).steps).toBe(0);

  const other = temporaryFolder();
  await unbroken.save(other);
  cpSync(join(other, 'optimizer.safetensors'), join(adapter, 'optimizer.safetensors'));
  await expectRefusal(Learner.load(fixture('qwen3'), { adapter }), 'INVALID_MODEL', 'not saved together');
});

test('format version 1 opens whole', async () => {
  const learner = await openLearner(fixture('gpt2'), { adapter: STORED });
  const expected = readJson(STORED, 'expected.json');
  expect(learner.steps).toBe(2);
  expectClose(await logprobsOf(learner), expected.before, 1e-4);
  await learner.step([episode], objectives.sft(), { learningRate: 0.01 });
  expectClose(await logprobsOf(learner), expected.after, 1e-4);
});

test('a step that is not finite, empty or aborted changes nothing', async () => {
  const learner = await warmLearner('llama');
  const before = await filesOf(learner);
  for (const advantage of [Infinity, NaN, 1e38]) {
    const { skipped } = await learner.step(
      [{ ...episode, advantage }],
      objectives.reinforce({ aggregate: 'sum' }),
    );
    expect(skipped).toMatch(/finite|NaN/);
  }
  expect((await learner.step([{ ...episode, error: 'timed out' }], objectives.sft())).skipped).toMatch(
    'no episode',
  );
  await expectRefusal(
    learner.step([episode], objectives.sft(), { signal: AbortSignal.abort() }),
    'ABORTED',
    'as it was',
  );
  expect(await filesOf(learner)).toEqual(before);
});

test('steps take turns and own their episodes, and closing abandons them', async () => {
  const [together, apart] = [await warmLearner('gpt2'), await warmLearner('gpt2')];
  const own = structuredClone(episode);
  const steps = [together.step([own], objectives.sft()), together.step([own], objectives.sft())];
  own.completionIds.fill(0);
  for (const step of steps) expect(await step).toEqual(await apart.step([episode], objectives.sft()));
  const abandoned = expectRefusal(together.step([episode], objectives.sft()), 'ABORTED', 'aborted');
  await together.close();
  await abandoned;
});

test('a preference objective pairs the best of each group with its worst', async () => {
  const learner = await warmLearner('llama');
  const logged = [1, 0, 2, 0, 5, 5].map((reward, i) => ({
    promptIds: ids(3, 1),
    completionIds: ids(5, i),
    group: i < 4 ? 'a' : 'b',
    reward,
  }));
  const listed = [logged[2], logged[1]].map((each) => ({ ...each, reward: null }));
  expect(await learner.gradients(logged, objectives.dpo())).toEqual(
    await learner.gradients(listed, objectives.dpo()),
  );
});

test('without `group`, only episodes of one prompt are compared', async () => {
  const learner = await warmLearner('llama');
  const logged = [1, 0, 4, 5].map((reward, i) => ({
    promptIds: ids(3, i >> 1),
    completionIds: ids(5, i),
    reward,
  }));
  const grouped = logged.map((each, i) => ({ ...each, group: String(i >> 1) }));
  expect(await learner.gradients(logged, objectives.dpo())).toEqual(
    await learner.gradients(grouped, objectives.dpo()),
  );
});

test('a listed pair is left out whole, so that the others keep their sides', async () => {
  const learner = await warmLearner('llama');
  const listed = ['failed', null, null, null, null, 'failed'].map((error, i) => ({
    promptIds: ids(3, i >> 1),
    completionIds: ids(5, i),
    error,
  }));
  expect(await learner.gradients(listed, objectives.dpo())).toEqual(
    await learner.gradients(listed.slice(2, 4), objectives.dpo()),
  );
  await expectRefusal(learner.step(listed.slice(1), objectives.dpo()), 'INVALID_ARGUMENT', 'episodes: ');
});

test("a process that exits abandons the step, since Node waits for the step's thread", async () => {
  const learner = await warmLearner('llama');
  const others = process.listeners('exit');
  process.once('newListener', (event, listener) => event === 'exit' && listener(0));
  await expectRefusal(learner.step([episode], objectives.sft()), 'ABORTED', 'step');
  expect(process.listeners('exit')).toEqual(others);
});

test('a call without a request is refused', async () => {
  const learner = await warmLearner('llama');
  await expectRefusal(learner.generate(undefined as never), 'INVALID_ARGUMENT', 'prompt');
});

test.for([
  [{ completionIds: [9999] }, 'episodes[1].completionIds'],
  [{ promptIds: [] }, 'episodes[1].promptIds'],
  [{ lossMask: [1] }, 'episodes[1].lossMask'],
  [{ advantage: '1' }, 'episodes[1].advantage'],
  [{}, 'needs an advantage'],
] as const)('the episode %j is refused', async ([change, text]) => {
  const learner = await warmLearner('gpt2');
  await expectRefusal(
    learner.step([episode, { ...episode, ...(change as object) }], objectives.grpo()),
    'INVALID_ARGUMENT',
    text,
  );
});

test.for([
  { rank: 0 },
  { learningRate: NaN },
  { betas: [0.9, 1] },
  { targetModules: ['q_proj'] },
  { lr: 1 },
  { rank: 2, adapter: STORED },
])('the options %j are refused', (options) =>
  expectRefusal(
    Learner.load(fixture('gpt2'), options as object),
    'INVALID_ARGUMENT',
    Object.keys(options)[0],
  ),
);
