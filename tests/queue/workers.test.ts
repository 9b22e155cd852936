// Which workers serve which jobs, and how both reach Redis.
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { givenOptions } from '../../lib/cli/flags.js';
import { addScoreCommand } from '../../lib/cli/score.js';
import { runScore } from '../../lib/jobs/score/score.js';
import { cpuInfo } from '../../lib/kernels/device.js';
import { job, manifestOf, model, newFolder, parseFlags, rollout, rowsOf, taskFile } from '../cli/coppice.js';
import { jsonl, scratchFile, scratchFolder } from '../data/scratch.js';
import { expectRefusal } from '../score/support.js';
import { cluster, holdableJob, localRows, stop, summaryOf } from './cluster.js';

test('workers with no flags serve jobs in turn, whoever comes first, to the bit', async (context) => {
  const { submit, worker, ask } = await cluster(context);
  // A strategy that takes several tasks at once, and a seed that only the manifest knows.
  const first = job({
    env: 'math',
    strategy: 'xrpo',
    n: 6,
    'strategy-options': '{"batchSize":4}',
    seed: undefined,
  });
  const run = submit(first);
  await run.says('waiting for workers');
  const workers = [worker(), worker()];
  const { seed, tokensPerSecond } = await run.result;
  expect(tokensPerSecond).toBeGreaterThan(0);
  expect(manifestOf(first.out).createdWith.instructionSet).toBe(cpuInfo().baseSet);
  expect(await rowsOf(first.out)).toEqual(await localRows({ ...first, seed }));

  // Begun on one machine.
  const second = job({ model: model('qwen3'), temperature: 0.7, 'top-p': 0.9, format: 'jsonl' });
  await rollout({ ...second, limit: 2 });
  expect(await submit(second).result).toMatchObject({ storedTasks: 2, tasks: 6 });
  expect(await rowsOf(second.out)).toEqual(await localRows(second));
  await Promise.all(workers.map(stop));
  expect(await ask((redis) => redis.keys('*'))).toEqual([]);
});

test("a worker's prompts have the row's tools and options, as a local job's do", async (context) => {
  const { submit, worker } = await cluster(context);
  const tools = [{ type: 'function', function: { name: 'weather', parameters: { type: 'object' } } }];
  const rows = [
    { prompt: [{ role: 'user', content: [{ type: 'text', text: 'go' }] }], tools },
    { question: 'q', choices: ['oak', 'elm'] },
  ];
  const flags = job({ data: scratchFile('tasks.jsonl', jsonl(rows)), n: 1 });
  const only = worker();
  await submit(flags).result;
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
  await stop(only);
});

test('score gives the rows of a local job, with models and without', async (context) => {
  const { launch, worker } = await cluster(context);
  const logged = Array.from({ length: 21 }, (_, i) => {
    return {
      question: `What is ${i % 7} + 1?`,
      answer: (i % 7) + 1,
      completion: `#### ${i % 4}`,
      tags: [i, 'é'],
    };
  });
  const data = scratchFile('log.jsonl', jsonl(logged));
  const only = worker({ model: model('llama'), threads: 1 });
  // A worker must learn from the job that this run has a temperature of its own, and no rewards.
  const { out: run } = await rollout(job({ data: taskFile(7), temperature: 0.7 }));
  for (const flags of [
    { data, env: 'math' },
    { data, env: 'math', model: model('llama'), 'ref-model': model('llama') },
    { data: run, model: model('llama') },
  ]) {
    const [queued, local] = [newFolder(), newFolder()];
    const runs = [
      summaryOf(launch('score', { ...flags, out: queued })),
      runScore(givenOptions(parseFlags(addScoreCommand, { ...flags, out: local }))),
    ];
    expect(await Promise.all(runs)).toMatchObject([{ tasks: 7 }, { samples: 21 }]);
    expect(await rowsOf(queued)).toEqual(await rowsOf(local));
    const { sources, createdWith } = manifestOf(local);
    expect(manifestOf(queued)).toMatchObject({ sources, createdWith });
  }
  expect(await stop(only)).toMatchObject({ jobs: 3, units: 21 });
});

test('a worker that differs or cannot trust the job refuses it, and others serve it', async (context) => {
  const { submit, worker } = await cluster(context);
  const { flags } = holdableJob(6, 0);
  const run = submit(flags);
  await run.says('waiting for workers');

  const env = scratchFile('reward.mjs', 'export default { mainThread: true, reward: () => 1 };');
  const other = worker({ model: model('qwen2'), env, 'exit-when-idle': 1 });
  const stranger = worker({}, { COPPICE_QUEUE_KEY: 'another' });
  await run.says(
    /refuses the job: the model \(--model\) differs: .*llama.*qwen2.*; the reward \(--env\) differs/,
  );
  await run.says(/refuses the job: the job asks for --env .* is not signed with this worker's key/);
  expect(await other.exit).toMatchObject({ code: 2, stderr: expect.stringContaining('(--model) differs') });

  // Copies elsewhere are the same model and reward, and naming the reward takes the place of the key.
  const copy = scratchFolder();
  cpSync(model('llama'), copy, { recursive: true });
  writeFileSync(env, readFileSync(String(flags.env)));
  worker({ model: copy, env, threads: 2, concurrency: 50 }, { COPPICE_QUEUE_KEY: 'another' });
  await run.result;
  expect(await stop(stranger)).toMatchObject({ units: 0, refusals: [{ job: flags.out }] });
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
});

test("a worker takes the job's precision and KV type, or refuses those that it was not told", async (context) => {
  const { submit, worker } = await cluster(context);
  const flags = job({ precision: 'int8' });
  const run = submit(flags);
  const strict = worker({ 'kv-dtype': 'f32' });
  await run.says('--kv-dtype of the model (--model) differs: the job has f16, this worker f32');
  const plain = worker();
  await run.result;
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
  expect(await Promise.all([strict, plain].map(stop))).toMatchObject([{ units: 0 }, { units: 6 }]);
});

test('a run keeps to one instruction set, unless told otherwise', async (context) => {
  const { submit, worker } = await cluster(context);
  const flags = job();
  await rollout({ ...flags, limit: 1 });
  const manifest = manifestOf(flags.out);
  manifest.createdWith.instructionSet = 'abacus';
  writeFileSync(join(flags.out, '_manifest.json'), JSON.stringify(manifest));

  const [strict] = [submit(flags), worker()];
  await strict.says(`refuses the job: the run is computed on abacus and this worker on ${cpuInfo().baseSet}`);
  await strict.interrupt();
  expect(await submit({ ...flags, 'mix-instruction-sets': true }).result).toMatchObject({
    tasks: 6,
  });
});

test('TLS and a password from the environment, which is never shown', async (context) => {
  if (!process.env.CI && spawnSync('openssl', ['version']).error) context.skip('openssl is not installed');
  const [key, certificate] = ['key.pem', 'certificate.pem'].map((name) => join(scratchFolder(), name));
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test';
  const names = ['-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', certificate];
  execFileSync('openssl', [...request.split(' '), ...names], { stdio: 'pipe' });
  const { launch, worker, port } = await cluster(context, (port) => [
    ...['--port', '0', '--tls-port', String(port), '--tls-auth-clients', 'no', '--requirepass', 'hunter/2'],
    ...['--tls-key-file', key, '--tls-cert-file', certificate],
  ]);
  const url = (password: string) => `rediss://:${password}@127.0.0.1:${port}/3`;
  const env = { COPPICE_QUEUE: url('hunter%2F2'), NODE_EXTRA_CA_CERTS: certificate };

  const flags = job();
  const only = worker({ queue: undefined }, env);
  const results = [await summaryOf(launch('rollout', { ...flags, queue: true }, env)), await stop(only)];
  expect(results).toMatchObject([{ tasks: 6 }, { units: 6 }]);
  const refusals = await Promise.all([
    launch('rollout', job({ queue: url('hunter3') }), env).exit,
    worker({ queue: env.COPPICE_QUEUE }).exit,
  ]);
  expect(refusals).toMatchObject([
    { code: 2, stderr: expect.stringContaining(`cannot use rediss://127.0.0.1:${port}/3: WRONGPASS`) },
    { code: 2, stderr: expect.stringContaining('self-signed certificate') },
  ]);
  expect(JSON.stringify([results, refusals, manifestOf(flags.out)])).not.toContain('hunter');
});

test('--queue-timeout ends the wait for workers, and for Redis', async (context) => {
  const { submit, worker, killRedis } = await cluster(context);
  const flags = job({ 'queue-timeout': 0.1 });
  const expectFailure = (text: string) =>
    expectRefusal(submit(flags).result, 'UNAVAILABLE', `waited 0.1 s for ${text}`);
  await expectFailure('workers');
  await killRedis();
  const idle = worker({ 'exit-when-idle': 0.1 });
  await expectFailure('Redis');
  expect(await summaryOf(idle)).toMatchObject({ jobs: 0 });
});

test('without --queue, no Redis code is loaded', async () => {
  const probe = `
    import { createRequire } from 'node:module';
    process.on('exit', () => console.error(Object.keys(createRequire(import.meta.url).cache).join('\\n')));`;
  const env = { NODE_OPTIONS: `--import ${scratchFile('probe.mjs', probe)}`, COPPICE_QUEUE: 'not read' };
  const { stderr } = await rollout(job(), { env });
  expect(stderr).toContain('node_modules/commander');
  expect(stderr).not.toMatch(/ioredis|bullmq/);
});
