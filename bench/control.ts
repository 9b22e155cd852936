// CartPole-v1 beside Gymnasium and EnvPool: npx jiti bench/control.ts --python PYTHON_WITH_BOTH
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { normals } from '../lib/bench/random.js';
import { cpuInfo } from '../lib/kernels/cpu.js';
import { describeMachine, formatSummary, formatTable, interleave, summarize } from './measure.js';
import { type ControlSystem, coppiceSystem, peerSystem, startPeers } from './systems/control-systems.js';

const { values: flags } = parseArgs({
  options: {
    python: { type: 'string', default: process.env.COPPICE_PYTHON ?? 'python3' },
    count: { type: 'string', default: '1024' },
    rounds: { type: 'string', default: '15' },
    seconds: { type: 'string', default: '0.3' }, // of one contender's turn
  },
});
const [COUNT, ROUNDS, TURN_SECONDS] = [flags.count, flags.rounds, flags.seconds].map(Number);
const TRIAL_ROUNDS = 3;
/** Random actions: an episode lasts about 22 steps, so resets count too. */
const ACTIONS = Array.from({ length: 64 }, (_, row) =>
  Array.from(normals(COUNT, 1, row + 1), (value) => (value > 0 ? 1 : 0)),
);
const actionsFor = ({ batch }: ControlSystem) => ACTIONS.map((row) => row.slice(0, batch));

function cartPole([position, velocity, angle, rate]: number[], action: number): number[] {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const push = (20 * action - 10 + 0.05 * rate ** 2 * sin) / 1.1;
  const swing = (9.8 * sin - cos * push) / (2 / 3 - cos ** 2 / 22);
  const acceleration = push - (swing * cos) / 22;
  return [position + velocity / 50, velocity + acceleration / 50, angle + rate / 50, rate + swing / 50];
}

/** Every step must follow from the observation and the action before it, or be the reset after an end. */
async function verify(name: string, system: ControlSystem): Promise<void> {
  const actions = actionsFor(system);
  const last = new Map<number, { state: number[]; action: number; hasEnded: boolean }>();
  const checked = { steps: 0, resets: 0 };
  for (const [call, frame] of (await system.trace(actions)).entries()) {
    frame.ids.forEach((env, row) => {
      const state = frame.observations.slice(4 * row, 4 * row + 4);
      const before = last.get(env);
      const hasEnded = Boolean(frame.terminated[row] || frame.truncated[row]);
      last.set(env, { state, action: actions[call + 1]?.[row], hasEnded });
      if (!before) return;
      const expected = cartPole(before.state, before.action);
      const excess = Math.max(Math.abs(state[0]) - 2.4, Math.abs(state[2]) - Math.PI / 15);
      const isRight = before.hasEnded
        ? state.every((value) => Math.abs(value) < 0.0501) && frame.rewards[row] === 0 && !hasEnded
        : state.every((value, i) => Math.abs(value - expected[i]) < 1e-5) &&
          frame.rewards[row] === 1 &&
          (Math.abs(excess) < 1e-6 || excess > 0 === Boolean(frame.terminated[row]));
      if (!isRight)
        throw new Error(`${name}, ${system.variant}: environment ${env} is wrong at call ${call}`);
      checked[before.hasEnded ? 'resets' : 'steps']++;
    });
  }
  if (!checked.steps || !checked.resets) throw new Error(`${name}, ${system.variant}: too little to check`);
}

/** Warms the system up, and returns a turn of it that gives the seconds for one step of one environment. */
async function turnOf(system: ControlSystem): Promise<() => Promise<number>> {
  const actions = actionsFor(system);
  let calls = 4;
  while ((await system.time(actions, calls)) < TURN_SECONDS / 4) calls *= 2;
  calls = Math.ceil((calls * TURN_SECONDS) / (await system.time(actions, calls)));
  return async () => (await system.time(actions, calls)) / (calls * system.batch);
}

/** Verifies each variant, and keeps the fastest of a short trial. */
async function fastest(name: string, variants: ControlSystem[]) {
  const turns: Record<string, () => Promise<number>> = {};
  for (const system of variants) {
    await verify(name, system);
    turns[system.variant] = await turnOf(system);
  }
  const trial = await interleave(turns, variants.length > 1 ? TRIAL_ROUNDS : 1);
  for (const { name: variant, seconds } of trial) {
    console.error(`trial of ${name}, ${variant}: ${formatSummary(seconds, 1e9, 1)} ns a step`);
  }
  const [best] = trial.toSorted((a, b) => a.seconds.median - b.seconds.median);
  return [`${name}, ${best.name}`, turns[best.name]] as const;
}

const { instructionSet, threads } = cpuInfo();
const threadCounts = [...new Set([1, Math.max(threads - 1, 1), threads])];
const peers = startPeers(flags.python, COUNT);
const example = fileURLToPath(new URL('../examples/cartpole.ts', import.meta.url));
const kinds: Record<string, ControlSystem[]> = {
  native: [await coppiceSystem('CartPole-v1', COUNT, 1)],
  TypeScript: await Promise.all(threadCounts.map((workers) => coppiceSystem(example, COUNT, workers))),
  'Gymnasium numpy': [peerSystem(peers, { kind: 'numpy', threads: 1, batch: COUNT })],
  EnvPool: threadCounts.flatMap((threads) =>
    [1, 2, 4].map((parts) =>
      peerSystem(peers, { kind: 'envpool', threads, batch: Math.ceil(COUNT / parts) }),
    ),
  ),
  'Gymnasium sync': [peerSystem(peers, { kind: 'sync', threads: 1, batch: COUNT })],
};
try {
  const versions = await peers.ask<string[]>({ packages: ['gymnasium', 'envpool', 'numpy'] });
  const contenders = [];
  for (const [name, variants] of Object.entries(kinds)) contenders.push(await fastest(name, variants));
  const results = await interleave(Object.fromEntries(contenders), ROUNDS);
  const rows = results.map(({ name, rounds, ratio }) => [
    name,
    formatSummary(summarize(rounds.map((seconds) => 1 / seconds)), 1e-6, 3),
    formatSummary(ratio, 1, 1),
    formatSummary(summarize(rounds.map((seconds, round) => seconds / results[1].rounds[round])), 1, 2),
  ]);
  console.log(`${describeMachine()}, ${instructionSet}; ${versions.join(', ')}`);
  console.log(`${COUNT} environments; median (range) of ${ROUNDS} rounds\n`);
  console.log(formatTable(['system', 'million steps/s', 'time over native', 'time over TypeScript'], rows));
} finally {
  await Promise.all([peers, ...Object.values(kinds).flat()].map((system) => system.close?.()));
}
