import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { MockHub, REPO } from '../model/mock-hub.js';
import { copyOf, expectRefusal, fixture, temporaryFolder } from '../model/support.js';
import { connect } from './mock-server.js';
import { MockVllm } from './mock-vllm.js';

afterEach(() => vi.unstubAllEnvs());

async function setUp() {
  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGINGFACE_|TRANSFORMERS_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  }
  const [hub, home] = [await MockHub.start(), temporaryFolder()];
  vi.stubEnv('HF_HOME', home);
  vi.stubEnv('HF_ENDPOINT', hub.url);
  const mock = await new MockVllm({ family: 'qwen3', root: REPO }).start();
  const hasTokenizer = async () => (await (await connect(mock)).policy.loadTokenizer())?.hasChatTemplate;
  return { hub, home, hasTokenizer };
}

test('the tokenizer of any architecture is fetched without the weights, and then loads offline', async () => {
  const { hub, home, hasTokenizer } = await setUp();
  const commit = hub.publish(copyOf('qwen3', { model_type: 'mixtral' }));
  expect(await hasTokenizer()).toBe(true);
  const files = readdirSync(join(home, 'hub/models--tiny--model/snapshots', commit));
  expect(files.filter((name) => name.includes('safetensors'))).toEqual([]);
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  expect(await hasTokenizer()).toBe(true);
  await expectRefusal(openCheckpoint(REPO), 'MODEL_NOT_FOUND', 'no whole copy');
});

test("a newer commit's tokenizer leaves the cached model loadable offline", async () => {
  const { hub, hasTokenizer } = await setUp();
  const commit = hub.publish(fixture('qwen3'));
  await openCheckpoint(REPO);
  hub.publish(copyOf('qwen3', { note: 'newer' }));
  expect(await hasTokenizer()).toBe(true);
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  expect((await openCheckpoint(REPO)).revision).toBe(commit);
});
