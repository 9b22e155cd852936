import { setImmediate as tick } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { CoppiceError } from '../../lib/core/errors.js';
import type { GenerateRequest, Policy } from '../../lib/core/policy.js';
import { taskSeed } from '../../lib/core/random.js';
import { type RolloutOptions, rollout } from '../../lib/rollout/rollout.js';
import { group } from '../../lib/rollout/strategies/index.js';
import { collect } from '../data/scratch.js';

/** Answers with its random stream, once `before` has let it. */
function fakePolicy(before: (request: GenerateRequest) => unknown = () => {}) {
  const requests: GenerateRequest[] = [];
  const policy: Policy = {
    async generate(request) {
      requests.push(request);
      await before(request);
      const completion = {
        promptTokens: Int32Array.of(9),
        tokens: Int32Array.of(request.rngStream ?? 0, 2),
        text: String(request.rngStream),
        logprobs: Float32Array.of(-1, -2),
        samplingLogprobs: Float32Array.of(-0.5, 0),
        entropy: null,
        versions: Int32Array.of(3, 3),
        sampling: { temperature: 1, topK: 0, topP: 1, minP: 0 },
      };
      return [{ ...completion, finishReason: request.signal?.aborted ? 'abort' : 'stop' }];
    },
    score: () => Promise.reject(new Error('a rollout does not score')),
  };
  return { policy, requests };
}

function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

const untilAborted = ({ signal }: GenerateRequest) =>
  new Promise((resolve) => signal?.addEventListener('abort', resolve));
const prompts = (...texts: string[]) => texts.map((prompt) => ({ prompt }));
const refuseLong = ({ prompt }: GenerateRequest) => {
  if (prompt === 'long') throw new CoppiceError('CONTEXT_LENGTH', 'too long');
};

async function settle(): Promise<void> {
  for (let i = 0; i < 20; i++) await tick();
}

function endlessTasks() {
  const state = { read: 0, closed: false };
  function* tasks() {
    try {
      for (;;) yield { prompt: `task ${state.read++}` };
    } finally {
      state.closed = true;
    }
  }
  return { state, tasks: tasks() };
}

test('yields each task with its scored episodes', async () => {
  const task = { id: 'a', Question: 'pick', gold: 1 };
  const { policy, requests } = fakePolicy();
  const options = { policy, tasks: [task], env: 'math', map: { answer: 'gold' }, strategy: group({ n: 4 }) };
  const [result] = await collect(rollout({ ...options, sampling: { maxTokens: 5, topK: 3 } }));

  expect(result.task).toBe(task);
  expect(result.episodes.map(({ reward }) => reward)).toEqual([0, 1, 0, 0]);
  expect(result.episodes[1]).toEqual({
    temperatures: Float32Array.of(1, 1),
    estimate: expect.objectContaining({ name: 'grpo', reward: 1 }),
    ...{ taskId: 'a', group: 'a', sample: 1, parent: null, forkAt: null, turns: null, tokenAdvantages: null },
    promptIds: Int32Array.of(9),
    completionIds: Int32Array.of(1, 2),
    lossMask: Uint8Array.of(1, 1),
    logprobs: Float32Array.of(-1, -2),
    samplingLogprobs: Float32Array.of(-0.5, 0),
    entropy: null,
    versions: Int32Array.of(3, 3),
    ...{ text: '1', finishReason: 'stop', reward: 1, rewardParts: null, error: null },
    advantage: Math.fround(0.75 / 0.500001),
  });
  expect(requests[3]).toMatchObject({ prompt: 'pick', maxTokens: 5, topK: 3, rngStream: 3 });
});

test('with chat, text becomes a user message and nothing else changes', async () => {
  const { policy, requests } = fakePolicy();
  const messages = [{ role: 'system', content: 'be brief' }];
  const groups = await collect(
    rollout({ policy, tasks: [{ prompt: 'hi' }, { messages }, { prompt: [1, 2] }], chat: true }),
  );
  expect(requests.map(({ prompt }) => prompt)).toEqual([[{ role: 'user', content: 'hi' }], messages, [1, 2]]);
  expect(groups[0].episodes).toMatchObject([{ reward: null, advantage: null, error: null }]);
});

test('a strategy may look at rewards and return a ragged group', async () => {
  const groups = rollout({
    policy: fakePolicy().policy,
    tasks: [{ prompt: 'a', wanted: '2' }],
    env: { reward: ({ task, text }) => text === task.wanted },
    async strategy({ start, advance }) {
      const episodes = [await advance(start())];
      while (episodes.at(-1)?.reward === 0) episodes.push(await advance(start()));
      return episodes;
    },
  });
  expect((await collect(groups))[0].episodes.map(({ reward }) => reward)).toEqual([0, 0, 1]);
});

describe('seeds', () => {
  async function seeds(ids: string, seed?: number, step?: number) {
    const { policy, requests } = fakePolicy();
    await collect(
      rollout({ policy, tasks: [...ids].map((id) => ({ id, prompt: id })), sampling: { seed }, step }),
    );
    return Object.fromEntries(requests.map(({ prompt, seed }) => [prompt, seed]));
  }

  test('follow the seed, the task and the step, and never the order', async () => {
    const base = await seeds('ab', 0);
    expect(await seeds('cba', 0)).toMatchObject(base);
    const others = [await seeds('a', 1), await seeds('a', 0, 1), await seeds('a'), await seeds('a')];
    expect(new Set([base.a, base.b, ...others.map(({ a }) => a)]).size).toBe(6);
  });

  test('stay what stored runs were made with', () => {
    expect([taskSeed(0, '0', 0), taskSeed(-1, 'a', 2), taskSeed(2n ** 64n - 1n, 'a', 2)]).toEqual([
      5726426440035642, 3960344705410292, 3960344705410292,
    ]);
  });
});

describe('flow', () => {
  test('nothing waits for the slowest task', async () => {
    const slow = gate();
    const { policy } = fakePolicy(({ prompt }) => prompt === 'slow' && slow.opened);
    const order: string[] = [];
    for await (const { task } of rollout({ policy, tasks: prompts('slow', 'a', 'b', 'c'), concurrency: 2 })) {
      if (order.push(task.prompt) === 3) slow.open();
    }
    expect(order).toEqual(['a', 'b', 'c', 'slow']);
  });

  test('the place of a finished episode is refilled before its group ends', async () => {
    const { policy, requests } = fakePolicy((request) => request.rngStream === 0 && untilAborted(request));
    const groups = rollout({
      policy,
      tasks: endlessTasks().tasks,
      strategy: group({ n: 4 }),
      concurrency: 4,
    });
    void groups.next();
    await settle();
    expect(requests.filter(({ rngStream }) => rngStream === 0)).toHaveLength(4);
  });

  test('a source may wait for earlier results', async () => {
    const first = gate();
    async function* tasks() {
      yield { prompt: 'a' };
      await first.opened;
      yield { prompt: 'b' };
    }
    const order: string[] = [];
    for await (const { task } of rollout({ policy: fakePolicy().policy, tasks: tasks() })) {
      order.push(task.prompt);
      first.open();
    }
    expect(order).toEqual(['a', 'b']);
  });

  test('slow rewards stop the reading of tasks', async () => {
    const { state, tasks } = endlessTasks();
    const rewards = gate();
    const env = { reward: () => rewards.opened.then(() => 1) };
    const groups = rollout({
      policy: fakePolicy().policy,
      tasks,
      env,
      strategy: group({ n: 4 }),
      concurrency: 12,
    });
    const first = groups.next();
    await settle();
    expect(state.read).toBe(3);
    rewards.open();
    await first;
    await groups.return(undefined);
  });

  test('a slow consumer stops the reading of tasks, and one that leaves cancels the work', async () => {
    const { state, tasks } = endlessTasks();
    const { policy, requests } = fakePolicy(() => tick());
    for await (const _ of rollout({ policy, tasks, concurrency: 5 })) {
      await settle();
      expect(state.read).toBeLessThanOrEqual(6);
      break;
    }
    expect(state.closed).toBe(true);
    expect(requests[0].signal?.aborted).toBe(true);
  });

  test('an abort ends it with the tokens so far, unscored', async () => {
    const controller = new AbortController();
    const reward = vi.fn(() => 1);
    const { policy } = fakePolicy(untilAborted);
    const options = {
      policy,
      tasks: endlessTasks().tasks,
      env: { reward },
      concurrency: 2,
      signal: controller.signal,
    };
    const groups = collect(rollout(options));
    await settle();
    controller.abort();
    const aborted = { finishReason: 'abort', reward: null, error: null, text: '0' };
    expect(await groups).toMatchObject([{ episodes: [aborted] }, { episodes: [aborted] }]);
    expect(reward).not.toHaveBeenCalled();
    expect(await collect(rollout(options))).toEqual([]);
  });
});

describe('failures', () => {
  test('a prompt that is too long gives error episodes, and its neighbours go on', async () => {
    const options = {
      policy: fakePolicy(refuseLong).policy,
      env: { reward: () => 1 },
      strategy: group({ n: 2 }),
    };
    const groups = await collect(rollout({ ...options, tasks: prompts('long', 'fine') }));
    const failed = { finishReason: 'error', error: 'CONTEXT_LENGTH: too long', reward: null, advantage: 0 };
    expect(groups).toMatchObject([
      { episodes: [failed, failed] },
      { episodes: [{ reward: 1 }, { reward: 1 }] },
    ]);
  });

  test('any other error of the policy ends it', async () => {
    const { policy } = fakePolicy(() => Promise.reject(new CoppiceError('CLOSED', 'gone')));
    await expect(collect(rollout({ policy, tasks: prompts('a') }))).rejects.toMatchObject({
      code: 'CLOSED',
      message: "task '0': gone",
    });
  });

  test('100 failed groups in a row stop it', async () => {
    let groups = 0;
    const run = async () => {
      const env = { reward: () => NaN };
      for await (const _ of rollout({ policy: fakePolicy().policy, tasks: endlessTasks().tasks, env }))
        groups++;
    };
    await expect(run()).rejects.toMatchObject({
      code: 'TOO_MANY_FAILURES',
      message: expect.stringMatching(/NaN/),
    });
    expect(groups).toBe(100);
  });

  test('scattered failures that merely arrive together do not', async () => {
    const { policy } = fakePolicy((request) => refuseLong(request) ?? settle());
    const tasks = prompts('long', 'long', 'a', 'long', 'long', 'b', 'long');
    expect(await collect(rollout({ policy, tasks, maxFailures: 3 }))).toHaveLength(7);
  });

  test.each<[Partial<RolloutOptions<object>> & Record<string, unknown>, RegExp]>([
    [
      {
        tasks: [
          { id: 1, prompt: 'a' },
          { id: 1, prompt: 'b' },
        ],
      },
      /tasks\[1\]: the id '1' is already used by tasks\[0\]/,
    ],
    [{ tasks: ['text' as never] }, /tasks\[0\]: row: expected an object/],
    [{ tasks: 5 as never }, /tasks: expected an iterable/],
    [{ policy: {} as never }, /policy: expected/],
    [{ sampling: { n: 8 } as never }, /sampling: unknown option 'n'/],
    [{ sampling: { seed: 0.5 } }, /seed: expected a safe integer/],
    [{ strategy: async () => undefined as never }, /strategy: expected/],
    [{ concurrency: 0 }, /concurrency/],
    [{ environment: 'math' }, /unknown option 'environment'/],
  ])('%j is refused', async (options, message) => {
    await expect(
      collect(rollout({ policy: fakePolicy().policy, tasks: prompts('a'), ...options })),
    ).rejects.toThrow(message);
  });
});
