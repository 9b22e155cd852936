// The contenders of bench/control.ts, behind one interface.
import { fileURLToPath } from 'node:url';
import { VectorEnv } from '../../lib/index.js';
import { timed } from '../measure.js';
import { type Child, startChild } from './child.js';

/** What one call gave. Row r is of environment ids[r], which takes action r of the next call. */
export interface Frame {
  ids: number[];
  observations: number[];
  rewards: number[];
  terminated: (number | boolean)[];
  truncated: (number | boolean)[];
}

export interface ControlSystem {
  /** The settings that tell it from others of its kind. */
  variant: string;
  /** Environments that one call steps. */
  batch: number;
  /** One call for each row of actions. */
  trace(actions: number[][]): Promise<Frame[]>;
  /** The seconds for `calls` calls, which take the rows of actions in turn. */
  time(actions: number[][], calls: number): Promise<number>;
  close?(): Promise<void>;
}

const threadsText = (threads: number) => (threads === 1 ? '1 thread' : `${threads} threads`);

export async function coppiceSystem(name: string, count: number, workers: number): Promise<ControlSystem> {
  const envs = await VectorEnv.create(name, { count, workers, seed: 0 });
  await envs.reset();
  const ids = Array.from({ length: count }, (_, env) => env);
  return {
    variant: threadsText(workers),
    batch: count,
    async trace(actions) {
      const frames: Frame[] = [];
      for (const row of actions) {
        const { observations, rewards, terminated, truncated } = await envs.step(Int32Array.from(row));
        frames.push({
          ids,
          observations: [...observations],
          rewards: [...rewards],
          terminated: [...terminated],
          truncated: [...truncated],
        });
      }
      return frames;
    },
    async time(actions, calls) {
      const rows = actions.map((row) => Int32Array.from(row));
      const { seconds } = await timed(async () => {
        for (let call = 0; call < calls; call++) await envs.step(rows[call % rows.length]);
      });
      return seconds;
    },
    close: () => envs.close(),
  };
}

export function startPeers(python: string, count: number): Child {
  return startChild(python, [fileURLToPath(new URL('control_child.py', import.meta.url)), `${count}`]);
}

/** For EnvPool, a `batch` below the number of environments means its asynchronous mode. */
export function peerSystem(
  peers: Child,
  settings: { kind: 'numpy' | 'sync' | 'envpool'; threads: number; batch: number },
): ControlSystem {
  const { kind, threads, batch } = settings;
  return {
    variant: threadsText(threads) + (kind === 'envpool' ? `, batches of ${batch}` : ''),
    batch,
    trace: (actions) => peers.ask({ ...settings, actions }),
    time: (actions, calls) => peers.ask({ ...settings, actions, calls }),
  };
}
