import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

export interface Child {
  /** One at a time. */
  ask<Reply>(request: object): Promise<Reply>;
  close(): Promise<void>;
}

/** A process that answers each line of JSON with one, and ends when its input does. */
export function startChild(command: string, args: string[], env: NodeJS.ProcessEnv = {}): Child {
  const child = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'], env: { ...process.env, ...env } });
  const ending = new Promise<string>((resolve) => {
    child.on('error', (error) => resolve(error.message));
    child.on('close', (code, signal) => resolve(`ended with ${signal ?? code}`));
  });
  child.stdin.on('error', () => {}); // `ending` says why
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    async ask(request) {
      child.stdin.write(`${JSON.stringify(request)}\n`);
      const line = await Promise.race([lines.next(), ending]);
      if (typeof line === 'string' || line.done)
        throw new Error(`${command} ${args.join(' ')}: ${await ending}`);
      return JSON.parse(line.value);
    },
    async close() {
      child.stdin.end();
      await ending;
    },
  };
}
