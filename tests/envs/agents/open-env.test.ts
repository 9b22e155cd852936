import { describe, expect, test, vi } from 'vitest';
import { type OpenEnvOptions, openEnv } from '../../../lib/envs/index.js';
import { expectError } from '../../expect.js';
import { checksOf } from '../support.js';
import { type MockOptions, mockOpenEnv, observed, refused } from './mock-open-env.js';
import { begin, call } from './play.js';

const openEnvChecks = checksOf('openEnv');

async function connect(options: Partial<OpenEnvOptions> = {}, mockOptions?: MockOptions) {
  const mock = await mockOpenEnv(mockOptions);
  const env = openEnv({ url: mock.url, ...options });
  await env.setUp?.();
  return { mock, env };
}

const add = (amount: number) => JSON.stringify({ add: amount });
const fault = (code: string, text: string) => ({
  name: 'CoppiceError',
  code,
  message: expect.stringContaining(text),
});

test('an episode keeps one connection, and its release makes room for the next', async () => {
  const { mock, env } = await connect();
  const episode = await begin(env, { prompt: 'Count to 100.' }, 5);
  expect(episode.opening.messages).toEqual([
    {
      role: 'user',
      content: expect.stringMatching(/^Count to 100\.\n\nReply .*"properties":\{"add".*\n\n\{"total":5\}$/),
    },
  ]);
  expect(await episode.say(add(0))).toMatchObject({ replies: ['{"total":5}'], reward: 0, done: false });
  expect(await episode.say(add(95))).toMatchObject({ replies: ['{"total":100}'], reward: 95, done: true });
  await episode.release();
  expect(mock).toMatchObject({ live: 0, resets: [{ seed: 5 }] });
  await begin(env);
  await env.tearDown?.();
  expect(mock).toMatchObject({ live: 0, turnedAway: 0 });
});

test('a reset takes arguments from the options and the row', async () => {
  const { mock, env } = await connect({ reset: { mode: 'easy' }, resetFields: ['level'] });
  await begin(env, { Level: 3n, other: 1 }, 7);
  const computed = openEnv({
    url: `${mock.url.replace('http', 'ws')}/ws`,
    reset: ({ seed }) => ({ seed: seed + 1 }),
  });
  await Promise.all([env.tearDown?.(), computed.setUp?.()]);
  await begin(computed, {}, 7);
  expect(mock.resets).toEqual([{ seed: 7, mode: 'easy', level: 3 }, { seed: 8 }]);
  expect(openEnvChecks.checkRow?.({}, { url: mock.url, resetFields: ['level'] })).toContain("field 'level'");
});

describe('actions', () => {
  test('JSON is the last whole object, outside any thinking', async () => {
    const { mock, env } = await connect({}, { fields: null });
    const episode = await begin(env);
    await episode.say('Not {"add": 9}. A 5" nail {hm}: ```{"add": 1, "note": {"a": "\\"}"}}``` {done}');
    expect(mock.steps).toEqual([{ add: 1, note: { a: '"}' } }]);
    const { replies } = await episode.say('<think>{"add": 2}</think> Two.');
    expect(replies).toEqual(['Error: expected an action as a JSON object']);
  });

  test('a sole text field takes the text, and a sole text comes back as it is', async () => {
    const { env } = await connect(
      {},
      { fields: { say: { type: 'string' } }, onStep: ({ say }) => observed({ echo: say, note: null }, true) },
    );
    expect(await (await begin(env)).say('<think>hm</think> Hi {}\n')).toMatchObject({
      replies: ['Hi {}'],
      reward: 1,
    });
  });

  test('tool calls run in order until the episode is done, and a turn without one ends it', async () => {
    const { env } = await connect({ action: 'tool', penalty: 0.5 });
    const episode = await begin(env);
    expect(episode.opening.tools).toMatchObject([
      { function: { name: 'act', parameters: { properties: { add: {} } } } },
    ]);
    expect(await episode.fork().say('I give up')).toMatchObject({ done: true });
    const calls = [
      call('jump', {}),
      { ...call('', {}), error: 'not JSON' },
      ...[1, 99, 1].map((add) => call('act', { add }, `id${add}`)),
    ];
    const result = await episode.say(calls);
    expect(result.replies).toEqual([
      expect.stringContaining("no tool 'jump'"),
      'Error: not JSON',
      '{"total":1}',
      '{"total":100}',
    ]);
    expect(result).toMatchObject({ reward: 99, done: true });
    expect(result.messages?.[3]).toMatchObject({ role: 'tool', tool_call_id: 'id99', name: 'act' });
  });

  test("an MCP environment's tools are offered as they are", async () => {
    const echo = { name: 'echo', description: 'Echoes.', input_schema: { type: 'object' } };
    const onStep: MockOptions['onStep'] = ({ type, tool_name, arguments: args }) => {
      if (type === 'list_tools') return observed({ tools: [echo] });
      if (tool_name !== 'echo') return observed({ tool_name, result: null, error: { message: 'not found' } });
      return observed({
        tool_name,
        result: { content: [{ type: 'text', ...(args as object) }] },
        error: null,
      });
    };
    const episode = await begin(
      (await connect({}, { fields: { tool_name: {}, arguments: {} }, onStep })).env,
    );
    expect(episode.opening.tools).toEqual([
      {
        type: 'function',
        function: { name: 'echo', description: 'Echoes.', parameters: { type: 'object' } },
      },
    ]);
    expect((await episode.say([call('echo', { text: 'hi' }), call('x', {})])).replies).toEqual([
      'hi',
      'Error: not found',
    ]);
  });

  test('functions replace both directions', async () => {
    const { env } = await connect({
      action: ({ text }) => (/^\d+$/.test(text) ? { add: Number(text) } : 'digits, please'),
      observation: ({ total }) => `At ${total}`,
      instructions: 'Say a number.',
    });
    const episode = await begin(env);
    expect(episode.opening.messages).toEqual([{ role: 'user', content: 'Say a number.\n\nAt 0' }]);
    expect([...(await episode.say('4')).replies, ...(await episode.say('four')).replies]).toEqual([
      'At 4',
      'Error: digits, please',
    ]);
  });

  test('a rejected one is an observation', async () => {
    const episode = await begin((await connect({ penalty: 1, tolerateStepErrors: true })).env);
    expect(await episode.say('{}')).toMatchObject({
      replies: ['Error: add: Field required'],
      reward: -1,
      done: false,
    });
    expect(await episode.say(add(13))).toMatchObject({ replies: ['Error: unlucky'], reward: -1 });
  });

  test("by default an exception in the server's step is an error, and no reward", async () => {
    const episode = await begin((await connect()).env);
    expect((await episode.say('{}')).replies).toEqual(['Error: add: Field required']);
    await expect(episode.say(add(13))).rejects.toMatchObject({
      code: 'UNAVAILABLE',
      message: expect.stringContaining('unlucky'),
    });
  });
});

describe('replay', () => {
  test('rebuilds a released episode from JSON, with what a rejected action changed', async () => {
    const { mock, env } = await connect({ tolerateStepErrors: true });
    const episode = await begin(env, {}, 2);
    for (const amount of [1, 13]) await episode.say(add(amount));
    await episode.release();
    episode.state = JSON.parse(JSON.stringify(episode.state));
    expect((await episode.say(add(4))).replies).toEqual(['{"total":20}']);
    expect(mock.resets).toHaveLength(2);
  });

  test('gives each of two equal forks its own environment', async () => {
    const { mock, env } = await connect({ connections: 2 }, { capacity: 2 });
    const first = await begin(env);
    await first.say(add(1));
    const [second, third] = [first.fork(), first.fork()];
    await Promise.all([first.say(add(10)), second.say(add(20))]);
    await third.release();
    const results = await Promise.all([first.say(add(1)), second.say(add(1))]);
    expect(results.flatMap(({ replies }) => replies)).toEqual(['{"total":12}', '{"total":22}']);
    expect(mock.resets).toHaveLength(2);
  });

  test('lets an episode take the place of one that was never released', async () => {
    const { mock, env } = await connect({ capacityWaitMs: 0 });
    const [first, second] = [await begin(env, {}, 1), await begin(env, {}, 2)];
    expect([...(await first.say(add(1))).replies, ...(await second.say(add(1))).replies]).toEqual([
      '{"total":2}',
      '{"total":3}',
    ]);
    expect(mock.turnedAway).toBe(0);
  });

  test.each([
    [0, 'the reset'],
    [1, 'action 1'],
  ])('that diverges is an error, unless the field is not shown: %d', async (from, where) => {
    async function resume(observation?: string) {
      let replies = 0;
      const { mock, env } = await connect(
        { observation },
        { extra: () => ({ noise: replies++ % 2 >= from ? replies : 0 }) },
      );
      const episode = await begin(env);
      await episode.say(add(1));
      await episode.release();
      return episode.say(add(1)).catch((error) => ({ error, live: mock.live }));
    }
    expect(await resume()).toMatchObject({ error: fault('RUN_MISMATCH', `diverged at ${where}`), live: 0 });
    expect(await resume('total')).toMatchObject({ replies: ['{"total":2}'] });
  });
});

describe('faults', () => {
  test.each<[string, MockOptions['onStep']]>([
    ['the connection was closed', (_, socket) => socket.terminate() ?? null],
    ['SESSION_ERROR: gone', () => refused('SESSION_ERROR', 'gone')],
    ['expected an observation or an error', () => observed({}, 'much')],
  ])('%s', async (text, onStep) => {
    const episode = await begin((await connect({}, { onStep })).env);
    await expect(episode.say(add(1))).rejects.toMatchObject(fault('UNAVAILABLE', text));
  });

  test('a failed reset frees its place', async () => {
    const { mock, env } = await connect({ reset: { broken: true } });
    await expect(begin(env)).rejects.toMatchObject(fault('UNAVAILABLE', 'no such level'));
    expect(mock.live).toBe(0);
  });

  test('the signal ends a wait for a reply, and the connection', async () => {
    const controller = new AbortController();
    const { mock, env } = await connect({}, { onStep: () => controller.abort() ?? null });
    await expect((await begin(env)).say(add(1), controller.signal)).rejects.toMatchObject({
      code: 'ABORTED',
    });
    await expect.poll(() => mock.live).toBe(0);
  });

  test('a full server is waited for, up to a limit or the signal', async () => {
    const { mock, env } = await connect({ connections: 3 });
    const holder = await begin(env);
    const impatient = openEnv({ url: mock.url, capacityWaitMs: 0 });
    await expect(begin(impatient)).rejects.toMatchObject(fault('LIMIT_EXCEEDED', 'connections (1)'));

    const controller = new AbortController();
    const stranger = Object.assign(holder.fork(), { state: { ...holder.state, session: 'gone' } });
    const stopped = expect(stranger.say(add(1), controller.signal)).rejects.toMatchObject({
      code: 'ABORTED',
    });
    const waiting = begin(env, {}, 9);
    await expect.poll(() => mock.turnedAway).toBeGreaterThan(4);
    controller.abort();
    await stopped;
    await holder.release();
    expect((await (await waiting).say(add(1))).replies).toEqual(['{"total":10}']);
  });

  test('a token comes from a variable, and set-up fails without it', async () => {
    vi.stubEnv('MOCK_TOKEN', 'sesame');
    const { mock, env } = await connect({ tokenVariable: 'MOCK_TOKEN' }, { token: 'sesame' });
    await begin(env);
    await expect(openEnv({ url: mock.url }).setUp?.()).rejects.toMatchObject(
      fault('UNAVAILABLE', 'HTTP 401'),
    );
    vi.unstubAllEnvs();
    await expect(env.setUp?.()).rejects.toMatchObject(fault('INVALID_ARGUMENT', 'MOCK_TOKEN'));
  });

  test('options are checked, against the server where they must be', async () => {
    const { mock, env } = await connect({ observation: 'sum' });
    await expect(begin(env)).rejects.toMatchObject(fault('INVALID_ARGUMENT', 'fields out of [total'));
    await expect(connect({ field: 'say' })).rejects.toMatchObject(fault('INVALID_ARGUMENT', 'out of [add]'));
    const { url } = mock;
    expectError(() => openEnv({} as never), "url: expected the server's address");
    expectError(() => openEnv({ url: url.slice('http://'.length) }), 'starting with http://');
    expect(() => openEnv({ url: url.replace('//', '//me:sesame@') })).toThrow(/^(?!.*sesame).*tokenVariable/);
    expectError(() => openEnv({ url, connections: 0 }), 'connections');
    expectError(() => openEnv({ url, action: 'json', field: 'add' }), "action: expected 'text'");
    expectError(() => openEnv({ url, observation: [] }), 'observation');
  });
});
