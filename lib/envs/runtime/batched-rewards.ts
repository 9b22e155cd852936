// Many quick rewards in one trip to a worker. The trip costs far more than comparing two numbers does.

import type { RewardInput } from '../define.js';
import type { Outcome } from './call.js';
import type { EnvironmentRunner } from './runner.js';

const LARGEST_BATCH = 256;

interface Waiting {
  input: RewardInput<unknown>;
  signal: AbortSignal | undefined;
  resolve(outcome: Outcome<'reward'> | Promise<Outcome<'reward'>>): void;
}

/**
 * Only for rewards without side effects: when a batch hangs or ends its worker, its calls are made again one by one,
 * so that the fault is that of one row. A batch grows only while the worker gets through it within its time slice.
 */
export function withBatchedRewards(host: EnvironmentRunner, workers: number): EnvironmentRunner {
  const queue: Waiting[] = [];
  let size = 1;
  let trips = 0;
  let isDue = false;

  const alone = ({ input, signal }: Waiting) => host.call('reward', input, signal);

  async function send(batch: Waiting[]): Promise<void> {
    const inputs = batch.map(({ input }) => input);
    const reply = await host.call('rewards', { inputs }, batch[0].signal).catch(() => undefined);
    const outcomes = reply && 'value' in reply ? reply.value : undefined;
    const done = outcomes?.length ?? batch.length;
    if (!outcomes) size = 1;
    else size = done < batch.length ? done : Math.min(Math.max(size, 2 * done), LARGEST_BATCH);
    queue.unshift(...batch.slice(done));
    for (const [i, waiting] of batch.slice(0, done).entries()) {
      const outcome = outcomes?.[i];
      waiting.resolve(outcome && 'value' in outcome ? outcome : alone(waiting));
    }
  }

  function pump(): void {
    isDue = false;
    // One trip more than there are workers, so that none waits for this thread.
    while (queue.length > 0 && trips <= workers) {
      const other = queue.findIndex(({ signal }, i) => i === size || signal !== queue[0].signal);
      trips++;
      void send(queue.splice(0, other < 0 ? size : other)).finally(() => {
        trips--;
        pump();
      });
    }
  }

  const call: EnvironmentRunner['call'] = (method, input, signal) => {
    if (method !== 'reward') return host.call(method, input, signal);
    if (!isDue) setImmediate(pump);
    isDue = true;
    return new Promise((resolve) => queue.push({ input, signal, resolve } as Waiting));
  };
  return { ...host, call };
}
