import type { Piscina } from 'piscina';
import { CoppiceError, type ErrorCode, messageOf } from '../../core/errors.js';
import { packagePath } from '../../core/package.js';
import type { VectorSpec } from '../spec.js';
import type { Assignment, Failure } from './worker.js';

/** For the workers to start and import the module, unless `timeoutMs` is longer. */
const LOAD_TIMEOUT_MS = 60_000;
/** A thread that is blocked in native code cannot be ended, so `end` waits no longer than this. */
const EXIT_TIMEOUT_MS = 1000;

/** Resolves as `work` does, or with what `onLate` gives after `timeoutMs`. */
async function within<T>(timeoutMs: number, work: Promise<T>, onLate: () => T): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise((resolve) => {
    timer = setTimeout(resolve, timeoutMs);
  });
  try {
    return await Promise.race([work, late.then(onLate)]);
  } finally {
    clearTimeout(timer);
  }
}

/** The threads that run one module, from their start to their end. */
export class Workers {
  private ending: Promise<void> | undefined;

  private constructor(
    private readonly pool: Piscina,
    private readonly path: string,
    private readonly count: number,
    private readonly timeoutMs: number,
  ) {}

  static async spawn(path: string, count: number, timeoutMs: number): Promise<Workers> {
    const { Piscina } = await import('piscina'); // Only now, or every worker would import it too.
    const pool = new Piscina({
      filename: packagePath('dist/vector/pool/worker.js'),
      name: 'start',
      minThreads: count,
      maxThreads: count,
      atomics: 'disabled', // or Piscina would block a worker that has no task
      recordTiming: false,
    });
    pool.on('error', () => {}); // Each thread's own events say more.
    return new Workers(pool, path, count, timeoutMs);
  }

  /** Loads the module in all of them. */
  async describe(): Promise<VectorSpec> {
    const [spec] = await this.runEach<VectorSpec>('describe', new Array(this.count).fill(this.path));
    return spec;
  }

  /** Gives each its shard. From here on their environments' states live in them, so none may be lost. */
  async start(shards: Omit<Assignment, 'path'>[], onFailure: (error: CoppiceError) => void): Promise<void> {
    const died = (reason: string, cause?: unknown): void =>
      onFailure(this.error('INVALID_ENVIRONMENT', `a worker died: ${reason}`, cause));
    for (const thread of this.pool.threads) {
      thread.on('error', (error) => died(messageOf(error), error));
      thread.on('exit', (code) => died(`it exited with code ${code}`));
    }
    this.pool.on('message', (sent?: Partial<Failure>) => {
      if (!sent?.vectorFailure) return;
      const { code, message, stack } = sent.vectorFailure;
      onFailure(this.error(code, message, stack));
    });
    await this.runEach(
      'start',
      shards.map((shard) => ({ ...shard, path: this.path })),
    );
  }

  end(): Promise<void> {
    this.ending ??= within(
      EXIT_TIMEOUT_MS,
      this.pool.destroy().catch(() => {}),
      () => {},
    );
    return this.ending;
  }

  error(code: ErrorCode, message: string, cause?: unknown): CoppiceError {
    return new CoppiceError(code, `${this.path}: ${message}`, cause === undefined ? undefined : { cause });
  }

  /** A worker takes one task at a time, so tasks that are given at once go to one each. */
  private async runEach<Result>(name: string, tasks: unknown[]): Promise<Result[]> {
    const timeoutMs = Math.max(this.timeoutMs, LOAD_TIMEOUT_MS);
    try {
      return await within(timeoutMs, Promise.all(tasks.map((task) => this.pool.run(task, { name }))), () => {
        throw new Error(`it was still loading after ${timeoutMs} ms`);
      });
    } catch (cause) {
      throw this.error(
        'INVALID_ENVIRONMENT',
        `cannot load this vector environment: ${messageOf(cause)}`,
        cause,
      );
    }
  }
}
