// `coppice rollout --endpoint`, against mocks of vLLM and SGLang.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkModelOptions } from '../../lib/jobs/models.js';
import { type Flags, job, manifestOf, model, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { jsonl, scratchFile } from '../data/scratch.js';
import { expectError } from '../expect.js';
import { MockSglang } from '../remote/mock-sglang.js';
import { MockVllm } from '../remote/mock-vllm.js';

const remoteJob = (flags: Flags) => job({ model: undefined, threads: undefined, ...flags });

test('a job where only vLLM can tokenize: error rows, one warning, no key, and a resume elsewhere', async () => {
  const apiKey = 'made-up-secret';
  const start = (root = '/on/the/server') => new MockVllm({ root, apiKey }).start();
  const mock = await start();
  const prompts = ['a', Array(513).fill(5), [1, 9999], 'b', 'c'];
  const data = scratchFile('tasks.jsonl', jsonl(prompts.map((prompt) => ({ prompt }))));
  const flags = remoteJob({ data, endpoint: mock.url, 'api-key-env': 'KEY', n: 2, temperature: 0.7 });
  const options = { env: { KEY: apiKey } };

  const first = await rollout({ ...flags, limit: 4 }, options);
  expect(first).toMatchObject({ status: 'finished', samples: 8, errors: 4 });
  expect(first.stderr.match(/warning: no logprobs and no samplingLogprobs/g)).toHaveLength(1);
  expect((await rowsOf(flags.out)).filter(({ sample }) => sample === 0)).toMatchObject([
    {
      prompt_ids: await mock.engine.tokenizer.chat([{ role: 'user', content: 'a' }]),
      logprobs: null,
      entropy: null,
    },
    { error: expect.stringMatching(/^CONTEXT_LENGTH/) },
    { error: expect.stringMatching(/^INVALID_PROMPT/) },
    { error: null },
  ]);
  expect(JSON.stringify(first) + readFileSync(join(flags.out, '_manifest.json'))).not.toContain(apiKey);

  expect(await tryRollout({ ...flags, endpoint: (await start('/another')).url }, options)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('the model (--model) was /on/the/server, now /another'),
  });
  const moved = { ...flags, [`endpoint=${(await start()).url}`]: true as const };
  mock.stop();
  expect(await rollout(moved, options)).toMatchObject({
    storedTasks: 4,
    tasks: 5,
    stderr: expect.stringContaining(`starting without ${mock.url}`),
  });
});

test('SGLang renders no chat, so the job asks for a tokenizer; a refused setting leaves no run', async () => {
  const flags = remoteJob({
    endpoint: (await new MockSglang({ root: '/on/the/server' }).start()).url,
    limit: 1,
  });
  expect(await tryRollout(flags)).toMatchObject({ code: 2, stderr: expect.stringContaining('or --no-chat') });
  const refused = await tryRollout({ ...flags, 'no-chat': true, 'repetition-penalty': 1.1 });
  expect([refused.code, existsSync(flags.out)]).toEqual([2, false]);
  const { stderr } = await rollout({ ...flags, tokenizer: model('llama'), temperature: 0.7 });
  expect(stderr).not.toContain('warning');
  expect(manifestOf(flags.out).sources.tokenizer).toMatchObject({ name: model('llama') });
  for (const row of await rowsOf(flags.out)) expect(row.logprobs).toHaveLength(row.completion_ids.length);
});

test.each([MockSglang, MockVllm])(
  'a resume refuses other weights under the served name: %#',
  async (Mock) => {
    const mock = await new Mock().start();
    const flags = remoteJob({ endpoint: mock.url, tokenizer: mock.root, limit: 1 });
    await rollout(flags);
    const refused = { code: 2, stderr: expect.stringContaining('the model (--model)') };
    mock.label = 'step-5';
    expect(await tryRollout({ ...flags, limit: 2 })).toMatchObject(refused);
    Object.assign(mock, { label: 'default', root: '/another' });
    expect(await tryRollout({ ...flags, limit: 2 })).toMatchObject(refused);
  },
);

test.each([
  [{ endpoint: [] }, '`model` is required'],
  [{ endpoint: [], model: 'm', tokenizer: 't' }, '`tokenizer` needs an `endpoint`'],
  [{ endpoint: ['u'], adapter: 'a' }, '`adapter` does not go with `endpoint`'],
])('%j is refused', (flags, message) => {
  expectError(() => checkModelOptions({ concurrency: 1, ...flags }), message);
});
