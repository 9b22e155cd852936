import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { CoppiceError } from '../../lib/index.js';
import { checkAccessOptions } from '../../lib/server/options.js';
import { misleadForecast } from '../engine/support.js';
import { copyOf, editTensors } from '../model/support.js';
import { ENDLESS, GENERATORS, type Json, PROMPT, replyTo, serveHere, until } from './harness.js';

test('any address but loopback needs a key', async () => {
  for (const host of ['127.0.0.1', '127.3.2.1', 'localhost', '::1']) await checkAccessOptions({ host });
  for (const host of ['0.0.0.0', '::', '', '192.0.2.1', '127.0.0.1.example']) {
    await expect(checkAccessOptions({ host })).rejects.toThrow('apiKey');
    await expect(checkAccessOptions({ host, apiKey: '' })).rejects.toThrow('apiKey');
    await checkAccessOptions({ host, apiKey: 'key' });
  }
});

test('on loopback, Host and Origin are checked, and there is no CORS', async () => {
  const { begin, url } = await serveHere();
  const ask = (headers: Record<string, string>, method = 'GET') =>
    replyTo(begin('/v1/models', { method, headers }).end());
  for (const headers of [{}, { host: 'LOCALHOST:1' }, { host: '[::1]:1' }, { origin: url }]) {
    expect((await ask(headers)).status).toBe(200);
  }
  const foreign = [
    ...['site.example', 'localhost.example:80', '127.0.0.1.example'].map((host) => ({ host })),
    ...['https://site.example', 'null', 'http://127.0.0.1:1'].map((origin) => ({ origin })),
    { 'sec-fetch-site': 'cross-site' },
  ];
  for (const headers of foreign) expect((await ask(headers)).status).toBe(403);
  const preflight = await ask({ origin: url, 'access-control-request-method': 'POST' }, 'OPTIONS');
  expect(String(Object.keys(preflight.headers))).not.toContain('access-control');
});

test('with a key, only /health is open', async () => {
  const { url } = await serveHere(undefined, { apiKey: 'key' });
  const status = async (path: string, authorization = '') =>
    (await fetch(url + path, { headers: { authorization } })).status;
  for (const path of ['/v1/models', '/metrics', '/flush_cache', '/coppice/stats']) {
    const given = ['', 'key', 'Bearer ke', 'Bearer keys', 'Bearer key'];
    expect(await Promise.all(given.map((each) => status(path, each)))).toEqual([401, 401, 401, 401, 200]);
  }
  expect(await status('/health')).toBe(200);
});

test('a body is refused as soon as it is too large, and so is one that is not JSON', async () => {
  const { begin, send, post } = await serveHere(undefined, { maxBodySize: 1001, maxUploadSize: 1001 });
  for (const [method, path, flag] of [
    ['POST', '/tokenize', '--max-body-size'],
    ['PUT', '/coppice/weights', '--max-upload-size'],
  ]) {
    const [chunked, declared] = [{}, { 'content-length': 1002 }].map((headers) =>
      begin(path, { method, headers }),
    );
    chunked.write(' '.repeat(600));
    chunked.write(' '.repeat(402));
    declared.flushHeaders();
    for (const reply of await Promise.all([chunked, declared].map(replyTo))) {
      expect(reply).toMatchObject({ status: 413, text: expect.stringContaining(flag) });
    }
  }
  await post('/tokenize', { prompt: 'a'.repeat(1001 - '{"prompt":""}'.length) });
  for (const body of [
    '{"prompt":',
    '[]',
    'null',
    '{"prompt": NaN}',
    Buffer.from('{"prompt":"\xff"}', 'latin1'),
  ]) {
    expect((await send('/tokenize', {}, { body })).status).toBe(400);
  }
});

test('a client that reads only after it has sent a large body gets the refusal', async () => {
  const { url } = await serveHere(undefined, { apiKey: 'key' });
  const { hostname, port } = new URL(url);
  const body = Buffer.alloc(70e6);
  const declared = `Content-Length: ${body.length}\r\n\r\n`;
  const chunked = `Transfer-Encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n`;
  for (const [status, query, key, framing] of [
    [413, '', 'key', declared],
    [413, '', 'key', chunked],
    [400, '?in_flight=bogus', 'key', declared],
    [401, '', 'wrong', declared],
  ]) {
    const socket = connect(Number(port), hostname);
    onTestFinished(() => void socket.destroy());
    const headers = `Host: ${hostname}\r\nConnection: close\r\nAuthorization: Bearer ${key}\r\n${framing}`;
    socket.write(`PUT /coppice/weights${query} HTTP/1.1\r\n${headers}`);
    socket.write(body);
    await once(socket, 'drain');
    if (framing === chunked) socket.write('\r\n0\r\n\r\n');
    expect(await text(socket)).toMatch(new RegExp(`^HTTP/1.1 ${status} .*"code":"\\w+"}}$`, 's'));
  }
});

test('overload is 503 with Retry-After, while health, metrics and abort answer', async () => {
  const { engine, post, get, send, refusal, url } = await serveHere(undefined, {
    maxQueued: 7,
    maxSequences: 9,
  });
  const body = (...n: number[]) => ({ prompts: n.map(() => PROMPT), n, max_tokens: 1 });
  expect(await refusal('/coppice/generate', body(5, 5))).toContain('--max-sequences');
  expect(await refusal('/coppice/score', { prompt: 'a', completions: Array(10).fill('b') })).toContain(
    '--max-sequences',
  );
  expect(await refusal('/coppice/generate', body(8))).toContain('--max-queued');

  await post('/pause');
  const queued = post('/coppice/generate', body(5));
  await until(() => engine.stats().waitingSequences === 5);
  for (const [path, route] of Object.entries(GENERATORS)) {
    const response = await send(path, route.body({ n: 3 }));
    expect([response.status, response.headers.get('retry-after')]).toEqual([503, '1']);
    expect(await response.text()).toContain('--max-queued');
  }
  await get('/health');
  const metrics = (await (await fetch(`${url}/metrics`)).text()).split('\n');
  expect(metrics).toEqual(
    expect.arrayContaining([
      'coppice_waiting_sequences 5',
      'coppice_paused 1',
      'coppice_request_seconds_count{route="/generate",status="503"} 1',
    ]),
  );
  await post('/abort_request', { abort_all: true });
  expect((await queued).completions[4].finish_reason).toBe('abort');
  await post('/resume');
  await post('/coppice/generate', body(3, 4));
  for (const _ of [1, 2])
    expect(await (await fetch(`${url}/metrics`)).text()).toContain('generated_tokens_total 7\n');
});

test.each([
  ...Object.keys(GENERATORS).map((path) => [path, false] as const),
  ['/v1/completions', true],
  ['/generate', true],
] as const)('%s, streamed %s: a dropped client cancels its generation', async (path, stream) => {
  const { engine, begin } = await serveHere();
  const { prompt: _, ...knobs } = ENDLESS;
  const outgoing = begin(path, { method: 'POST' });
  outgoing.end(JSON.stringify({ ...GENERATORS[path].body(knobs), ...(stream && { stream }) }));
  await until(() => engine.stats().generatedTokens > 0);
  await engine.pause(); // so that it cannot end by itself
  expect(engine.stats().blocks.held).toBeGreaterThan(0);
  outgoing.destroy();
  await until(() => engine.stats().blocks.held === 0 && engine.stats().waitingSequences === 0);
});

test('a prompt that fails cancels the others of its request', async () => {
  const { engine, refusal } = await serveHere();
  await engine.pause();
  expect(await refusal('/coppice/generate', { prompts: [PROMPT, [999]], n: 3 })).toContain('INVALID_PROMPT');
  const sampling_params = [{ n: 3 }, { temperature: -1 }];
  expect(await refusal('/generate', { text: ['a', 'b'], sampling_params })).toContain('temperature');
  await engine.resume();
  await engine.generate({ prompt: PROMPT, maxTokens: 1 });
  await until(() => engine.stats().generatedTokens === 1);
});

test('logits that are not finite are an error, and a later error is the last event of its stream', async () => {
  const folder = copyOf('qwen3');
  editTensors(folder, (tensors) => tensors['model.norm.weight'].data.fill(0xff));
  const { engine, refusal, send } = await serveHere(folder);
  expect(await refusal('/v1/completions', { prompt: PROMPT, stream: true }, 500)).toContain('NON_FINITE');

  vi.spyOn(engine, 'generate').mockImplementation(async ({ onTokens }) => {
    onTokens({
      index: 0,
      tokens: [7],
      logprobs: [0],
      entropy: [0],
      versions: [0],
      finishReason: null,
    } as never);
    throw new CoppiceError('NON_FINITE', 'late');
  });
  const text = await (await send('/v1/completions', { prompt: PROMPT, stream: true })).text();
  expect(text).toMatch(/^data: .*"choices".*\n\ndata: \{"error":\{"message":"late".*\n\n$/);
});

test('of 256 clients a fifth disconnect: the others get exact replies, and no block leaks', async () => {
  const logged = vi.spyOn(console, 'error');
  onTestFinished(() => logged.mockRestore());
  // The cache is too small for all to run at once.
  const { engine, begin, get } = await serveHere(undefined, {}, { cacheBytes: 4e6 });
  const promptOf = (client: number) => [...Array(21).fill(client % 3), client];
  const leaves = (client: number) => client % 5 === 0;

  await misleadForecast(engine);
  const { generatedTokens } = engine.stats();
  await engine.pause();
  const clients = Array.from({ length: 256 }, (_, client) => {
    const knobs = {
      seed: client,
      ignore_eos: true,
      stop: 'never drawn', // Known lengths would be admitted without a preemption.
      max_tokens: leaves(client) ? 480 : 37,
      return_token_ids: true,
    };
    const body = { ...knobs, prompt: promptOf(client), stream: client % 2 === 0 };
    return begin('/v1/completions', { method: 'POST' }).end(JSON.stringify(body));
  });
  await until(() => engine.stats().waitingSequences === 256);
  const finished = clients.map(async (outgoing, client) => {
    if (leaves(client)) {
      // While it waits, after its first token, or once others run.
      if (client % 2 === 0) await once(outgoing, 'response');
      else if (client % 3 > 0) await until(() => engine.stats().generatedTokens > generatedTokens);
      return void outgoing.destroy();
    }
    const { status, text } = await replyTo(outgoing);
    expect(status, text).toBe(200);
    const replies: Json[] = text.match(/\{.*\}/g).map((json) => JSON.parse(json));
    const [{ tokens }] = await engine.generate({
      prompt: promptOf(client),
      seed: client,
      maxTokens: 37,
      ignoreEos: true,
    });
    expect(replies.flatMap(({ choices }) => choices[0].token_ids)).toEqual([...tokens]);
  });
  await engine.resume();
  await Promise.all(finished);

  await until(async () => (await get('/v1/loads')).num_reqs === 0);
  await engine.clearCache();
  await until(() => engine.stats().blocks.free === engine.stats().blocks.total);
  expect(engine.stats()).toMatchObject({ runningSequences: 0, waitingSequences: 0, blocks: { held: 0 } });
  expect(engine.stats().preemptions).toBeGreaterThan(0);
  expect(logged).not.toHaveBeenCalled();
});
