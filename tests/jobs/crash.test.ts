// Real signals to real processes, and a disk that refuses. Whatever happens, a job ends as an unbroken one does.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { givenOptions } from '../../lib/cli/flags.js';
import { addScoreCommand } from '../../lib/cli/score.js';
import { runScore } from '../../lib/jobs/score/score.js';
import {
  type Flags,
  job,
  model,
  newFolder,
  parseFlags,
  partsOf,
  rollout,
  rowsOf,
  start,
  taskFile,
  tryRollout,
} from '../cli/coppice.js';
import { scratchFile, scratchFolder } from '../data/scratch.js';
import { seeded } from '../random.js';
import { arithmeticLog, logOf } from '../score/support.js';
import { idLog, offline, online, outcomeIn, train } from '../train/support.js';

type JobFlags = Flags & { out: string };

interface Kind {
  command: string;
  /** Runs it to its end in this process, and gives how much the folder held before. */
  finish(flags: JobFlags): Promise<number>;
  /** Grows as the job stores its work. */
  progress(out: string): number;
  outcome(out: string): Promise<unknown>;
}

const partsIn = (out: string) => (existsSync(out) ? partsOf(out) : []);

function linesIn(out: string): number {
  const path = join(out, 'metrics.jsonl');
  return existsSync(path) ? readFileSync(path, 'utf8').split('\n').length - 1 : 0;
}

const ROLLOUT: Kind = {
  command: 'rollout',
  finish: async (flags) => (await rollout(flags)).storedTasks,
  progress: (out) => partsIn(out).length,
  outcome: rowsOf,
};
const SCORE: Kind = {
  ...ROLLOUT,
  command: 'score',
  finish: async (flags) => (await runScore(givenOptions(parseFlags(addScoreCommand, flags)))).storedTasks,
};
const TRAIN: Kind = {
  command: 'train',
  finish: async (flags) => (await train(flags)).storedSteps,
  progress: linesIn,
  outcome: outcomeIn,
};

const until = (condition: () => boolean) => vi.waitUntil(condition, { timeout: 30_000, interval: 1 });

async function unbrokenOutcome(kind: Kind, flags: JobFlags) {
  const out = newFolder();
  await kind.finish({ ...flags, out });
  return kind.outcome(out);
}

/** After HALT_AFTER calls it touches HALT_FILE and hangs, which holds a job at a known place. */
const HALTING_REWARD = `
  import { writeFileSync } from 'node:fs';
  let calls = 0;
  export default {
    async reward({ answer, tokens }) {
      if (++calls > process.env.HALT_AFTER) await new Promise(() => writeFileSync(process.env.HALT_FILE, ''));
      return tokens[0] ?? answer;
    },
  };`;

const halting = () => ({
  env: scratchFile('reward.mjs', HALTING_REWARD),
  'reward-workers': 1,
  concurrency: 1,
});

/** With commits back to back, the kills land in the middle of them. */
const HURRIED = { concurrency: 3, 'commit-interval': 0.001 };
const RHYTHM = {
  steps: 16,
  updates: 2,
  schedule: 'cosine',
  holdout: 2,
  'eval-every': 3,
  'checkpoint-every': 2,
};

const scoredLog = () => ({
  ...{ model: model('qwen3'), threads: 1, advantage: 'reinforcePlusPlus', out: newFolder(), ...HURRIED },
  data: logOf(arithmeticLog(61).map((row, i) => ({ ...row, reward: (i * i) % 7 }))),
});

/** Each makes, from the folder as it is, the test of whether a delicate phase has been reached. */
const rewritesParts = (out: string) => {
  const [first] = partsIn(out);
  return () => !existsSync(first);
};
const savesCheckpoint = (out: string) => () =>
  readdirSync(out).some((name) => name.startsWith('.checkpoint'));

const KILLED: [string, Kind, () => JobFlags, ((out: string) => () => boolean)?][] = [
  ['a rollout to Parquet', ROLLOUT, () => job({ data: taskFile(200), ...HURRIED })],
  [
    'a rollout to JSONL',
    ROLLOUT,
    () => job({ data: taskFile(200), ...halting(), ...HURRIED, format: 'jsonl' }),
  ],
  ['scoring in two phases', SCORE, scoredLog, rewritesParts],
  [
    'online training',
    TRAIN,
    () => online({ strategy: 'dapo', advantage: 'dcpo', 'eval-n': 2, ...RHYTHM }),
    savesCheckpoint,
  ],
  [
    'offline training',
    TRAIN,
    () => offline(idLog(11), { objective: 'topr', advantage: 'singleStream', ...RHYTHM }),
    savesCheckpoint,
  ],
];

test.for(KILLED)(
  '%s, killed at seeded points, ends as if unbroken',
  async ([name, kind, makeFlags, phase]) => {
    const flags = makeFlags();
    const { out } = flags;
    const random = seeded(name.length);
    for (const kill of [0, 1, 2]) {
      const [more, delayMs] = [1 + kill + random.below(3), random.below(6)];
      const goal = kind.progress(out) + more;
      const isInPhase = kill === 2 ? phase?.(out) : undefined;
      const { child, exit } = start(kind.command, { ...flags, threads: 1 + (kill % 2) });
      // It speaks when its work begins. Polling through its start would only cost time.
      await Promise.race([once(child.stderr as Readable, 'data'), exit]);
      await until(() => (isInPhase?.() ?? kind.progress(out) >= goal) || child.exitCode !== null);
      if (!isInPhase) await sleep(delayMs);
      child.kill('SIGKILL');
      const { code, stderr } = await exit;
      if (kill === 0) expect(code, stderr).toBeNull();
    }
    const survivors = kind === ROLLOUT ? (await rowsOf(out)).length / 3 : undefined;
    const calm = kind === TRAIN ? flags : { ...flags, concurrency: undefined, 'commit-interval': undefined };
    const stored = await kind.finish({ ...calm, threads: 2 });
    expect(stored).toBeGreaterThan(0);
    expect(stored).toBe(survivors ?? stored);
    expect(await kind.outcome(out)).toEqual(await unbrokenOutcome(kind, calm));
    expect(readdirSync(out).filter((name) => /^\.(?!huggingface|part-.*damaged)/.test(name))).toEqual([]);
  },
);

test('shards of one folder, killed at seeded points, end as one unbroken run does', async () => {
  const flags = job({ data: taskFile(151), seed: undefined, ...HURRIED });
  const summaries = await Promise.all(
    [0, 1].map(async (shard) => {
      const random = seeded(shard);
      const env = { JOB_COMPLETION_INDEX: String(shard) };
      const lock = join(flags.out, `.lock-${shard}`);
      // The first kill comes while the folder is being made, and the other among commits.
      for (const [i, longestMs] of [60, 200].entries()) {
        const { child, exit } = start('rollout', { ...flags, shard: 'auto/2' }, { env });
        await Promise.race([
          i === 0 ? until(() => existsSync(lock)) : exit,
          once(child.stderr as Readable, 'data'),
        ]);
        await sleep(random.below(longestMs));
        child.kill('SIGKILL');
        expect((await exit).stderr).not.toMatch(/error|warning/);
      }
      return rollout({ ...flags, shard: `${shard}/2` });
    }),
  );
  expect(summaries).toMatchObject([{ tasks: 76 }, { tasks: 75, seed: summaries[0].seed }]);
  const whole = { ...flags, seed: summaries[0].seed, concurrency: 256, 'commit-interval': 30 };
  expect(await rowsOf(flags.out)).toEqual(await unbrokenOutcome(ROLLOUT, whole));
});

// A task asks for 3 rewards, and a step for 12.
test.for([
  ['SIGINT', 130, ROLLOUT, () => job(halting()), 12, '4 of 6 tasks'],
  [
    'SIGTERM',
    143,
    SCORE,
    () => ({ data: logOf(arithmeticLog(7)), out: newFolder(), ...halting() }),
    12,
    '4 of 7 tasks',
  ],
  ['SIGINT', 130, TRAIN, () => online({ steps: 5, ...halting() }), 36, '3 of 5 steps'],
] as const)(
  '%s stores what is finished, and a second writer is refused meanwhile: %#',
  async ([signal, code, kind, makeFlags, calls, done]) => {
    const flags = makeFlags();
    const env = { HALT_AFTER: String(calls), HALT_FILE: join(scratchFolder(), 'halted') };
    // They start at once, on a folder that does not exist yet.
    const writers = [0, 1].map(() => start(kind.command, flags, { env }));
    const refused = await Promise.race(writers.map(({ exit }) => exit));
    expect(refused).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/another process is writing.*RUN_LOCKED/),
    });
    await until(() => existsSync(env.HALT_FILE));
    expect(partsIn(flags.out)).toEqual([]);

    for (const { child } of writers) child.kill(signal);
    expect(await Promise.all(writers.map(({ exit }) => exit))).toContainEqual({
      code,
      stdout: expect.stringContaining(`Interrupted with ${done}`),
      stderr: expect.stringMatching(
        kind === TRAIN ? /^training online on the prompts[\s\S]*3\/5 steps/ : /tasks/,
      ),
    });
    expect(await kind.finish(flags)).toBe(Number.parseInt(done, 10));
    expect(await kind.outcome(flags.out)).toEqual(await unbrokenOutcome(kind, flags));
  },
);

test('SIGTERM in an evaluation, a resume, SIGKILL and a resume leave one line and one event for each step', async () => {
  const halted = join(scratchFolder(), 'halted');
  const flags = online({ ...halting(), holdout: 2, 'eval-every': 2, steps: 4 });
  // An evaluation asks for 2 rewards, and a step for 12. These end in the evaluation of step 2, and in step 4.
  for (const [signal, rewards, lines] of [
    ['SIGTERM', 27, 3],
    ['SIGKILL', 15, 4],
  ] as const) {
    const { child, exit } = start('train', flags, {
      env: { HALT_AFTER: String(rewards), HALT_FILE: halted },
    });
    await until(() => existsSync(halted));
    child.kill(signal);
    await exit;
    rmSync(halted);
    expect(linesIn(flags.out)).toBe(lines);
  }
  expect(await train(flags)).toMatchObject({ status: 'finished', storedSteps: 2 });

  const lines = readFileSync(join(flags.out, 'metrics.jsonl'), 'utf8').trim().split('\n');
  expect(lines.map((line) => JSON.parse(line).step)).toEqual([0, 1, 2, 3, 4]);
  expect(await outcomeIn(flags.out)).toEqual(await unbrokenOutcome(TRAIN, flags));
  const folder = join(flags.out, 'tensorboard');
  const events = readdirSync(folder)
    .map((name) => readFileSync(join(folder, name), 'latin1'))
    .join('');
  expect(['eval/length', 'train/length'].map((tag) => events.split(tag).length - 1)).toEqual([3, 4]);
});

// The limit, in blocks, leaves room for a folder's record and its metrics.
test.for([
  ['\\S+part-', ROLLOUT, () => job({ data: taskFile(40), format: 'jsonl' }), { limit: 2 }, 16],
  [
    'a temporary file in ',
    SCORE,
    () => ({ data: logOf(arithmeticLog(200)), out: newFolder() }),
    { limit: 2 },
    16,
  ],
  [
    '\\S+checkpoint-4',
    TRAIN,
    () => online({ rank: 8, holdout: 2, 'eval-every': 2, steps: 4 }),
    { steps: 2 },
    32,
  ],
] as const)(
  'a disk that refuses %s is exit 1 naming it, and the job resumes',
  async ([what, kind, makeFlags, first, blocks]) => {
    const flags = makeFlags();
    await kind.finish({ ...flags, ...first });
    const wrapper = ['sh', '-c', `ulimit -f ${blocks} && exec "$@"`, 'sh'];
    const { code, stderr } = await start(kind.command, flags, { wrapper }).exit;
    expect([code, stderr]).toEqual([1, expect.stringMatching(`cannot write ${what}`)]);
    expect(stderr).toContain(flags.out);
    expect(await kind.finish(flags)).toBe(2);
    expect(await kind.outcome(flags.out)).toEqual(await unbrokenOutcome(kind, flags));
  },
);

test.for([
  ['_manifest.json', 4096],
  ['part-', 49_152],
] as const)('ENOSPC at %s is exit 1 naming it, and the run resumes', async ([name, bytes], { skip }) => {
  const [disk, copy] = [scratchFolder(), scratchFolder()];
  const smallDisk = ['--dev-bind', '/', '/', '--size', String(bytes), '--tmpfs', disk];
  if (!process.env.CI && spawnSync('bwrap', [...smallDisk, 'true']).status !== 0)
    skip('bubblewrap cannot mount a tmpfs');

  // The tmpfs ends with the process, so the folder is moved to a larger disk as it was left.
  const script = `"$@"; code=$?; cp -a '${disk}/.' '${copy}'; exit $code`;
  const flags = job({ data: taskFile(200), out: disk });
  const { code, stderr } = await tryRollout(
    { ...flags, concurrency: 3, 'commit-interval': 0.001 },
    { wrapper: ['bwrap', '--die-with-parent', ...smallDisk, 'sh', '-c', script, 'sh'] },
  );
  expect(code, stderr).toBe(1);
  expect(stderr).toMatch(new RegExp(`cannot write ${join(disk, name)}\\S*: ENOSPC`));

  const { storedTasks } = await rollout({ ...flags, out: copy });
  expect(storedTasks > 0).toBe(name === 'part-');
  expect(await rowsOf(copy)).toEqual(await unbrokenOutcome(ROLLOUT, flags));
});
