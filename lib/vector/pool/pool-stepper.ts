import { CoppiceError, type ErrorCode, invalid, messageOf } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { Threads } from '../../envs/runtime/threads.js';
import { cpuInfo } from '../../kernels/device.js';
import { allocateBatch, type BatchArrays } from '../arrays.js';
import type { VectorSpec } from '../define.js';
import { forEachRange, Order, type Stepper, type VectorSettings } from '../stepper.js';
import { Mailbox } from './mailbox.js';
import { BLOCK_MS, DoneCounter, Waiter, waitLong } from './waiting.js';
import type * as api from './worker.js';

/** Each has objects of its own on a worker's heap. */
const MAX_COUNT = 2 ** 20;
/** For the workers to start and import the module, unless `timeoutMs` is longer. */
const LOAD_TIMEOUT_MS = 60_000;
const MAX_WATCH_INTERVAL_MS = 1000;

/** Steps a module's environments, each worker a fixed range of them. No message is sent for a step. */
export class PoolStepper implements Stepper {
  /** These two are known once the module is loaded. */
  spec!: VectorSpec;
  arrays!: BatchArrays;
  failure: CoppiceError | undefined;
  private readonly shards: { first: number; end: number; mailbox: Mailbox }[];
  private readonly threads: Threads<typeof api, api.ShardFailure>;
  private readonly doneCounter = new DoneCounter();
  private readonly watchdog: NodeJS.Timeout;
  private readonly waiter: Waiter;
  /** Orders given to all workers, and those whose results were taken. Both wrap around. */
  private posted = 0;
  private taken = 0;
  /** The shard that `receive` asks next: they take turns, so that none is starved. */
  private turn = 0;

  private constructor(
    private readonly path: string,
    private readonly settings: VectorSettings,
  ) {
    const { count } = settings;
    const workers = Math.min(settings.workers, count);
    this.shards = Array.from({ length: workers }, (_, shard) => {
      const [first, end] = [shard, shard + 1].map((edge) => Math.ceil((edge * count) / workers));
      return { first, end, mailbox: Mailbox.forEnvironments(end - first) };
    });
    this.threads = new Threads('dist/vector/pool/worker.js', {
      count: workers,
      onNotice: ({ code, message, stack }) => this.fail(this.error(code, message, stack)),
      onDeath: (cause) =>
        this.fail(this.error('INVALID_ENVIRONMENT', `a worker died: ${messageOf(cause)}`, cause)),
    });
    this.waiter = new Waiter(workers < cpuInfo().logicalCpus);
    this.watchdog = this.watchForHangs();
  }

  static async create(path: string, settings: VectorSettings): Promise<PoolStepper> {
    s.parse('count (of a module)', s.integer(1, MAX_COUNT), settings.count);
    const stepper = new PoolStepper(path, { ...settings, config: cloneConfig(settings.config) });
    await stepper.start().catch((error) => stepper.close().then(() => Promise.reject(error)));
    return stepper;
  }

  async run(order: Order, mask?: Uint8Array): Promise<void> {
    for (const { first, end, mailbox } of this.shards) {
      forEachRange(mask, first, end, (start, stop) => this.post(mailbox, order, start, stop));
      mailbox.flush();
      mailbox.takeAll();
    }
    this.taken = this.posted;
    await this.waitFor(this.posted);
  }

  send(ids: Int32Array): void {
    if (this.failure) throw this.failure;
    const { shards } = this;
    for (const env of ids) {
      const { mailbox } = shards[Math.floor((env * shards.length) / this.settings.count)];
      this.post(mailbox, Order.step, env, env + 1);
    }
    for (const { mailbox } of shards) mailbox.flush();
  }

  async receive(ids: Int32Array): Promise<void> {
    this.taken = (this.taken + ids.length) | 0;
    await this.waitFor(this.taken);
    for (let row = 0; row < ids.length; this.turn = (this.turn + 1) % this.shards.length) {
      const env = this.shards[this.turn].mailbox.take();
      if (env >= 0) ids[row++] = env;
    }
  }

  async close(): Promise<void> {
    this.fail(new CoppiceError('CLOSED', 'this VectorEnv is closed'));
    await this.threads.end();
  }

  private async start(): Promise<void> {
    const { shards, threads } = this;
    const { count, maxSteps, timeoutMs, config, autoreset } = this.settings;
    const awaitAll = <Result>(calls: Promise<Result>[]) =>
      threads.loadWithin(Math.max(timeoutMs, LOAD_TIMEOUT_MS), Promise.all(calls)).catch((cause) => {
        const message = `cannot load this vector environment: ${messageOf(cause)}`;
        throw this.error('INVALID_ENVIRONMENT', message, cause);
      });

    const [spec] = await awaitAll(shards.map(() => threads.call('load', this.path)));
    if (maxSteps !== undefined) spec.maxSteps = maxSteps;
    this.spec = spec;
    this.arrays = allocateBatch(spec, count);
    const plan = { spec, arrays: this.arrays, config, autoreset };
    const waiting = { maySpin: this.waiter.maySpin, counterWords: this.doneCounter.words };
    const starts = shards.map(({ first, end, mailbox }) =>
      threads.call('start', { ...plan, ...waiting, first, end, mailboxWords: mailbox.words }),
    );
    await awaitAll(starts);
  }

  /** Finds a worker that has been in one call for `timeoutMs`. A call costs it nothing: it only looks at intervals. */
  private watchForHangs(): NodeJS.Timeout {
    const { timeoutMs } = this.settings;
    const seen = this.shards.map(() => ({ progress: null as string | null, since: 0 }));
    const look = () => {
      const now = performance.now();
      for (const [i, { mailbox }] of this.shards.entries()) {
        const progress = mailbox.progress();
        if (progress === null || progress !== seen[i].progress) seen[i] = { progress, since: now };
        if (now - seen[i].since < timeoutMs) continue;
        const message = `${mailbox.describeCall()} did not return within ${timeoutMs} ms (timeoutMs)`;
        this.fail(this.error('LIMIT_EXCEEDED', message));
      }
    };
    return setInterval(look, Math.min(timeoutMs / 4, MAX_WATCH_INTERVAL_MS)).unref();
  }

  private post(mailbox: Mailbox, order: Order, first: number, end: number): void {
    mailbox.post(order, first, end);
    this.posted = (this.posted + 1) | 0;
  }

  private async waitFor(goal: number): Promise<void> {
    await undefined; // What the caller does before it awaits runs beside the workers.
    const briefUntil = performance.now() + BLOCK_MS;
    for (;;) {
      if (this.failure) throw this.failure;
      const watch = this.doneCounter.watch(goal);
      if (!watch) return;
      if (performance.now() < briefUntil) this.waiter.waitBriefly(watch);
      else {
        this.watchdog.ref(); // keeps the process alive
        await waitLong(watch);
        this.watchdog.unref();
      }
    }
  }

  /** The first failure is the answer to every later call, since the environments' states are gone. */
  private fail(error: CoppiceError): void {
    if (this.failure) return;
    this.failure = error;
    clearInterval(this.watchdog);
    this.doneCounter.wake();
    void this.threads.end(messageOf(error));
  }

  private error(code: ErrorCode, message: string, cause?: unknown): CoppiceError {
    return new CoppiceError(code, `${this.path}: ${message}`, cause === undefined ? undefined : { cause });
  }
}

function cloneConfig(config: unknown): unknown {
  try {
    return structuredClone(config);
  } catch {
    throw invalid('config', 'a value that structuredClone can copy', config);
  }
}
