// Verifies, warms up and times trials, which take turns.
import { setImmediate } from 'node:timers/promises';
import { select, type Target, type Trial, targetName } from './case.js';
import { interleave } from './measure.js';
import { WrongResult } from './verify.js';

const MAX_GROWTH = 16;

export interface Lane {
  /** For errors. */
  label: string;
  trial: Trial;
  target: Target;
  /** Its first call is warm-up enough, and it keeps each target's result. */
  isWorkload?: boolean;
}

export interface Timing {
  calls: number;
  /** The seconds of one call, in each round. */
  rounds: number[];
}

export interface Pace {
  rounds: number;
  /** The least that a lane runs for in each round. */
  sampleSeconds: number;
  /** In milliseconds. */
  now(): number;
}

/** Says in what a wrong result was found. */
export async function blaming<T>(label: string, action: () => T | Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof WrongResult) error.message = `${label}: ${error.message}`;
    throw error;
  }
}

export async function timeLanes(lanes: readonly Lane[], pace: Pace): Promise<Map<Lane, Timing>> {
  const on = <T>({ label, target }: Lane, action: () => T | Promise<T>) => {
    select(target);
    return blaming(`${label} on ${targetName(target)}`, action);
  };
  const time = async (lane: Lane, calls: number) => {
    await setImmediate(); // for the progress line, and for finalizers
    return on(lane, async () => {
      const start = pace.now();
      await lane.trial.run(lane.target, calls);
      return (pace.now() - start) / 1000;
    });
  };
  const verify = (lane: Lane) => on(lane, () => lane.trial.verify(lane.target));
  /** Goes by the fastest call so far, or one pause of the machine would end it. */
  const warmUp = async (lane: Lane, fastest: number) => {
    for (let calls = 1; ; ) {
      const seconds = Math.min(await time(lane, calls), calls * fastest);
      fastest = seconds / calls || fastest;
      if (seconds >= pace.sampleSeconds) return calls;
      calls = Math.ceil(calls * Math.min((1.2 * pace.sampleSeconds) / seconds, MAX_GROWTH));
    }
  };

  const firsts: number[] = [];
  for (const lane of lanes) {
    firsts.push((await time(lane, 1)) || Infinity);
    await verify(lane);
  }
  const counts: number[] = [];
  for (const [i, lane] of lanes.entries()) counts.push(lane.isWorkload ? 1 : await warmUp(lane, firsts[i]));
  const contenders = lanes.map((lane, i) => [i, async () => (await time(lane, counts[i])) / counts[i]]);
  const measured = await interleave(Object.fromEntries(contenders), pace.rounds);
  // Again, for a kernel that is right only the first time.
  for (const lane of lanes) {
    if (!lane.isWorkload) await time(lane, 1);
    await verify(lane);
  }
  return new Map(lanes.map((lane, i) => [lane, { calls: counts[i], rounds: measured[i].rounds }]));
}
