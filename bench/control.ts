// CartPole-v1 beside Gymnasium and EnvPool: npx jiti bench/control.ts --python PYTHON_WITH_BOTH
import assert from 'node:assert/strict';
import { VectorEnv } from 'coppice';
import {
  type Candidate,
  calibrate,
  column,
  label,
  measurementTable,
  type Named,
  ratioColumn,
  timed,
} from '../lib/bench/harness.js';
import { integers } from '../lib/bench/inputs.js';
import { DYNAMICS } from '../lib/bench/kernels/environments.js';
import { packagePath } from '../lib/core/package.js';
import * as s from '../lib/core/schema.js';
import { cpuInfo } from '../lib/kernels/device.js';
import { plural } from '../lib/text/format.js';
import { keepFastest } from './results.js';
import { choices, count, measure, parseFlags, print, python, rounds } from './script.js';
import { startPython } from './systems/child.js';

const TRIAL_ROUNDS = 3;

const options = parseFlags({
  python,
  peers: choices('to run beside Coppice', ['gymnasium', 'envpool'], ['gymnasium', 'envpool']),
  count: count('environments', 1024),
  rounds: rounds(15),
  seconds: s.option(s.seconds, "of one system's turn", { default: 0.3 }),
});

/** What one call gave. Row r is of environment ids[r], which takes action r of the next call. */
type Frame = Record<'ids' | 'observations' | 'rewards' | 'terminated' | 'truncated', number[]>;

/** Calls take the rows of `actions` in turn. */
interface System extends Named {
  actions: number[][];
  /** One call for each row. */
  trace(): Promise<Frame[]>;
  time(calls: number): Promise<number>;
  close(): Promise<void>;
}

/** An episode lasts about 22 random steps, so resets count too. */
const randomActions = (batch: number) => Array.from({ length: 64 }, (_, row) => [...integers(batch, 2, row)]);

async function coppice(name: string, env: string, workers: number): Promise<System> {
  const envs = await VectorEnv.create(env, { count: options.count, workers, seed: 0 });
  await envs.reset();
  const actions = randomActions(options.count);
  const rows = actions.map((row) => Int32Array.from(row));
  const trace = async () => {
    const frames: Frame[] = [];
    for (const row of rows) {
      const step = await envs.step(row);
      const [observations, rewards, terminated, truncated] = [
        step.observations,
        step.rewards,
        step.terminated,
        step.truncated,
      ].map((each) => [...each]);
      frames.push({ ids: [...row.keys()], observations, rewards, terminated, truncated });
    }
    return frames;
  };
  const step = async (calls: number) => {
    for (let call = 0; call < calls; call++) await envs.step(rows[call % rows.length]);
  };
  const time = async (calls: number) => (await timed(() => step(calls))).seconds;
  return { name, settings: plural(workers, 'thread'), actions, trace, time, close: () => envs.close() };
}

const peers = startPython(options.python, 'control_child.py', [options.count]);

/** For EnvPool, a `batch` below the number of environments means its asynchronous mode. */
function peer(name: string, kind: 'numpy' | 'sync' | 'envpool', threads = 1, batch = options.count): System {
  const request = { kind, threads, batch, actions: randomActions(batch) };
  return {
    name,
    settings: plural(threads, 'thread') + (kind === 'envpool' ? `, batches of ${batch}` : ''),
    actions: request.actions,
    trace: () => peers.ask(request),
    time: (calls) => peers.ask({ ...request, calls }),
    close: peers.close,
  };
}

/** Every step must follow from the observation and the action before it, or be the reset after an end. */
async function verify(system: System): Promise<void> {
  const last = new Map<number, { state: number[]; action: number; hasEnded: boolean }>();
  const checked = { steps: 0, resets: 0 };
  for (const [call, frame] of (await system.trace()).entries()) {
    for (const [row, env] of frame.ids.entries()) {
      const state = frame.observations.slice(4 * row, 4 * row + 4);
      const before = last.get(env);
      const hasEnded = Boolean(frame.terminated[row] || frame.truncated[row]);
      last.set(env, { state, action: system.actions[call + 1]?.[row], hasEnded });
      if (!before) continue;
      const expected = DYNAMICS['CartPole-v1'].step(before.state, before.action).observation;
      const excess = Math.max(Math.abs(state[0]) - 2.4, Math.abs(state[2]) - Math.PI / 15);
      const isRight = before.hasEnded
        ? state.every((value) => Math.abs(value) < 0.0501) && frame.rewards[row] === 0 && !hasEnded
        : state.every((value, i) => Math.abs(value - expected[i]) < 1e-5) &&
          frame.rewards[row] === 1 &&
          (Math.abs(excess) < 1e-6 || excess > 0 === Boolean(frame.terminated[row]));
      assert(isRight, `${label(system)}: environment ${env} is wrong at call ${call}`);
      checked[before.hasEnded ? 'resets' : 'steps']++;
    }
  }
  assert(checked.steps && checked.resets, `${label(system)}: too little to check`);
}

const { logicalCpus } = cpuInfo();
const threadCounts = [...new Set([1, Math.max(logicalCpus - 1, 1), logicalCpus])];
const peerSystems = {
  gymnasium: [peer('Gymnasium numpy', 'numpy'), peer('Gymnasium sync', 'sync')],
  envpool: threadCounts.flatMap((threads) =>
    [1, 2, 4].map((parts) => peer('EnvPool', 'envpool', threads, Math.ceil(options.count / parts))),
  ),
};
const systems = [
  await coppice('native', 'CartPole-v1', 1),
  ...(await Promise.all(
    threadCounts.map((workers) => coppice('TypeScript', packagePath('examples/cartpole.ts'), workers)),
  )),
  ...options.peers.flatMap((name) => peerSystems[name]),
];
// A run's seconds are those of one step of one environment.
const candidates: Candidate[] = [];
for (const system of systems) {
  await verify(system);
  const calls = await calibrate(system.time, options.seconds);
  const run = async () => ({ seconds: (await system.time(calls)) / (calls * system.actions[0].length) });
  candidates.push({ name: system.name, settings: system.settings, run });
}
const fastest = keepFastest(candidates, await measure(candidates, TRIAL_ROUNDS));
const measurements = await measure(fastest, options.rounds);
const versions =
  options.peers.length > 0 ? await peers.ask<string[]>({ packages: [...options.peers, 'numpy'] }) : [];
await Promise.all(systems.map((system) => system.close()));
print(
  [`${options.count} environments`, ...versions].join(', '),
  measurementTable('System', measurements, {
    'million steps/s': column((run) => 1e-6 / run.seconds),
    'time over native': ratioColumn(measurements[0]),
    'time over TypeScript': ratioColumn(measurements[1]),
  }),
);
