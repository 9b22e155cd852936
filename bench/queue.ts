// The most rows a second that a job's process takes from a queue: npx jiti bench/queue.ts --help
// The worker is this process, and answers at once with made-up samples. Needs redis-server.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readRun } from 'coppice';
import { column, measurementTable } from '../lib/bench/harness.js';
import { integers, normals } from '../lib/bench/inputs.js';
import { packagePath } from '../lib/core/package.js';
import type { Task } from '../lib/data/tasks/task.js';
import { toRow } from '../lib/jobs/episode-row.js';
import { Connection, pause } from '../lib/queue/connection.js';
import { queueAddress } from '../lib/queue/options.js';
import { ANY, encode, type OpenJob, repliesKey } from '../lib/queue/protocol.js';
import { listJobs } from '../lib/queue/registry.js';
import { runSession } from '../lib/queue/session.js';
import { newEpisode } from '../lib/rollout/episode.js';
import { freePort, startRedisServer } from '../tests/queue/redis-server.js';
import { count, measure, parseFlags, print, rounds, runJob, temporaryFolder } from './script.js';

const options = parseFlags({
  tasks: count('of the shortest rows, each with 8; longer rows get fewer', 4000),
  rounds: rounds(5),
});

const [N, PROMPT_TOKENS, VOCABULARY] = [8, 128, 150_000];
const LENGTHS = [32, 256, 1024];
const taskCount = (length: number) => Math.ceil(options.tasks * Math.sqrt(LENGTHS[0] / length));

const folder = temporaryFolder();
const [data, out] = [join(folder, 'tasks.jsonl'), join(folder, 'run')];
const lines = Array.from({ length: options.tasks }, (_, i) =>
  JSON.stringify({ prompt: `${i}${' word'.repeat(100)}` }),
);
writeFileSync(data, lines.join('\n'));
const port = await freePort();
const server = await startRedisServer(port, folder);
process.on('exit', () => server.kill());
process.env.COPPICE_QUEUE_KEY = 'bench';
const url = `redis://127.0.0.1:${port}`;
const connection = new Connection(queueAddress(url), console.error);
const never = new AbortController().signal;

// Windows into pools of noise, so that the parts compress no better than real ones.
const [ids, floats] = [integers(2 ** 20, VOCABULARY, 0), normals(2 ** 20, 1)];
const prose = Array.from(ids.subarray(0, 2 ** 18), (id) => (id % 5000).toString(36)).join(' ');
const windowStart = (taskId: string, sample: number) => ((Number(taskId) * N + sample) * 7919) % 900_000;

function makeSample({ id, group }: Task, sample: number, length: number) {
  const start = windowStart(id, sample);
  const noise = (shift: number) => floats.subarray(start + shift * length, start + (shift + 1) * length);
  return {
    ...newEpisode(id, group, sample),
    promptIds: ids.subarray(windowStart(id, 0), windowStart(id, 0) + PROMPT_TOKENS),
    completionIds: ids.subarray(start, start + length),
    lossMask: new Uint8Array(length).fill(1),
    versions: new Int32Array(length),
    ...{ logprobs: noise(0), samplingLogprobs: noise(1), entropy: noise(2) },
    ...{ text: prose.slice(start, start + 4 * length), finishReason: 'stop' as const, reward: sample % 2 },
  };
}

async function serve(length: number): Promise<void> {
  const job: OpenJob = {
    instructionSet: ANY,
    tokenCounts: () => ({ generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 }),
    async *run(units) {
      for await (const item of units) {
        const rows = (task: Task) => Array.from({ length: N }, (_, i) => toRow(makeSample(task, i, length)));
        yield { item, index: 0, result: (item.unit as Task[]).map(rows) };
      }
    },
    close: async () => {},
  };
  for (;;) {
    const announcement = (await listJobs(connection.redis)).at(0)?.announcement;
    if (announcement) {
      const key = repliesKey(announcement.id);
      return runSession({
        ...{ connection, announcement, job, draining: never, stopping: never, onBusy() {} },
        send: (reply) => connection.redis.rpush(key, encode({ ...reply, worker: 'bench' })),
      });
    }
    await pause(10, never);
  }
}

/** The job's own seconds, from posting its first unit to committing its last part. */
async function run(length: number) {
  const flags = {
    model: packagePath('tests/fixtures/models/llama'),
    data,
    limit: taskCount(length),
    queue: url,
  };
  const [job] = await Promise.all([
    runJob('rollout', out, { ...flags, 'mix-instruction-sets': true }),
    serve(length),
  ]);
  return { seconds: job.busySeconds, rows: taskCount(length) * N, length };
}

await run(LENGTHS[0]);
const keys: string[] = [];
for await (const { task_id, sample, logprobs } of readRun(out)) {
  const start = windowStart(task_id, sample);
  assert.deepEqual(logprobs, [...floats.subarray(start, start + LENGTHS[0])]);
  keys.push(`${task_id} ${sample}`);
}
assert.deepEqual([keys.length, new Set(keys).size], [options.tasks * N, options.tasks * N]);

const candidates = LENGTHS.map((length) => ({ name: `${length}`, run: () => run(length) }));
const measurements = await measure(candidates, options.rounds);
connection.close();
server.kill();
print(
  measurementTable('Tokens a row', measurements, {
    'Rows/s': column(({ rows, seconds }) => rows / seconds),
    'Thousand tokens/s': column(({ rows, seconds, length }) => (rows * length) / seconds / 1000),
  }),
);
