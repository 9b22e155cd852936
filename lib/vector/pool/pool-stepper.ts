import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import { cpuInfo } from '../../kernels/cpu.js';
import { allocateBatch, type BatchArrays } from '../arrays.js';
import type { Settings } from '../settings.js';
import type { VectorSpec } from '../spec.js';
import { forEachStretch, Order, type Stepper } from '../stepper.js';
import { Mailbox } from './mailbox.js';
import { BLOCK_MS, Tally, Waiter, waitLong } from './waiting.js';
import { Watchdog } from './watchdog.js';
import { Workers } from './workers.js';

/** Each has objects of its own on a worker's heap. */
const MAX_COUNT = 2 ** 20;

/** Steps a module's environments, each worker a fixed stretch of them. No message is sent for a step. */
export class PoolStepper implements Stepper {
  readonly arrays: BatchArrays;
  failure: CoppiceError | undefined;
  private readonly shards: { first: number; end: number; mailbox: Mailbox }[];
  private readonly tally = new Tally();
  private readonly watchdog: Watchdog;
  private readonly maySpin: boolean;
  private readonly waiter: Waiter;
  /** Orders given to all workers, and those whose results were taken. Both wrap around. */
  private posted = 0;
  private taken = 0;
  /** The shard that `receive` asks next: they take turns, so that none is starved. */
  private turn = 0;

  private constructor(
    private readonly workers: Workers,
    readonly spec: VectorSpec,
    private readonly settings: Settings,
  ) {
    const { count, workers: shardCount, timeoutMs } = settings;
    this.arrays = allocateBatch(spec, count);
    this.shards = Array.from({ length: shardCount }, (_, shard) => {
      const [first, end] = [shard, shard + 1].map((edge) => Math.ceil((edge * count) / shardCount));
      return { first, end, mailbox: Mailbox.forEnvironments(end - first) };
    });
    this.maySpin = shardCount < cpuInfo().threads;
    this.waiter = new Waiter(this.maySpin);
    const mailboxes = this.shards.map(({ mailbox }) => mailbox);
    this.watchdog = new Watchdog(mailboxes, timeoutMs, (mailbox) => {
      const message = `${mailbox.describeCall()} did not return within ${timeoutMs} ms (timeoutMs)`;
      this.fail(workers.error('LIMIT_EXCEEDED', message));
    });
  }

  static async create(path: string, settings: Settings): Promise<PoolStepper> {
    check.integer('count (of a module)', settings.count, 1, MAX_COUNT);
    const config = cloneConfig(settings.config);
    const workers = await Workers.spawn(path, settings.workers, settings.timeoutMs);
    let stepper: PoolStepper | undefined;
    try {
      const spec = await workers.describe();
      if (settings.maxSteps !== undefined) spec.maxSteps = settings.maxSteps;
      stepper = new PoolStepper(workers, spec, settings);
      await stepper.start(config);
      return stepper;
    } catch (error) {
      await (stepper ? stepper.close() : workers.end());
      throw error;
    }
  }

  async run(order: Order, mask?: Uint8Array): Promise<void> {
    for (const { first, end, mailbox } of this.shards) {
      forEachStretch(mask, first, end, (start, stop) => this.post(mailbox, order, start, stop));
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

  close(): Promise<void> {
    this.fail(new CoppiceError('CLOSED', 'this VectorEnv is closed'));
    return this.workers.end();
  }

  private start(config: unknown): Promise<void> {
    const { spec, arrays, maySpin } = this;
    const common = { spec, arrays, maySpin, config, autoreset: this.settings.autoreset };
    const assignments = this.shards.map(({ first, end, mailbox }) => ({
      ...common,
      first,
      end,
      mailboxWords: mailbox.words,
      tallyWords: this.tally.words,
    }));
    return this.workers.start(assignments, (error) => this.fail(error));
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
      const watch = this.tally.watch(goal);
      if (!watch) return;
      if (performance.now() < briefUntil) this.waiter.waitBriefly(watch);
      else await this.watchdog.during(waitLong(watch));
    }
  }

  /** The first failure is the answer to every later call, since the environments' states are gone. */
  private fail(error: CoppiceError): void {
    if (this.failure) return;
    this.failure = error;
    this.watchdog.stop();
    this.tally.wake();
    void this.workers.end();
  }
}

function cloneConfig(config: unknown): unknown {
  try {
    return structuredClone(config);
  } catch {
    throw invalid('config', 'a value that structuredClone can copy', config);
  }
}
