import { type ChildProcess, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { packagePath } from '../../../core/package.js';
import { aborted } from '../../sandbox/sandbox.js';

const HARNESS = packagePath('python/harness/reward_file.py');

/** The Python process that holds a reward file. It takes one request at a time. */
export class RewardProcess {
  private readonly child: ChildProcess;
  private readonly channel: Socket | undefined;
  private pending: { resolve(line: string): void; reject(error: Error): void } | undefined;
  private ending: Error | undefined;

  constructor(python: string) {
    // Its prints go through our stderr, which shows control characters as text. Descriptor 4 carries nothing:
    // when it closes, as it does however this thread ends, the harness kills its process group.
    this.child = spawn(python, ['-u', HARNESS], {
      detached: true,
      stdio: ['ignore', 'pipe', 2, 'pipe', 'pipe'],
    });
    this.child.on('error', (error) =>
      this.end(new Error(`python: cannot run '${python}' (${error.message})`)),
    );
    this.child.on('exit', (code, signal) => {
      this.end(new Error(`'${python}' ended with ${signal ?? `exit code ${code}`}`));
    });
    const [, prints, , channel, lifeline] = (this.child.stdio ?? []) as (Socket | undefined)[];
    for (const socket of [prints, channel, lifeline]) socket?.on('error', () => {}).unref();
    prints?.setEncoding('utf8').on('data', (text) => process.stderr.write(text));
    this.channel = channel;
    if (!this.channel) return; // it could not be started, and 'error' follows
    createInterface({ input: this.channel })
      .on('line', (line) => this.pending?.resolve(line))
      .on('error', () => {});
  }

  get hasEnded(): boolean {
    return this.ending !== undefined;
  }

  /** An abort ends the process, since nothing else stops a reward that hangs. */
  async request<Result>(request: object, signal?: AbortSignal): Promise<Result> {
    if (signal?.aborted) throw aborted();
    if (this.ending) throw this.ending;
    const abort = () => this.end();
    signal?.addEventListener('abort', abort);
    this.child.ref();
    try {
      const line = await new Promise<string>((resolve, reject) => {
        this.pending = { resolve, reject };
        this.channel?.write(`${JSON.stringify(request, forPython)}\n`);
      });
      const { result, error } = JSON.parse(line);
      if (error !== undefined) throw new Error(error);
      return result;
    } finally {
      this.pending = undefined;
      this.child.unref();
      signal?.removeEventListener('abort', abort);
    }
  }

  end(reason: Error = aborted()): void {
    this.ending ??= reason;
    this.child.kill('SIGKILL');
    for (const stream of this.child.stdio?.slice(3) ?? []) stream?.destroy();
    this.pending?.reject(this.ending);
  }
}

function forPython(_: string, value: unknown): unknown {
  if (typeof value === 'bigint') return { $bigint: `${value}` };
  return ArrayBuffer.isView(value) ? Array.from(value as Uint8Array) : (value ?? null);
}
