// The native environments beside Gymnasium's own, in its SyncVectorEnv, from the same state at every step.
import { expect, test } from 'vitest';
import type { Space } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { seeded } from '../random.js';
import { requirePython, runPython } from '../reference/python.js';
import { NATIVE, open, randomActions, root, snapshot } from './support.js';

const COUNT = 5;
const MODES = ['next-step', 'same-step', 'disabled'] as const;

/** Actions that reach what random ones do not: the goal, the top speed and CartPole's time limit. */
const SKILLED: Record<string, (state: number[]) => number> = {
  'Acrobot-v1': ([, , , elbowRate]) => (elbowRate > 0 ? 2 : 0),
  'CartPole-v1': ([x, velocity, angle, rate]) => (0.1 * x + 0.3 * velocity + 5 * angle + rate > 0 ? 1 : 0),
  'MountainCar-v0': ([, velocity]) => (velocity > 0 ? 2 : 0),
  'MountainCarContinuous-v0': ([, velocity]) => (velocity > 0 ? 1.5 : -1.5),
  'Pendulum-v1': ([, rate]) => (rate > 0 ? 2 : -2),
};

/** Scales of first states far from the usual ones. */
const WILD: Record<string, number[]> = {
  'Acrobot-v1': [3, 3, 12, 28],
  'CartPole-v1': [2.5, 3, 0.22, 3],
  'MountainCar-v0': [1.2, 0.07],
  'MountainCarContinuous-v0': [1.2, 0.07],
  'Pendulum-v1': [50, 8],
};

type Frame = Record<'observations' | 'rewards' | 'terminated' | 'truncated' | 'finals', number[]>;

/** Past the time limit with five environments; or, if `isWild`, briefly with many. */
async function record(name: string, autoreset: (typeof MODES)[number], isWild = false) {
  const count = isWild ? 101 : COUNT;
  const envs = await open(name, { count, autoreset });
  const size = WILD[name].length;
  const rows = () => {
    const states = envs.getStates();
    return Array.from({ length: count }, (_, env) => [...states.subarray(env * size, (env + 1) * size)]);
  };
  const { uniform } = seeded(1);
  await envs.reset();
  if (isWild) envs.setStates(envs.getStates().map((_, i) => (2 * uniform() - 1) * WILD[name][i % size]));
  const input = {
    name,
    autoreset,
    starts: rows().map((state) => [state]),
    states: [] as number[][][],
    actions: [] as number[][],
  };
  const frames: Frame[] = [];
  let ended = new Array<number>(count).fill(0);
  for (let step = 0; step < (isWild ? 3 : Number(envs.spec.maxSteps) + 3); step++) {
    const states = rows();
    const actions = randomActions(envs, step).map((action, env) =>
      env < 2 ? SKILLED[name](states[env]) : action,
    );
    const { finalObservations, ...frame } = snapshot(await envs.step(actions));
    const endedBefore = ended;
    ended = frame.terminated.map((flag, env) => flag | frame.truncated[env]);
    const finals = finalObservations.filter((_, i) => ended[Math.floor(i / envs.spec.observationSize)]);
    frames.push({ ...frame, finals });
    input.states.push(states);
    input.actions.push([...actions]);
    if (autoreset === 'disabled') await envs.reset({ mask: ended });
    const restarted = autoreset === 'next-step' ? endedBefore : ended;
    for (const [env, state] of rows().entries()) if (restarted[env]) input.starts[env].push(state);
  }
  return { input, frames, isWild, spaces: [envs.spec.observationSpace, envs.spec.actionSpace] };
}

function numbersOf(space: Space): number[] {
  const numbers = space.type === 'box' ? [space.low, space.high] : [space.n];
  return numbers.flat().map((value) => Math.min(Math.max(Number(value), -1e9), 1e9));
}

test('observations, rewards, flags and spaces are those of Gymnasium', async (context) => {
  const python = requirePython(context);
  const runs = [];
  for (const name of NATIVE) {
    for (const mode of MODES) runs.push(await record(name, mode));
    runs.push(await record(name, 'same-step', true));
  }
  const replays = await runPython<{ frames: Frame[]; spaces: Record<string, number[]>[] }[]>(
    python,
    [`${root}tests/vector/gymnasium_replay.py`],
    runs.map(({ input }) => input),
  );
  runs.forEach(({ input, frames, isWild, spaces }, i) => {
    const label = `${input.name}, ${input.autoreset}`;
    const column = (list: Frame[], name: keyof Frame) => list.flatMap((frame) => frame[name]);
    for (const flag of ['terminated', 'truncated'] as const) {
      expect(column(frames, flag), label).toEqual(column(replays[i].frames, flag));
    }
    for (const name of ['observations', 'rewards', 'finals'] as const) {
      expectClose(column(frames, name), column(replays[i].frames, name), 1e-5);
    }
    const expectedSpaces = replays[i].spaces.flatMap((space) => Object.values(space).flat());
    expectClose(spaces.flatMap(numbersOf), expectedSpaces, 1e-6);
    expect(column(frames, 'truncated').includes(1), label).toBe(!isWild);
    const meetsWall = isWild && input.name.startsWith('MountainCar');
    if (meetsWall) expect(column(frames, 'observations'), label).toContain(Math.fround(-1.2));
    expect(column(frames, 'terminated').includes(1), label).toBe(input.name !== 'Pendulum-v1');
  });
});
