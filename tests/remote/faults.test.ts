// Load, retries, aborts, several servers, and the key.
import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { expect, test, vi } from 'vitest';
import { RemotePolicy } from '../../lib/index.js';
import { listen } from '../model/mock-hub.js';
import { expectRefusal } from '../model/support.js';
import { connect, type MockServer } from './mock-server.js';
import { MockVllm } from './mock-vllm.js';

const request = { prompt: [5, 6, 7], maxTokens: 3, seed: 1, ignoreEos: true };
const start = () => new MockVllm().start();
/** Leaves out the trials by which a server is examined. */
const samplesOf = (mock: MockServer) => mock.generations.filter(({ prompt }) => prompt.length > 1);

const WAITING = { interval: 2, timeout: 30_000 };

test('no more than `concurrency` requests are in flight', async () => {
  const mock = await start();
  const { policy } = await connect(mock, { concurrency: 3 });
  let [open, peak] = [0, 0];
  mock.intercept = () => {
    peak = Math.max(peak, ++open);
    return vi.waitUntil(() => peak >= 3, WAITING).then(() => sleep(5));
  };
  mock.tamper = () => open--;
  expect(await policy.generate({ ...request, n: 11 })).toHaveLength(11);
  expect(peak).toBe(3);
});

test.each<[string, (response: ServerResponse) => unknown]>([
  ['429', (response) => response.writeHead(429).end()],
  ['500', (response) => response.writeHead(500).end()],
  ['502', (response) => response.writeHead(502).end('<html>')],
  ['a dropped connection', (response) => response.destroy()],
  [
    'half a reply',
    (response) => response.writeHead(200, { 'content-length': 99 }).write('{', () => response.destroy()),
  ],
])('after %s a retry gives the same sample', async (_, fail) => {
  const mock = await start();
  const { policy } = await connect(mock);
  const expected = await policy.generate(request);
  mock.intercept = ({ body }, response) =>
    body?.max_tokens === 3 && samplesOf(mock).length < 4 && [fail(response)].length > 0;
  expect(await policy.generate(request)).toEqual(expected);
  expect(samplesOf(mock)).toHaveLength(4);
});

test('waits double, Retry-After is a lower bound, and the retries run out', async () => {
  const mock = await start();
  const { policy } = await connect(mock, { retries: 3, retryDelayMs: 20 });
  const times: number[] = [];
  mock.intercept = (_, response) => {
    const headers = times.push(performance.now()) === 1 ? { 'retry-after': '0.1' } : {};
    return !!response.writeHead(503, headers).end();
  };
  await expectRefusal(policy.generate(request), 'UNAVAILABLE', '503');
  const waits = times.slice(1).map((time, i) => time - times[i]);
  expect(waits.map((wait, i) => wait >= [100, 20, 40][i])).toEqual([true, true, true]);
});

test('an overloaded server that gets work done uses up no retries', async () => {
  const mock = await start();
  const { policy } = await connect(mock, { retries: 1 });
  let refusals = 0;
  mock.intercept = async ({ body }, response) => {
    if (body.prompt[0] !== 5 || ++refusals > 3) return false;
    await policy.generate({ ...request, prompt: [9] });
    return !!response.writeHead(503, { 'retry-after': '0.001' }).end();
  };
  expect(await policy.generate(request)).toMatchObject([{ finishReason: 'length' }]);
});

test('a server that never answers runs into the timeout', async () => {
  const { url } = await listen(() => {});
  const policy = new RemotePolicy({ url, timeoutMs: 1, retries: 0 });
  await expectRefusal(policy.generate(request), 'UNAVAILABLE', 'Timeout');
  await policy.close();
});

test('a 500 is the fault of the prompt only if the server serves another', async () => {
  const mock = await start();
  const { policy } = await connect(mock, { retries: 1 });
  mock.intercept = ({ body }, response) => body?.prompt[0] === 5 && !!response.writeHead(500).end();
  await expectRefusal(policy.generate(request), 'INVALID_PROMPT', '500');
  mock.intercept = ({ body }, response) => !!body && !!response.writeHead(500).end();
  await expectRefusal(policy.generate(request), 'UNAVAILABLE', '500');
});

test('a refusal is not retried', async () => {
  const mock = await start();
  const { policy } = await connect(mock);
  mock.intercept = (_, response) => !!response.writeHead(400).end('{"message": "top_p must be in (0, 1]"}');
  await expectRefusal(policy.generate(request), 'INVALID_ARGUMENT', '400: top_p must be');
  expect(mock.seen).toHaveLength(1);
});

test.each(['signal', 'close'])(
  '%s ends the requests in flight, and those in the queue are never sent',
  async (how) => {
    const mock = await start();
    const { policy } = await connect(mock, { concurrency: 2 });
    const held: ServerResponse[] = [];
    mock.intercept = (_, response) => held.push(response) > 0;
    const controller = new AbortController();
    const { signal } = controller;
    const samples = policy.generate({ ...request, n: 5, signal });
    await vi.waitUntil(() => held.length >= 2, WAITING);
    const score = expectRefusal(
      policy.score({ prompt: [5], completions: [[6]], signal }),
      'ABORTED',
      'aborted',
    );
    const dropped = held.map((response) => once(response, 'close'));
    await (how === 'close' ? policy.close() : controller.abort());
    const empty = {
      finishReason: 'abort',
      promptTokens: Int32Array.from(request.prompt),
      tokens: new Int32Array(),
    };
    expect(await samples).toMatchObject(Array(5).fill(empty));
    await Promise.all([score, ...dropped]);
    expect(held).toHaveLength(2);
    await expectRefusal(policy.generate({ ...request, signal }), how === 'close' ? 'CLOSED' : 'ABORTED', '');
  },
);

test('a sample that the server aborts comes back so, or is drawn again', async () => {
  const mock = await start();
  const [{ policy: plain }, { policy: insistent }] = [
    await connect(mock),
    await connect(mock, { retryAborted: true }),
  ];
  mock.tamper = ({ choices }) =>
    mock.generations.length < 3 && Object.assign(choices[0], { finish_reason: 'abort' });
  expect(await plain.generate(request)).toMatchObject([{ finishReason: 'abort', tokens: { length: 3 } }]);
  expect(await insistent.generate(request)).toMatchObject([{ finishReason: 'length' }]);
});

test('groups spread over the servers, stay on one, and move when it dies', async () => {
  const mocks = [await start(), await start()];
  const { policy, warnings } = await connect(mocks);
  const turn = (seeds: number[], length: number) =>
    Promise.all(
      seeds.map((seed) => policy.generate({ ...request, seed, n: 3, prompt: Array(length).fill(seed) })),
    );
  const groupsOn = (mock: MockServer) => [...new Set(samplesOf(mock).map(({ prompt }) => prompt[0]))].sort();
  const expected = await turn([1, 2, 3, 4], 2);
  await turn([4, 2, 3, 1], 3);
  expect(mocks.map(groupsOn)).toEqual([
    [1, 3],
    [2, 4],
  ]);

  mocks[0].stop();
  expect(await turn([1, 2, 3, 4], 2)).toEqual(expected);
  expect(warnings).toEqual([expect.stringContaining(mocks[0].url)]);
  expect((await connect(mocks)).warnings).toEqual([
    expect.stringContaining(`starting without ${mocks[0].url}`),
  ]);
  await expectRefusal(connect(mocks[0]), 'UNAVAILABLE', 'ECONNREFUSED');
});

test('another model is refused, at the start or after a restart', async () => {
  const [mock, other] = [await start(), await new MockVllm({ family: 'qwen2' }).start()];
  await expectRefusal(connect([mock, other]), 'INVALID_MODEL', 'qwen2');
  const { policy } = await connect(mock);
  mock.intercept = (_, response) => {
    Object.assign(mock, { root: other.root, intercept: undefined });
    return !!response.destroy();
  };
  await expectRefusal(policy.generate(request), 'INVALID_MODEL', 'qwen2');
});

test.each(['made-up-secret', 'made-up-"secret'])(
  'the key %s is always sent, and never shown',
  async (apiKey) => {
    const mock = await new MockVllm({ apiKey }).start();
    const { policy } = await connect(mock, { apiKey });
    await expectRefusal(connect(mock), 'INVALID_ARGUMENT', 'missing API key');
    const elsewhere = await start();
    const failures = [
      await connect(mock, { apiKey: `${apiKey}-2` }).catch((error) => error),
      await connect(mock, { apiKey: `${apiKey}\n` }).catch((error) => error),
      await connect(mock, { url: mock.url.replace('//', `//me:${apiKey}@`) }).catch((error) => error),
      await connect(mock, { url: `${mock.url}?key=${apiKey}` }).catch((error) => error),
    ];
    mock.tamper = (reply) => Object.assign(reply, { choices: apiKey });
    failures.push(await policy.generate(request).catch((error) => error));
    mock.intercept = (_, response) => !!response.writeHead(307, { location: elsewhere.url }).end();
    failures.push(await policy.generate(request).catch((error) => error));
    expect(failures.map(({ name }) => name)).toEqual(Array(6).fill('CoppiceError'));
    expect(inspect([policy, failures], { depth: null, showHidden: true })).not.toContain('made-up');
    expect(elsewhere.seen).toEqual([]);
  },
);
