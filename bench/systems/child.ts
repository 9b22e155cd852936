// Systems in processes of their own, which answer each line of JSON with one, and end when their input does.
import { spawn } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath, pathToFileURL } from 'node:url';

const JITI = join(createRequire(import.meta.url).resolve('jiti/package.json'), '../lib/jiti-cli.mjs');
const inThisFolder = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export interface Child {
  readonly pid: number | undefined;
  /** One at a time. */
  ask<Reply>(request: object): Promise<Reply>;
  /** A later request starts another process. */
  close(): Promise<void>;
}

/** It starts at the first request, so that a system which is left out costs nothing. */
export function startChild(command: string, args: string[], env: NodeJS.ProcessEnv = {}): Child {
  const start = () => {
    const child = spawn(command, args, {
      stdio: ['pipe', 'pipe', 'inherit'],
      env: { ...process.env, ...env },
    });
    const ending = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(error.message));
      child.on('close', (code, signal) => resolve(`ended with ${signal ?? code}`));
    });
    child.stdin.on('error', () => {}); // `ending` says why
    return { child, ending, lines: createInterface(child.stdout)[Symbol.asyncIterator]() };
  };
  let running: ReturnType<typeof start> | undefined;
  return {
    get pid() {
      return running?.child.pid;
    },
    async ask(request) {
      running ??= start();
      running.child.stdin.write(`${JSON.stringify(request)}\n`);
      const line = await Promise.race([running.lines.next(), running.ending]);
      if (typeof line === 'string' || line.done)
        throw new Error(`${command} ${args.join(' ')}: ${await running.ending}`);
      return JSON.parse(line.value);
    },
    async close() {
      running?.child.stdin.end();
      await running?.ending;
      running = undefined;
    },
  };
}

export function startTypeScript(script: string, args: string[]): Child {
  return startChild(process.execPath, [JITI, inThisFolder(script), ...args]);
}

export function startPython(python: string, script: string, args: (string | number)[] = [], env = {}): Child {
  return startChild(python, [inThisFolder(script), ...args.map(String)], {
    PYTHONPATH: inThisFolder('../../python'),
    HF_HUB_OFFLINE: '1',
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
    TRL_EXPERIMENTAL_SILENCE: '1',
    ...env,
  });
}

/** The most memory that a process has held, where Linux tells. `maxRSS` would start at that of its parent. */
export function peakBytes(pid: number | undefined): number | undefined {
  const path = `/proc/${pid}/status`;
  if (!existsSync(path)) return undefined;
  return 1024 * Number(/^VmHWM:\s+(\d+)/m.exec(readFileSync(path, 'utf8'))?.[1]);
}

/** The public API of a built checkout, this one or another. */
export function importBuild(checkout: string): Promise<typeof import('../../lib/index.js')> {
  return import(pathToFileURL(resolve(checkout, 'dist/index.js')).href);
}

/** The child's side. */
export async function answerRequests<Request>(answer: (request: Request) => Promise<unknown>): Promise<void> {
  for await (const line of createInterface(process.stdin))
    console.log(JSON.stringify(await answer(JSON.parse(line))));
}
