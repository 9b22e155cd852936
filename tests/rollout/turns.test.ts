// Multi-turn episodes: on a tiny model for their bits, and on a scripted policy for their words.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { defineEnvironment, type Episode, environments, rollout, strategies } from '../../lib/index.js';
import { collect, scratchFile } from '../data/scratch.js';
import { open } from '../engine/support.js';
import { copyOf, fixture } from '../model/support.js';
import { scriptedPolicy } from './scripted.js';
import { diary, episodesOf, expectExact, withoutDurations } from './support.js';

const sampling = { maxTokens: 7, seed: 1, temperature: 0.9 };
const whole = ({ promptIds, completionIds }: Episode) => [...(promptIds ?? []), ...completionIds];

describe('on a model', () => {
  test.each(['llama', 'qwen3', 'gpt2'])(
    '%s: logprobs equal a fresh score, and nothing is computed twice',
    async (family) => {
      const policy = await open(fixture(family));
      const episodes = await episodesOf({ policy, env: diary(4), sampling });
      await expectExact(await open(fixture(family)), episodes, 0.9);

      const [{ turns, lossMask, reward, state, text, finishReason }] = episodes;
      const written = (t: number) => turns?.some(({ start, end }) => t >= start && t < end);
      expect([...lossMask]).toEqual([...lossMask.keys()].map((t) => Number(written(t))));
      expect(turns?.map(({ start }) => start)).toEqual([
        0,
        ...(turns ?? []).slice(0, 3).map(({ replyEnd }) => replyEnd),
      ]);
      expect(turns?.[3]).toMatchObject({ end: lossMask.length, replyEnd: lossMask.length, text });
      expect(reward).toBe(turns?.reduce((sum, turn) => sum + (turn.reward ?? NaN), 0));
      expect([state, finishReason]).toEqual([turns?.map((turn) => turn.text), 'stop']);
      // Every position but the last passes through the model once. A turn's last token does so in the next prefill.
      const { prefilledTokens, generatedTokens } = policy.stats();
      expect(prefilledTokens + generatedTokens - 4).toBe(whole(episodes[0]).length - 1);
    },
  );

  test('the workers change nothing', async () => {
    const policy = await open(fixture('llama'));
    const env = scratchFile(
      'env.mjs',
      `export default {
        reset: ({ task, seed }) => ({ state: new Map(), messages: [{ role: 'user', content: task.id + seed }] }),
        async step({ state, turn, tokens }) {
          await new Promise((resolve) => setTimeout(resolve, Math.random() * 10));
          state.set(turn, tokens[0]);
          return { state, messages: [{ role: 'tool', content: [...state].join() }], reward: tokens[0], done: turn === 2 };
        },
        reward: ({ state }) => state.size,
      };`,
    );
    const run = async (workers: number, concurrency: number) => {
      const options = {
        policy,
        env,
        sampling,
        concurrency,
        rewards: { workers },
        strategy: strategies.arpo({ n: 5 }),
      };
      const groups = await collect(rollout({ ...options, tasks: [...'abc'].map((id) => ({ id })) }));
      return Object.fromEntries(groups.map(({ task, episodes }) => [task.id, withoutDurations(episodes)]));
    };
    const alone = await run(1, 2);
    expect(alone.a.map(({ error, turns }) => [error, turns?.length])).toEqual(Array(5).fill([null, 3]));
    expect(await run(3, 256)).toEqual(alone);
  });

  test('an episode that outgrows the context or its limit ends after a turn of its own', async () => {
    const policy = await open(fixture('llama'));
    for (const [maxEpisodeTokens, room] of [
      [undefined, 512],
      [50, 50],
    ]) {
      const episodes = await episodesOf({
        policy,
        env: diary(999),
        sampling,
        maxEpisodeTokens,
        strategy: strategies.group({ n: 5 }),
      });
      for (const { finishReason, error, lossMask, turns, promptIds } of episodes) {
        expect([finishReason, error, lossMask.at(-1), turns?.at(-1)?.replyEnd]).toEqual([
          'length',
          null,
          1,
          lossMask.length,
        ]);
        const length = lossMask.length + (maxEpisodeTokens ? 0 : (promptIds?.length ?? NaN));
        expect(length).toBeLessThanOrEqual(room as number);
        expect(length).toBeGreaterThan((room as number) - 30);
      }
    }
  });

  test.each(['reset', 'generate', 'step', 'reward'])(
    'aborted in %s, an episode resumes to the same end',
    async (place) => {
      const engine = await open(fixture('llama'));
      const controller = new AbortController();
      const base = diary(3);
      const stopIn = (where: string, isNow = true) => {
        if (where !== place || !isNow || controller.signal.aborted) return;
        controller.abort();
        return new Promise<never>(() => {});
      };
      const env = defineEnvironment<object, string[]>({
        reset: (input) => stopIn('reset') ?? base.reset?.(input) ?? {},
        step: (input) => stopIn('step', input.turn === 1) ?? base.step?.(input) ?? {},
        reward: () => stopIn('reward') ?? 10,
      });
      let calls = 0;
      const generate: typeof engine.generate = async (request) => {
        if (place !== 'generate' || ++calls !== 2) return engine.generate(request);
        const [part] = await engine.generate({ ...request, maxTokens: 3 });
        controller.abort();
        return [{ ...part, finishReason: 'abort' }];
      };
      const options = {
        policy: { generate, score: engine.score },
        tokenizer: engine.tokenizer,
        env,
        sampling,
        chat: true,
      };
      const tasks = [{ prompt: 'Go.' }];

      const aborted = await collect(rollout({ ...options, tasks, signal: controller.signal }));
      expect(aborted[0].episodes).toMatchObject([{ finishReason: 'abort', reward: null, error: null }]);
      const [resumed] = await collect(rollout({ ...options, tasks: [], resume: structuredClone(aborted) }));
      const [unbroken] = await collect(rollout({ ...options, tasks }));
      expect(withoutDurations(resumed.episodes)).toEqual(withoutDurations(unbroken.episodes));
    },
  );

  test('a model without a tokenizer takes ids, and says what it lacks for messages', async () => {
    const engine = await open(fixture('llama'));
    const policy = { generate: engine.generate.bind(engine), score: engine.score };
    const task = { prompt: [5, 6] };
    const [episode] = await episodesOf({
      policy,
      task,
      sampling,
      maxTurns: 2,
      env: { step: () => ({ messages: [7, 8, 9] }) },
    });
    expect([...episode.completionIds].filter((_, t) => !episode.lossMask[t])).toEqual([7, 8, 9]);
    expect(episode).toMatchObject({ finishReason: 'length', reward: 0 });
    await expect(episodesOf({ policy, task, sampling, env: diary(2) })).rejects.toThrow(/has no tokenizer/);
  });
});

describe('the transcript', () => {
  const conversation = [
    { role: 'user', content: 'Count to three.' },
    { role: 'assistant', content: 'one' },
    { role: 'user', content: '3' },
    { role: 'assistant', content: 'one' },
  ];

  test.each(['llama', 'qwen2', 'qwen3'])(
    "%s: is the template's own, with each end of turn once",
    async (family) => {
      const policy = await scriptedPolicy(() => 'one', family);
      const expected = await policy.tokenizer.render(conversation, { addGenerationPrompt: false });
      const [ended] = await episodesOf({ policy, env: diary(2), chat: undefined });
      expect(await policy.tokenizer.decode(whole(ended))).toBe(
        await policy.tokenizer.decode(
          await policy.tokenizer.encode(expected.trimEnd(), { addSpecialTokens: false }),
        ),
      );

      // Cut before its EOS, a turn is closed for the policy.
      const maxTokens = (ended.turns?.[0].end ?? NaN) - 1;
      const [cut] = await episodesOf({ policy, env: diary(2), sampling: { maxTokens } });
      expect(whole(cut)).toEqual(whole(ended).slice(0, -1));
      expect([ended.lossMask[maxTokens], cut.lossMask[maxTokens]]).toEqual([1, 0]);
    },
  );

  test('keeps the reasoning that the template would drop', async () => {
    const policy = await scriptedPolicy(() => '<think>a</think>b');
    const [episode] = await episodesOf({ policy, env: diary(2), templateArgs: { enable_thinking: false } });
    const first = [
      ...(policy.requests[0].prompt as number[]),
      ...episode.completionIds.slice(0, episode.turns?.[0].end),
    ];
    expect([...(policy.requests[1].prompt as number[])].slice(0, first.length)).toEqual(first);
    expect(
      (await policy.tokenizer.decode(whole(episode))).match(/<think><\/think><think>a<\/think>b/g),
    ).toHaveLength(2);
  });

  test.each(['llama', 'qwen3'])('%s: text is appended as it is', async (family) => {
    const policy = await scriptedPolicy(() => 'one', family);
    const [episode] = await episodesOf({ policy, env: { step: () => ({ messages: 'two' }) }, maxTurns: 2 });
    expect(await policy.tokenizer.decode(episode.completionIds, { skipSpecialTokens: true })).toBe(
      'onetwoone',
    );
  });

  test('a template that ignores tools has them described to it', async () => {
    const folder = copyOf('qwen3');
    writeFileSync(
      join(folder, 'chat_template.jinja'),
      '{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}',
    );
    const policy = await open(folder);
    const env = { reset: () => ({ tools: [{ name: 'add' }] }), reward: () => 1 };
    const [{ promptIds }] = await episodesOf({ policy, env, sampling });
    expect(await policy.tokenizer.decode(promptIds ?? [])).toMatch(
      /^\[system\].*\{"name":"add"\}.*<tool_call>.*\[user\]Count/s,
    );
  });
});

describe('tools', () => {
  const add = {
    description: 'Adds.',
    parameters: { type: 'object', properties: { a: { type: 'number' } }, required: ['a'] },
  };
  const call = (name: string, args: unknown) =>
    `<tool_call>${JSON.stringify({ name, arguments: args })}</tool_call>`;

  test('are shown, called together and answered, mistakes included', async () => {
    const calls = [
      call('add', { a: 2 }),
      call('add', { a: 'x' }),
      call('add', { a: -1 }),
      call('sub', {}),
      '<tool_call>{</tool_call>',
      call('add', { a: 9 }),
    ];
    const policy = await scriptedPolicy((_, { turn }) => (turn === 0 ? calls.join('') : 'It is 3'));
    const run = ({ a }: Record<string, unknown>) =>
      a === -1 ? Promise.reject(new Error('negative')) : { sum: Number(a) + 1 };
    const env = environments.withTools({
      tools: { add: { ...add, run } },
      maxCalls: 5,
      reward: ({ text }) => text === 'It is 3',
    });
    const [episode] = await episodesOf({ policy, env });

    expect(await policy.tokenizer.decode(episode.promptIds ?? [])).toMatch(
      /<tools>.*"name": "add".*Count to three/s,
    );
    expect(episode).toMatchObject({ reward: 1, finishReason: 'stop', text: 'It is 3' });
    expect(episode.turns?.[0].messages).toMatchObject(
      [
        /^\{"sum":3\}$/,
        /Error: a: .*expected number/,
        /Error: negative/,
        /no tool 'sub'/,
        /not valid JSON/,
        /at most 5/,
      ].map((content, i) => ({
        role: 'tool',
        tool_call_id: `call_0_${i}`,
        content: expect.stringMatching(content),
      })),
    );
  });

  test('the engine goes on while one waits', async () => {
    const policy = await scriptedPolicy(() => 'hm');
    let release = () => {};
    const blocked = new Promise<void>((resolve) => {
      release = resolve;
    });
    const env = defineEnvironment({
      step: async ({ task, turn }) => ({ done: turn === 2, state: task.isSlow && (await blocked) }),
    });
    const order = [];
    const tasks = [true, false, false].map((isSlow) => ({ prompt: 'a', isSlow }));
    for await (const { task } of rollout({ policy, env, tasks }))
      if (order.push(task.isSlow) === 2) release();
    expect(order).toEqual([false, false, true]);
  });
});

describe('rewards', () => {
  const steps = {
    step: ({ turn }: { turn: number }) => ({ reward: turn === 0 ? 0.5 : { style: 2 }, done: turn === 2 }),
    weights: { style: 0.25 },
  };

  test.each([
    [undefined, 1.5, { steps: 0.5, style: 4 }],
    [() => 1, 2.5, { steps: 0.5, style: 4, reward: 1 }],
    [() => ({ style: 4, right: true }), 3.5, { steps: 0.5, style: 8, right: 1 }],
    [() => null, null, { steps: 0.5, style: 4 }],
  ])('of the steps and of %s add up to %s', async (reward, total, rewardParts) => {
    const [episode] = await episodesOf({
      policy: await scriptedPolicy(() => 'a'),
      env: { ...steps, reward },
    });
    expect(episode).toMatchObject({ reward: total, error: null });
    expect(episode.rewardParts).toEqual(rewardParts);
  });

  test('of several environments are weighted, and one failure spoils the sum', async () => {
    const policy = await scriptedPolicy((_, { sample }) => `It is ${sample}`);
    const picky = { reward: ({ text }: { text: string }) => (text.endsWith('2') ? NaN : 3) };
    const env = [steps, { env: 'math', weight: 10 }, { env: picky, name: 'picky', weight: -1 }];
    const episodes = await episodesOf({
      policy,
      env,
      task: { prompt: '?', answer: 1 },
      strategy: strategies.group({ n: 3 }),
    });
    expect(episodes.map(({ reward }) => reward)).toEqual([-1.5, 8.5, null]);
    expect(episodes[1].rewardParts).toEqual({ 'reward0.steps': 0.5, 'reward0.style': 4, math: 1, picky: 3 });
    expect(episodes[2].error).toMatch(/^picky: reward: expected a finite/);
    await expect(episodesOf({ policy, env: [{ env: steps, weight: 2 }] })).rejects.toThrow(
      /1, since it has steps/,
    );
    await expect(episodesOf({ policy, env: [steps, steps] })).rejects.toThrow(/only one of the environments/);
  });
});

describe('failures', () => {
  test.each<[() => unknown, RegExp]>([
    [() => Promise.reject(new Error('down')), /step threw Error: down/],
    [() => new Promise(() => {}), /step timed out after 50 ms.*`toolTimeout`/],
    [() => undefined, /the result of step: expected an object/],
    [() => ({ reward: NaN }), /reward: expected a finite/],
    [() => ({ terminated: true }), /unknown option 'terminated'/],
    [() => ({ messages: ['hi'] }), /a message with a role/],
    [() => ({ messages: [{ role: 'robot', content: 'hi' }] }), /INVALID_PROMPT.*Unknown role/],
  ])('a step that does %s spoils its episode, which keeps its tokens', async (fail, error) => {
    const policy = await scriptedPolicy((_, { sample }) => `${sample}`, 'llama');
    const step = ({ text, turn }: { text: string; turn: number }) =>
      text === '1' && turn === 1 ? fail() : { reward: 1, done: turn === 2 };
    const episodes = await episodesOf({
      policy,
      env: { step: step as never },
      rewards: { toolTimeoutMs: 50 },
      strategy: strategies.group({ n: 2 }),
    });
    expect(episodes).toMatchObject([
      { reward: 3 },
      { reward: null, finishReason: 'error', error: expect.stringMatching(error), text: '1' },
    ]);
  });

  test('a live resource is handed round, and released however its episode ends', async () => {
    class Line {
      isOpen = true;
    }
    const lines: Line[] = [];
    const tearDown = vi.fn();
    const env = defineEnvironment<object, { line: Line }>({
      maxEpisodes: 2,
      reset() {
        expect(lines.filter(({ isOpen }) => isOpen).length).toBeLessThan(2);
        return { state: { line: lines[lines.push(new Line()) - 1] } };
      },
      step: ({ text }) => ({ done: true, reward: text === '1' ? NaN : 1 }),
      release({ state }) {
        state.line.isOpen = false;
      },
      tearDown,
    });
    const policy = await scriptedPolicy((_, { sample }) => `${sample}`);
    const episodes = await episodesOf({ policy, env, strategy: strategies.group({ n: 5 }) });
    expect(episodes.map(({ reward }) => reward)).toEqual([1, null, 1, 1, 1]);
    expect(lines.map(({ isOpen }) => isOpen)).toEqual(Array(5).fill(false));
    expect(tearDown).toHaveBeenCalledOnce();
  });
});
