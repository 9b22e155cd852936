// What someone who can only write to Redis may have a worker do.
import { mkdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { mergeOptions, type OwnOptions, openJob } from '../../lib/jobs/worker.js';
import { queueAddress } from '../../lib/queue/options.js';
import { type Announcement, decode, encode } from '../../lib/queue/protocol.js';
import { isSigned, keyPath, readOrMakeKey, sign } from '../../lib/queue/registry.js';
import { scratchFolder } from '../data/scratch.js';

function announcement(flags: object = {}): Announcement {
  return {
    ...{
      version: '0.0.1',
      id: 'id',
      name: 'run',
      job: 'rollout',
      cwd: scratchFolder(),
      startedAt: undefined,
    },
    ...{ instructionSet: 'any', timeoutMs: 1000 },
    options: {
      model: 'owner/name',
      strategy: 'group',
      endpoint: [],
      reward: [],
      rewardOptions: {},
      ...flags,
    },
    sources: { model: { name: 'owner/name', fingerprint: 'f', revision: 'commit' } },
  };
}

const reward = (env: string) => [{ env, weight: 1 }];

test.each<[string, object, OwnOptions]>([
  ['env', { env: 'reward.mjs' }, {}],
  ['env', { env: 'reward.py' }, {}],
  ['env', { env: 'Code' }, {}],
  ['envOptions', { env: 'reward.py', envOptions: { python: 'other' } }, { env: 'mine.py' }],
  ['reward', { env: 'math', reward: reward('judge') }, {}],
  ['rewardOptions', { reward: reward('a.py'), rewardOptions: { 'a.py': {} } }, { reward: reward('b.py') }],
  ['strategy', { strategy: 'strategy.ts' }, {}],
  ['endpoint', { endpoint: ['a server'] }, {}],
  ['apiKeyEnv', { apiKeyEnv: 'OTHER' }, { endpoint: ['my server'] }],
])('%s needs a signature: %j', (flag, flags, own) => {
  expect(() => mergeOptions(announcement(flags), own, false)).toThrow(`the job asks for \`${flag}\` `);
  expect(() => mergeOptions(announcement(flags), own, true)).not.toThrow();
});

test("harmless built-ins need none, and a hub model is pinned to the job's commit", () => {
  const job = announcement({ env: 'tokenF1', envOptions: { answerTag: 'a' }, reward: reward('format') });
  expect(mergeOptions(job, {}, false)).toMatchObject({ ...job.options, revision: 'commit' });
  expect(mergeOptions(job, { model: 'folder' }, false)).toMatchObject({
    model: 'folder',
    revision: undefined,
  });
});

test("a tokenizer and a reward model are found from the job's folder", () => {
  const naming = (model: string) => ({
    ...{ tokenizer: model, env: 'reward-model', envOptions: { model } },
    ...{ reward: reward('reward-model'), rewardOptions: { 'reward-model': { model, label: 0 } } },
  });
  const job = announcement(naming('here'));
  expect(mergeOptions(job, {}, true)).toMatchObject(naming('here'));
  mkdirSync(join(job.cwd, 'here'));
  expect(mergeOptions(job, {}, true)).toMatchObject(naming(join(job.cwd, 'here')));
});

test('jobs that start at once make one private key, and a signature covers the whole announcement', async () => {
  vi.stubEnv('XDG_CONFIG_HOME', scratchFolder()).stubEnv('COPPICE_QUEUE_KEY', '');
  onTestFinished(() => void vi.unstubAllEnvs());
  const [key, ...others] = await Promise.all([1, 2, 3].map(readOrMakeKey));
  expect(others).toEqual([key, key]);
  expect(statSync(keyPath()).mode & 0o777).toBe(0o600);

  const signed = sign(announcement({ env: 'a.mjs' }), key);
  expect(isSigned(signed, key)).toBe(true);
  expect(isSigned({ ...signed, text: signed.text.replace('a.mjs', 'b.mjs') }, key)).toBe(false);
  expect(isSigned(sign(announcement(), undefined), key)).toBe(false);
  expect(isSigned(sign(announcement(), undefined), undefined)).toBe(false);
});

test('another release is refused by its number', async () => {
  const opening = openJob(sign(announcement(), undefined), {}, { onWarning() {}, onDownload() {} });
  await expect(opening).rejects.toThrow(/the job runs coppice 0\.0\.1 and this worker \d/);
});

test('a URL is never quoted with its password', () => {
  expect(queueAddress('rediss://me:se%2Fcret@[::1]:7/2')).toEqual({
    name: 'rediss://[::1]:7/2',
    options: { host: '::1', port: 7, db: 2, username: 'me', password: 'se/cret', tls: {} },
  });
  const bad = [
    'http://:secret@h',
    'redis://:secret/x@h',
    'redis://:secret%@h',
    'redis://h?password=secret',
    'secret',
  ];
  for (const url of bad) expect(() => queueAddress(url)).toThrow(/^`queue`: expected redis:(?!.*secret)/);
});

test('values cross with every bit', () => {
  const floats = new Float32Array([7, -0, Number.NaN, -Infinity, 1e-45, 0.1]).subarray(1);
  const value = { odd: 'x', floats, mask: new Uint8Array(3), id: 2n ** 63n + 1n, text: '\ud800', zero: -0 };
  expect(decode(encode(value))).toStrictEqual(value);
});
