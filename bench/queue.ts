// The most rows a second that a job's process takes from a queue: npx jiti bench/queue.ts --help
// The worker is this process, and answers at once with made-up samples. Needs redis-server.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Command } from 'commander';
import { readRun } from 'coppice';
import type { Task } from '../lib/data/tasks/task.js';
import { queueAddress } from '../lib/queue/address.js';
import { Connection, pause } from '../lib/queue/connection.js';
import { ANY, encode, repliesKey, type UnitRunner } from '../lib/queue/protocol.js';
import { livePostings } from '../lib/queue/registry.js';
import { workShift } from '../lib/queue/session.js';
import { newEpisode } from '../lib/rollout/episode.js';
import { freePort, startRedisServer } from '../tests/queue/redis-server.js';
import { seeded } from '../tests/random.js';
import { describeMachine, formatSummary, formatTable, interleave, summarize } from './measure.js';

const options = new Command()
  .option('--tasks <n>', 'of the shortest rows, each with 8; longer rows get fewer', Number, 4000)
  .option('--rounds <n>', 'of the comparison', Number, 5)
  .parse()
  .opts<{ tasks: number; rounds: number }>();

const [N, PROMPT_TOKENS, VOCABULARY] = [8, 128, 150_000];
const LENGTHS = [32, 256, 1024];
const taskCount = (length: number) => Math.ceil(options.tasks * Math.sqrt(LENGTHS[0] / length));
const inRepository = (path: string) => fileURLToPath(new URL(`../${path}`, import.meta.url));

const folder = mkdtempSync(join(tmpdir(), 'coppice-bench-'));
const [data, out] = [join(folder, 'tasks.jsonl'), join(folder, 'run')];
const lines = Array.from({ length: options.tasks }, (_, i) =>
  JSON.stringify({ prompt: `${i}${' word'.repeat(100)}` }),
);
writeFileSync(data, lines.join('\n'));
const port = await freePort();
const server = await startRedisServer(port, folder);
const url = `redis://127.0.0.1:${port}`;
const connection = new Connection(queueAddress(url), console.error);
const never = new AbortController().signal;

// Windows into pools of noise, so that the parts compress no better than real ones.
const random = seeded(0);
const [ids, floats] = [Int32Array.from(random.ids(2 ** 20, VOCABULARY)), random.normals(2 ** 20)];
const prose = Array.from(ids.subarray(0, 2 ** 18), (id) => (id % 5000).toString(36)).join(' ');
const startOf = (taskId: string, sample: number) => ((Number(taskId) * N + sample) * 7919) % 900_000;

function sampleOf({ id, group }: Task, sample: number, length: number) {
  const start = startOf(id, sample);
  const noise = (shift: number) => floats.subarray(start + shift * length, start + (shift + 1) * length);
  return {
    ...newEpisode(id, group, sample),
    promptIds: ids.subarray(startOf(id, 0), startOf(id, 0) + PROMPT_TOKENS),
    completionIds: ids.subarray(start, start + length),
    lossMask: new Uint8Array(length).fill(1),
    versions: new Int32Array(length),
    ...{ logprobs: noise(0), samplingLogprobs: noise(1), entropy: noise(2) },
    ...{ text: prose.slice(start, start + 4 * length), finishReason: 'stop', reward: sample % 2 },
  };
}

async function serve(length: number): Promise<void> {
  const runner: UnitRunner<Task[]> = {
    sources: {},
    instructionSet: ANY,
    tokenCounts: () => ({ generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 }),
    async *run(units) {
      for await (const held of units)
        yield [held, held.unit.map((task) => Array.from({ length: N }, (_, i) => sampleOf(task, i, length)))];
    },
    close: async () => {},
  };
  for (;;) {
    const announcement = (await livePostings(connection.redis)).at(0)?.announcement;
    if (announcement) {
      const key = repliesKey(announcement.id);
      return workShift({
        ...{ connection, announcement, runner, draining: never, stopping: never, onBusy() {}, onUnit() {} },
        send: (reply) => connection.redis.rpush(key, encode({ ...reply, worker: 'bench' })),
      });
    }
    await pause(10, never);
  }
}

/** The job's own seconds, from posting its first unit to committing its last part. */
async function run(length: number): Promise<number> {
  rmSync(out, { recursive: true, force: true });
  const flags = [
    '--model',
    inRepository('tests/fixtures/models/llama'),
    '--data',
    data,
    '--out',
    out,
    '--limit',
    `${taskCount(length)}`,
  ];
  const job = promisify(execFile)(
    process.execPath,
    [inRepository('dist/cli/main.js'), 'rollout', ...flags, '--queue', url, '--mix-instruction-sets'],
    { env: { ...process.env, COPPICE_QUEUE_KEY: 'bench' } },
  );
  await Promise.all([job, serve(length)]);
  return JSON.parse(readFileSync(join(out, '_manifest.json'), 'utf8')).work.seconds;
}

try {
  await run(LENGTHS[0]);
  const seen = new Set<string>();
  for await (const { task_id, sample, logprobs } of readRun(out)) {
    const start = startOf(task_id, sample);
    assert.deepEqual(logprobs, [...floats.subarray(start, start + LENGTHS[0])]);
    assert(!seen.has(`${task_id} ${sample}`));
    seen.add(`${task_id} ${sample}`);
  }
  assert.equal(seen.size, options.tasks * N);

  const contenders = Object.fromEntries(LENGTHS.map((length) => [length, () => run(length)]));
  const table = (await interleave(contenders, options.rounds)).map(({ name, rounds }) => {
    const rowsPerSecond = summarize(rounds.map((seconds) => (taskCount(Number(name)) * N) / seconds));
    return [name, formatSummary(rowsPerSecond, 1, 0), formatSummary(rowsPerSecond, Number(name) / 1000, 0)];
  });
  console.log(
    `${describeMachine()}\n\n${formatTable(['Tokens a row', 'Rows/s', 'Thousand tokens/s'], table)}`,
  );
} finally {
  connection.close();
  server.kill();
  rmSync(folder, { recursive: true, force: true });
}
