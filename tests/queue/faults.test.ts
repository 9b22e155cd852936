// Whatever happens to workers, Redis or the job's process, the run ends as an unbroken local one does.
import { Queue } from 'bullmq';
import { expect, test } from 'vitest';
import { job, partsOf, rowsOf, taskFile } from '../cli/coppice.js';
import { scratchFile } from '../data/scratch.js';
import { expectRefusal } from '../score/support.js';
import { cluster, holdableJob, localRows, stop, summaryOf, until } from './cluster.js';

test('a killed worker costs only the work in its hands', async (context) => {
  const { submit, worker, ask } = await cluster(context);
  const { flags, holding, held } = holdableJob(12, 4, { 'worker-timeout': 1 });
  const [run, doomed] = [submit(flags), worker({}, holding)];
  await held();
  doomed.child.kill('SIGKILL');
  await run.says(/worker \S+ is lost[\s\S]*waiting for workers/);

  const heir = worker();
  expect(await run.result).toMatchObject({ status: 'finished', tasks: 12 });
  expect(await stop(heir)).toMatchObject({ units: 8 });
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
  expect(await ask((redis) => redis.keys('*'))).toEqual([]);
});

test('a unit that is delivered twice is stored once', async (context) => {
  const { submit, worker, ask } = await cluster(context);
  const { flags, holding, held, release } = holdableJob(9, 4);
  const [run, only] = [submit(flags), worker({}, holding)];
  await held();
  // Task 6 waits. It goes in again ahead of itself, once under its own name, and once as task 0, which is done.
  await ask(async (redis) => {
    const [id] = await redis.zrange('coppice:jobs', 0, -1);
    const queue = new Queue(id, { connection: redis, prefix: 'coppice' });
    const data = (await queue.getJob('unit-6'))?.data;
    await queue.add('unit', data, { jobId: 'unit-0', lifo: true });
    await redis.rpush(`coppice:${id}:wait`, 'unit-6');
  });
  release();

  expect(await run.result).toMatchObject({ tasks: 9, samples: 27 });
  expect((await stop(only)).units).toBeGreaterThan(9);
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
});

test('a Redis that restarts empty is filled again, with a bounded window', async (context) => {
  const { submit, worker, ask, killRedis, startRedis } = await cluster(context);
  const { flags, holding, held, release } = holdableJob(300, 4, { 'max-tokens': 1 });
  const [run, only] = [submit(flags), worker({}, holding)];
  await held();
  const units = (await ask((redis) => redis.keys('*:unit-*[0-9]'))).length;
  expect(units).toBeGreaterThan(200);
  expect(units).toBeLessThan(280);

  await killRedis();
  await Promise.all([run.says('waiting for Redis at'), only.says('waiting for Redis at')]);
  release();
  await startRedis();
  expect(await run.result).toMatchObject({ tasks: 300 });
  expect(await stop(only)).toMatchObject({ jobs: 1 });
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
  expect(await ask((redis) => redis.keys('*'))).toEqual([]);
});

test('a Redis that is full is waited for', async (context) => {
  const { submit, worker, ask } = await cluster(context, () => ['--maxmemory', '1']);
  const flags = job();
  const [run] = [submit(flags), worker()];
  await run.says(/waiting for Redis at \S+ .*OOM/);
  await ask((redis) => redis.config('SET', 'maxmemory', '0'));
  expect(await run.result).toMatchObject({ tasks: 6, samples: 18 });
});

test('a job that is killed, and then interrupted, resumes with the same worker', async (context) => {
  const { launch, worker, ask } = await cluster(context);
  // The first announcement outlives the test, unless the next invocation withdraws it.
  const hurried = { 'commit-interval': 0.001, 'worker-timeout': 600 };
  const { flags, holding, held, release } = holdableJob(10, 4, hurried);
  const [killed, only] = [launch('rollout', flags), worker({}, holding)];
  await held();
  await until(async () => partsOf(flags.out).length > 0 && (await rowsOf(flags.out)).length === 12);
  killed.child.kill('SIGKILL');
  await killed.exit;

  const interrupted = launch('rollout', flags);
  await only.says(/left .*\nserving/);
  interrupted.child.kill('SIGINT');
  expect(await interrupted.exit).toMatchObject({
    code: 130,
    stdout: expect.stringContaining('"interrupted"'),
  });

  release();
  expect(await summaryOf(launch('rollout', flags))).toMatchObject({ storedTasks: 4, tasks: 10 });
  expect(await stop(only)).toMatchObject({ jobs: 3 });
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
  expect(await ask((redis) => redis.keys('*'))).toEqual([]);
});

test('on SIGTERM a worker finishes what it holds, or hands it back', async (context) => {
  const { submit, worker } = await cluster(context);
  // No lock lapses within the test.
  const { flags, holding, held, release } = holdableJob(8, 0, { 'worker-timeout': 600 });
  const [run, hasty] = [submit(flags), worker({ 'drain-timeout': 0.05 }, holding)];
  await held(2);
  const patient = worker({}, holding);
  await held(4);
  expect(await stop(hasty)).toMatchObject({ units: 0 });

  const stopped = stop(patient);
  await patient.says('finishing the work in hand');
  release();
  expect(await stopped).toMatchObject({ units: 2 });
  expect(await summaryOf(worker({ 'exit-when-idle': 1 }))).toMatchObject({ units: 6 });
  await run.result;
  expect(await rowsOf(flags.out)).toEqual(await localRows(flags));
});

test('a task that kills every worker is given up, and none of its neighbours', async (context) => {
  const { submit, worker } = await cluster(context);
  const { flags } = holdableJob(5, 0, { 'worker-timeout': 0.5, concurrency: 15 });
  const run = submit(flags);
  const ended = Promise.allSettled([run.result]).then(() => false);
  let deaths = 0;
  while (await Promise.race([ended, worker({}, { DIE_AT: '1' }).exit])) deaths++;

  await expectRefusal(run.result, 'TOO_MANY_FAILURES', "died that took task '1'.");
  expect(deaths).toBeLessThanOrEqual(4);
  const expected = await localRows(flags);
  expect(await rowsOf(flags.out)).toEqual(expected.filter((row) => row.task_id !== '1'));
});

test('what would end a local job ends this one, and the worker goes on', async (context) => {
  const { submit, worker } = await cluster(context);
  const only = worker();
  const strategy = scratchFile('strategy.mjs', "export default () => { throw new Error('no such luck'); };");
  await expectRefusal(submit(job({ strategy, n: undefined })).result, 'INTERNAL', 'no such luck (on worker ');
  const env = scratchFile('reward.mjs', 'export default { mainThread: true, reward: () => NaN };');
  const { result } = submit(job({ env, data: taskFile(9), 'max-failures': 3 }));
  await expectRefusal(result, 'TOO_MANY_FAILURES', 'stopped after 3 failed groups in a row');
  expect(await stop(only)).toMatchObject({ jobs: 2 });
});
