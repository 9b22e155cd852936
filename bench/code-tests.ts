// The time that the code reward takes for one test, against another build of Coppice. Linux only.
// npx jiti bench/code-tests.ts DATA_FOLDER OTHER_CHECKOUT [EVERY_NTH_ROW]
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { gunzipSync } from 'node:zlib';
import { interleave, measurementTable, timed } from '../lib/bench/harness.js';
import { padded } from '../lib/text/format.js';
import { parseFlags, print } from './script.js';
import { importBuild } from './systems/child.js';
import { THIS_CHECKOUT } from './systems/coppice.js';

/** bubblewrap does not wait for its sandbox, whose CPU time goes to whoever adopts it. So this runs under one that does. */
const ADOPT = `
import ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
while (ended := os.wait())[0] != child: pass
sys.exit(ended[1] != 0)`;
if (!process.env.COPPICE_ADOPTED) {
  const env = { ...process.env, COPPICE_ADOPTED: '1' };
  const again = [process.execPath, 'node_modules/.bin/jiti', ...process.argv.slice(1)];
  process.exit(spawnSync('python3', ['-c', ADOPT, ...again], { env, stdio: 'inherit' }).status ?? 1);
}

const [data, other, step = '1'] = parseFlags({}, '<data>', '<checkout>', '[every]').args;
const parsed = (bytes: Buffer) =>
  `${bytes}`
    .trim()
    .split('\n')
    .filter((_, i) => i % Number(step) === 0)
    .map((line) => JSON.parse(line));

const SETS: Record<string, { task: { prompt?: string; [column: string]: unknown }; text: string }[]> = {
  HumanEval: parsed(gunzipSync(readFileSync(join(data, 'HumanEval.jsonl.gz')))).map((task) => ({
    task,
    text: task.canonical_solution,
  })),
  MBPP: parsed(readFileSync(join(data, 'mbpp.jsonl'))).map((row) => ({
    task: { ...row, test_list: row.test_list.slice(0, 1) },
    text: row.code,
  })),
  JavaScript: Array.from({ length: 200 }, (_, n) => ({
    task: {
      language: 'js',
      test: `for (let i = 0; i < 5; i++) assert.deepEqual(pair([i, ${n}]), [${n}, i])`,
    },
    text: 'const pair = (items) => items.toReversed()',
  })),
};

/** Of this process and of its ended descendants. Linux counts theirs in hundredths of a second. */
function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  const ticks = [process.pid, process.ppid].flatMap((pid) =>
    readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ')[1].split(' ').slice(13, 15),
  );
  return ticks.reduce((sum, count) => sum + 10 * Number(count), (user + system) / 1000);
}

const builds = await Promise.all(
  [other, THIS_CHECKOUT].map(async (name) => ({ name, env: (await importBuild(name)).environments.code() })),
);
const given = { answer: undefined, tokens: new Int32Array(), signal: new AbortController().signal };

const tables: string[] = [];
for (const [title, rows] of Object.entries(SETS)) {
  // A round is a row. The warm-up opens the sandboxes.
  const candidates = builds.map(({ name, env }) => {
    let next = 0;
    const test = async ({ task, text }: (typeof rows)[0]) => {
      const before = cpuMs();
      const input = { ...given, task, prompt: task.prompt, text, finishReason: 'stop' as const };
      const { seconds, result } = await timed(() => env.reward(input));
      await setTimeout(20); // for the sandbox to be waited for
      return { seconds, cpuMs: cpuMs() - before, reward: Number(result) };
    };
    return { name, warmUp: () => test(rows[0]), run: () => test(rows[next++]) };
  });
  const mean = (values: number[]) => padded(values.reduce((sum, value) => sum + value) / values.length);
  tables.push(
    measurementTable(`${title}, ${rows.length} rows`, await interleave(candidates, rows.length), {
      'Mean wall ms': ({ runs }) => mean(runs.map((run) => 1000 * run.seconds)),
      'Mean CPU ms': ({ runs }) => mean(runs.map((run) => run.cpuMs)),
      'Share that pass': ({ runs }) => mean(runs.map((run) => run.reward)),
    }),
  );
}
print(...tables);
