// The environment of bench/tools.ts: a tool that waits for up to the task's `maxWaitMs`.
import { setTimeout as sleep } from 'node:timers/promises';
import { defineEnvironment } from 'coppice';

export default defineEnvironment<{ maxWaitMs: number; turns: number }>({
  async step({ task, turn, text, signal }) {
    if (task.maxWaitMs > 0) await sleep(Math.random() * task.maxWaitMs, undefined, { signal });
    return { messages: [{ role: 'tool', content: `${text.length}` }], done: turn + 1 === task.turns };
  },
});
