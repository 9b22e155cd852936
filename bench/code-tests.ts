// The time that the code reward takes for one test, against another build of Coppice. Linux only.
// npx jiti bench/code-tests.ts DATA_FOLDER OTHER_CHECKOUT [EVERY_NTH_ROW]
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { gunzipSync } from 'node:zlib';
import type * as coppice from '../lib/index.js';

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

const [data, other, step = '1'] = process.argv.slice(2);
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

const environments = await Promise.all(
  [resolve(other), fileURLToPath(new URL('..', import.meta.url))].map(async (root) => {
    const built: typeof coppice = await import(pathToFileURL(join(root, 'dist/index.js')).href);
    return built.environments.code();
  }),
);
const signal = new AbortController().signal;

for (const [name, rows] of Object.entries(SETS)) {
  const spent = environments.map(() => ({ wall: 0, cpu: 0, passed: 0 }));
  // The first row opens the sandboxes, and is not counted. The builds take turns, and turns at going first.
  for (const [i, { task, text }] of [rows[0], ...rows].entries()) {
    for (const side of i % 2 ? [0, 1] : [1, 0]) {
      const [wall, cpu] = [performance.now(), cpuMs()];
      const input = { task, prompt: task.prompt, answer: undefined, text, tokens: new Int32Array(), signal };
      const reward = await environments[side].reward({ ...input, finishReason: 'stop' });
      const elapsed = performance.now() - wall;
      await setTimeout(20); // for the sandbox to be waited for
      if (i === 0) continue;
      spent[side].wall += elapsed;
      spent[side].cpu += cpuMs() - cpu;
      spent[side].passed += Number(reward);
    }
  }
  const [theirs, ours] = spent;
  const shown = (['wall', 'cpu'] as const).map((kind) => {
    const [before, after] = [theirs[kind], ours[kind]].map((ms) => (ms / rows.length).toFixed(1));
    return `${kind} ${before} -> ${after} ms (${(ours[kind] / theirs[kind]).toFixed(2)}x)`;
  });
  console.log(`${name}: ${shown.join(', ')}; ${theirs.passed} and ${ours.passed} of ${rows.length} pass`);
}
