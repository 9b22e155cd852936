import {
  appendFileSync,
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import type { ServerResponse } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { afterEach, beforeEach, describe, expect, type MockInstance, test, vi } from 'vitest';
import { type DownloadProgress, openCheckpoint } from '../../lib/model/checkpoint.js';
import { listen, MockHub, REPO } from './mock-hub.js';
import { copyOf, expectRefusal, fixture, temporaryFolder } from './support.js';

vi.mock('node:timers/promises', () => ({ setTimeout: vi.fn(async () => {}) }));

const TOKEN = 'hf_made_up_for_this_test';

let hub: MockHub;
let commit: string;
let home: string;

const cached = (...path: string[]) => join(home, 'hub', 'models--tiny--model', ...path);
const fingerprintOf = async (model: string) => (await openCheckpoint(model)).fingerprint();
const storageRequests = () => hub.requests.filter(({ origin }) => origin === 'storage');
const answerWith = (status: number) => (_: unknown, response: ServerResponse) =>
  !!response.writeHead(status).end();

beforeEach(async () => {
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_|TRANSFORMERS_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  hub = await MockHub.start();
  commit = hub.publish(fixture('qwen3'));
  home = temporaryFolder();
  vi.stubEnv('HF_HOME', home);
  vi.stubEnv('HF_ENDPOINT', hub.url);
});

afterEach(() => vi.unstubAllEnvs());

describe('a download', () => {
  test("fills huggingface_hub's layout with the needed files only", async () => {
    const { folder, revision } = await openCheckpoint(REPO);
    expect([folder, revision]).toEqual([cached('snapshots', commit), commit]);
    expect(readFileSync(cached('refs', 'main'), 'utf8')).toBe(commit);

    const files = readdirSync(fixture('qwen3')).filter((file) => file !== 'expected.json');
    expect(readdirSync(folder)).toEqual(files);
    expect(readdirSync(cached('blobs'))).toHaveLength(files.length);
    for (const file of files) {
      expect(readlinkSync(join(folder, file))).toMatch(/^\.\.\/\.\.\/blobs\/[0-9a-f]+$/);
      expect(readFileSync(join(folder, file)).equals(readFileSync(join(fixture('qwen3'), file)))).toBe(true);
    }
  });

  test('of shards has the fingerprint of the same files in a folder', async () => {
    hub.publish(fixture('llama'));
    expect(await fingerprintOf(REPO)).toBe(await fingerprintOf(fixture('llama')));
  });

  test('is fingerprinted without reading the weights', async () => {
    const checkpoint = await openCheckpoint(REPO);
    rmSync(join(checkpoint.folder, readlinkSync(join(checkpoint.folder, 'model.safetensors'))));
    expect(await checkpoint.fingerprint()).toBe(await fingerprintOf(fixture('qwen3')));
  });

  test('reports progress from nothing to the whole file', async () => {
    const events: DownloadProgress[] = [];
    await openCheckpoint(REPO, { onProgress: (event) => events.push(event) });
    const file = 'model.safetensors';
    const totalBytes = readFileSync(join(fixture('qwen3'), file)).length;
    expect(events.find((event) => event.file === file)).toEqual({ file, receivedBytes: 0, totalBytes });
    expect(events.at(-1)).toEqual({ file, receivedBytes: totalBytes, totalBytes });
  });

  test('stays on one commit when the branch moves', async () => {
    const checkpoint = await openCheckpoint(REPO, { onProgress: () => hub.publish(fixture('gpt2')) });
    expect(await checkpoint.fingerprint()).toBe(await fingerprintOf(fixture('qwen3')));
  });

  test('takes a revision, and HF_HUB_CACHE over HF_HOME', async () => {
    const other = hub.publish(fixture('gpt2'), 'refs/pr/1');
    const cache = temporaryFolder();
    vi.stubEnv('HF_HUB_CACHE', cache);
    expect(await openCheckpoint(REPO, { revision: 'refs/pr/1' })).toMatchObject({
      family: 'gpt2',
      folder: join(cache, 'models--tiny--model', 'snapshots', other),
    });
  });

  test('takes timeouts that are too long for a timer', async () => {
    for (const name of ['HF_HUB_ETAG_TIMEOUT', 'HF_HUB_DOWNLOAD_TIMEOUT']) vi.stubEnv(name, '1500000000');
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
  });

  test('may run twice at once', async () => {
    const expected = await fingerprintOf(fixture('qwen3'));
    expect(await Promise.all([fingerprintOf(REPO), fingerprintOf(REPO)])).toEqual([expected, expected]);
  });

  test('of an unsupported model stops before the weights', async () => {
    hub.publish(copyOf('qwen3', { model_type: 'mamba' }));
    await expectRefusal(openCheckpoint(REPO), 'INVALID_MODEL', 'model_type');
    expect(storageRequests()).toEqual([]);
  });

  test('goes through a proxy', async () => {
    const tunnels = new Set<string>();
    const proxy = await listen();
    proxy.server.on('connect', ({ url = '' }, client) => {
      tunnels.add(url);
      const target = connect(Number(url.split(':')[1]), '127.0.0.1');
      for (const socket of [client, target]) socket.on('error', () => {});
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      client.pipe(target).pipe(client);
    });
    vi.stubEnv('HTTP_PROXY', proxy.url);
    await openCheckpoint(REPO);
    expect(tunnels).toContain(new URL(hub.url).host);
  });
});

describe('a faulty transfer', () => {
  test.each([true, false])(
    'goes on after a dropped connection (ranges honoured: %s)',
    async (honoursRanges) => {
      hub.honoursRanges = honoursRanges;
      let first: ServerResponse | undefined;
      hub.sendWeights = (bytes, response) => {
        first ??= response;
        return response === first ? response.write(bytes.subarray(0, 1000)) : response.end(bytes);
      };
      const onProgress = ({ receivedBytes }: DownloadProgress) => receivedBytes === 1000 && first?.destroy();
      const { folder } = await openCheckpoint(REPO, { onProgress });
      const [actual, expected] = [folder, fixture('qwen3')].map((each) =>
        readFileSync(join(each, 'model.safetensors')),
      );
      expect(actual.equals(expected)).toBe(true);
      expect(storageRequests().map(({ range }) => range)).toEqual([undefined, 'bytes=1000-']);
    },
  );

  test.each<[string, string, MockHub['sendWeights']]>([
    ['short', 'bytes, got 1000', (bytes, response) => response.end(bytes.subarray(0, 1000))],
    ['long', 'bytes, got', (bytes, response) => response.end(Buffer.concat([bytes, bytes]))],
    ['altered', 'SHA-256', (bytes, response) => response.end(bytes.fill(0, 5000, 5004))],
    ['failing', 'HTTP 503', (_, response) => response.writeHead(503).end()],
  ])('leaves nothing of a %s file, and can be repeated', async (_, message, sendWeights) => {
    const healthy = hub.sendWeights;
    hub.sendWeights = sendWeights;
    await expectRefusal(openCheckpoint(REPO), 'DOWNLOAD_FAILED', message);
    expect(readdirSync(cached('blobs')).filter((blob) => blob.length !== 40)).toEqual([]);
    expect(existsSync(cached('refs', 'main'))).toBe(false);

    hub.sendWeights = healthy;
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
  });

  test('an etag that is no file name is refused', async () => {
    const headers = { 'x-repo-commit': commit, etag: '"../config"', 'content-length': 1 };
    hub.intercept = (_, response) => !!response.writeHead(200, headers).end('x');
    await expectRefusal(openCheckpoint(REPO), 'DOWNLOAD_FAILED', 'etag');
  });

  test('a cache that cannot be written names the path', async () => {
    writeFileSync(join(home, 'hub'), '');
    await expectRefusal(openCheckpoint(REPO), 'IO_ERROR', cached('blobs'));
  });
});

describe('a busy hub', () => {
  const waits = () => vi.mocked(sleep).mock.calls.map(([ms]) => Number(ms) / 1000);
  let warn: MockInstance;
  beforeEach(() => {
    vi.clearAllMocks();
    warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  });

  test.each<[number, Record<string, string>, number[]]>([
    [429, {}, [1, 2]],
    [502, {}, [1, 2]],
    [429, { 'retry-after': '30' }, [30, 30]],
    [503, { 'retry-after': 'soon' }, [1, 2]],
    [429, { ratelimit: '"resolvers";r=0;t=55', 'retry-after': '3' }, [56, 56]],
    [429, { ratelimit: '"resolvers";r=10;t=55' }, [1, 2]],
  ])('that answers %i with %j is asked again after %j s', async (status, headers, expected) => {
    hub.intercept = (_, response) => hub.requests.length <= 2 && !!response.writeHead(status, headers).end();
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
    expect(waits()).toEqual(expected);
    expect(warn).toHaveBeenCalledTimes(expected[0] > 4 ? 2 : 0);
  });

  test('may name a date, and may be the storage', async () => {
    const healthy = hub.sendWeights;
    hub.sendWeights = (_, response) => {
      hub.sendWeights = healthy;
      response.writeHead(429, { 'retry-after': new Date(Date.now() + 500_000).toUTCString() }).end('later');
    };
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
    expect(waits().map((seconds) => Math.round(seconds / 100))).toEqual([5]);
  });

  test('is given up after five retries, or at once if it asks for hours', async () => {
    hub.intercept = answerWith(429);
    await expectRefusal(openCheckpoint(REPO), 'DOWNLOAD_FAILED', 'HTTP 429');
    hub.intercept = (_, response) => !!response.writeHead(429, { 'retry-after': 7200 }).end();
    await expectRefusal(openCheckpoint(REPO), 'DOWNLOAD_FAILED', 'HTTP 429');
    expect(waits()).toEqual([1, 2, 4, 8, 8]);
  });

  test('is not waited for if the model is cached', async () => {
    await openCheckpoint(REPO);
    hub.intercept = answerWith(429);
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
    expect(waits()).toEqual([]);
  });
});

describe('a cached model', () => {
  beforeEach(async () => {
    await openCheckpoint(REPO);
    hub.requests.length = 0;
  });

  test('costs one lookup of the branch, and none for a commit', async () => {
    await openCheckpoint(REPO, { revision: commit });
    expect(hub.requests).toEqual([]);
    await openCheckpoint(REPO);
    expect(hub.requests.filter(({ path }) => path?.includes('/resolve/'))).toMatchObject([
      { method: 'HEAD' },
    ]);
  });

  test('follows the branch, keeping the blobs that did not change', async () => {
    const folder = copyOf('qwen3');
    appendFileSync(join(folder, 'chat_template.jinja'), '!');
    const next = hub.publish(folder);
    expect((await openCheckpoint(REPO)).revision).toBe(next);
    expect(readFileSync(cached('refs', 'main'), 'utf8')).toBe(next);
    expect(storageRequests()).toEqual([]);
  });

  test('loads without a request under HF_HUB_OFFLINE, unless it is incomplete', async () => {
    vi.stubEnv('HF_HUB_OFFLINE', '1');
    rmSync(cached('.no_exist'), { recursive: true }); // snapshot_download writes none
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
    rmSync(cached('snapshots', commit, 'model.safetensors'));
    await expectRefusal(openCheckpoint(REPO), 'MODEL_NOT_FOUND', 'HF_HUB_OFFLINE');
    expect(hub.requests).toEqual([]);
  });

  test.each<[string, MockHub['intercept']]>([
    ['fails', answerWith(503)],
    ['is silent', () => true],
    ['hangs up', (_, response) => !!response.destroy()],
  ])('loads when the hub %s', async (_, intercept) => {
    vi.stubEnv('HF_HUB_ETAG_TIMEOUT', '0.2');
    hub.intercept = intercept;
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
    await expectRefusal(openCheckpoint(REPO, { revision: 'uncached' }), 'DOWNLOAD_FAILED', REPO);
  });

  test('loads when nothing listens', async () => {
    hub.stop();
    expect((await openCheckpoint(REPO)).revision).toBe(commit);
  });
});

describe('the token', () => {
  test.each([
    ['HF_TOKEN', () => vi.stubEnv('HF_TOKEN', TOKEN)],
    ['the token file', () => writeFileSync(join(home, 'token'), `${TOKEN}\n`)],
  ])('from %s goes to the hub and not to storage', async (_, logIn) => {
    logIn();
    await openCheckpoint(REPO);
    expect(new Set(hub.requests.map(({ origin, token }) => `${origin}: ${token}`))).toEqual(
      new Set([`hub: Bearer ${TOKEN}`, 'storage: undefined']),
    );
  });

  test.each([TOKEN, `${TOKEN}\nnot a header`])('is not in errors: %j', async (token) => {
    vi.stubEnv('HF_TOKEN', token);
    hub.intercept = answerWith(403);
    const error = await openCheckpoint(REPO).catch((error) => error);
    expect(error).toBeInstanceOf(Error);
    expect(inspect(error, { depth: null })).not.toContain(TOKEN);
  });
});

test('an unknown model or revision is named', async () => {
  await expectRefusal(openCheckpoint('tiny/other'), 'MODEL_NOT_FOUND', 'set HF_TOKEN');
  await expectRefusal(openCheckpoint(REPO, { revision: 'v9' }), 'MODEL_NOT_FOUND', "'v9'");
  await expectRefusal(openCheckpoint(REPO, { revision: '../main' }), 'INVALID_ARGUMENT', 'revision');
});
