import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Engine, environments, rollout, strategies } from '../../../lib/index.js';
import { open } from '../../engine/support.js';
import { expectClose } from '../../expect.js';
import { expectRefusal, fixture, patchJson } from '../../model/support.js';
import { scriptedPolicy } from '../../rollout/scripted.js';
import { episodesOf } from '../../rollout/support.js';
import { classifierFolder, FIRST_TOKEN } from './classifier.js';

async function rewardOf(options: environments.RewardModelOptions) {
  const env = environments.rewardModel(options);
  await env.setUp?.();
  onTestFinished(() => env.tearDown?.());
  return (prompt: unknown, text: string, more = {}) => env.reward({ prompt, text, ...more } as never);
}

async function shareOfGood(engine: Engine, prompt: number[]): Promise<number> {
  const scores = await engine.score({ prompt, completions: [0, 1, 2].map((i) => [FIRST_TOKEN + i]) });
  const [bad, fair, good] = scores.map(({ logprobs }) => Math.exp(logprobs[0]));
  return good / (bad + fair + good);
}

test('a rollout is scored on its conversations', async () => {
  const policy = await open(fixture('qwen3'));
  const env = environments.rewardModel({ model: classifierFolder(), label: 'good', output: 'probability' });
  const sampling = { maxTokens: 19, seed: 0 };
  const tasks = [{ prompt: 'One?' }, { prompt: 'And two?' }];
  let count = 0;
  for await (const { task, episodes } of rollout({
    policy,
    tasks,
    env,
    sampling,
    strategy: strategies.group({ n: 3 }),
  })) {
    for (const { text, reward } of episodes) {
      const messages = [
        { role: 'user', content: task.prompt },
        { role: 'assistant', content: text },
      ];
      const ids = await policy.tokenizer.chat(messages, { addGenerationPrompt: false });
      const isAllReasoning = /^\s*<think>/.test(text) || /<\/think>\s*$/.test(text);
      expectClose([reward ?? NaN], [isAllReasoning ? 0 : await shareOfGood(policy, ids)], 1e-5);
      count++;
    }
  }
  expect(count).toBe(6);
});

test('it sees every turn, and not the last reply', async () => {
  const engine = await open(fixture('qwen3'));
  const reward = await rewardOf({ model: classifierFolder(), label: 2, output: 'probability', chat: false });
  const turns = [
    { text: ' b', messages: ' c' },
    { text: ' d', messages: ' e' },
  ];
  const expected = await shareOfGood(engine, await engine.tokenizer.encode('a b c d'));
  expectClose([Number(await reward('a', ' d', { turns }))], [expected], 1e-5);
});

test('it sees tool calls that were logged beside the text', async () => {
  const reward = await rewardOf({ model: classifierFolder(), label: 0 });
  const calling = (a: number) => ({
    turns: [{ text: 'b', toolCalls: [{ id: 'c', name: 'add', arguments: { a } }], messages: [] }],
  });
  expect(await reward('a', 'b', calling(1))).not.toBe(await reward('a', 'b', calling(2)));
});

test('trailing padding is passed over', async () => {
  const model = classifierFolder();
  patchJson(join(model, 'config.json'), { pad_token_id: 290 });
  const pad = await (await open(fixture('qwen3'))).tokenizer.decode([290]);
  const reward = await rewardOf({ model, label: 0, chat: false });
  expect(await reward('a', `b${pad}${pad}`)).toBe(await reward('a', 'b'));
  expect(await reward('a', `${pad}b`)).not.toBe(await reward('a', 'b'));
});

test('what it cannot score is refused', async () => {
  const model = classifierFolder();
  await expectRefusal(rewardOf({ model }), 'INVALID_ARGUMENT', 'one of bad, fair, good');
  await expectRefusal(
    rewardOf({ model: fixture('qwen3') }),
    'INVALID_MODEL',
    'Qwen3ForSequenceClassification',
  );
  await expectRefusal(Engine.load(model), 'INVALID_MODEL', 'architectures');
  const reward = await rewardOf({ model, label: 'bad' });
  await expectRefusal(Promise.resolve(reward('a', ' b'.repeat(600))), 'CONTEXT_LENGTH', 'context length');
  await expectRefusal(Promise.resolve(reward([1, 2], 'b')), 'INVALID_INPUT', 'text or messages');
});

test.each([0, 1, 2])(
  'reasoning that never ends earns no more than 0, or than silence, of label %d',
  async (label) => {
    const model = classifierFolder();
    const [logit, probability] = [
      await rewardOf({ model, label }),
      await rewardOf({ model, label, output: 'probability' }),
    ];
    const cut = ['Why?', 'Because', { startsInReasoning: true }] as const;
    expect(await logit(...cut)).toBe(Math.min(0, Number(await logit('Why?', ''))));
    expect(await probability(...cut)).toBe(0);
  },
);

test('it reads the prompt that reset made', async () => {
  const options = { model: classifierFolder(), label: 0 };
  const maker = { reset: () => ({ messages: 'Why?' }), reward: () => 0 };
  const [{ reward, error }] = await episodesOf({
    policy: await scriptedPolicy(() => 'Because'),
    task: { id: 1 },
    env: [maker, { env: 'reward-model', options }],
  });
  expect([reward, error]).toEqual([await (await rewardOf(options))('Why?', 'Because'), null]);
});

test("a text beyond its cache names its own option, and not the policy's", async () => {
  const reward = await rewardOf({ model: classifierFolder(), label: 2, chat: false, cacheBytes: 30_000 });
  const tooLong = Promise.resolve(reward('a', ' b'.repeat(100)));
  await expectRefusal(tooLong, 'CONTEXT_LENGTH', "raise the classifier's option cacheBytes");
});

test('it has a precision and a KV type of its own', async () => {
  const model = classifierFolder();
  const rewards = [];
  for (const numerics of [{}, { precision: 'bf16' }, { kvDtype: 'int8' }] as const)
    rewards.push(await (await rewardOf({ model, label: 'good', ...numerics }))('One?', 'Yes'));
  expect(new Set(rewards).size).toBe(3);
  expectClose(rewards, Array(3).fill(rewards[0]), 0.1);
});
