// The units that a worker holds of one job. BullMQ passes a unit on when its holder stops renewing the lock.
import { randomUUID } from 'node:crypto';
import { type Job, Worker } from 'bullmq';
import { type Connection, pause } from './connection.js';
import { type Announcement, decode, PREFIX, type Reply } from './protocol.js';

const POLL_MS = 50;

// A worker that dies takes all its units with it, and any of them may be the cause. So after two deaths a unit runs
// with no other beside it, and only one that goes on killing is given up.
const DEATHS_BEFORE_ISOLATION = 2;
const DEATHS_BEFORE_GIVING_UP = 4;

export interface Held {
  unit: unknown;
  id: string;
  token: string;
  job: Job<string>;
}

export class Consumer {
  private readonly held = new Set<Held>();
  private readonly worker: Worker<string>;
  private readonly renewal: NodeJS.Timeout;

  constructor(
    private readonly connection: Connection,
    { id, timeoutMs }: Announcement,
    private readonly send: (reply: Reply) => Promise<unknown>,
    /** After this, nothing waits for Redis. */
    private readonly ended: AbortSignal,
  ) {
    const lockDuration = Math.ceil(timeoutMs);
    this.worker = new Worker(id, null, {
      connection: connection.redis,
      prefix: PREFIX,
      skipVersionCheck: true,
      lockDuration,
      stalledInterval: Math.ceil(timeoutMs / 4),
      maxStalledCount: Number.MAX_SAFE_INTEGER,
    });
    this.worker.on('error', () => {}); // the connection reports them
    this.worker.startStalledCheckTimer().catch(() => {});
    this.renewal = setInterval(() => {
      if (this.size === 0 || connection.trouble) return;
      const column = (key: 'id' | 'token') => [...this.held].map((each) => each[key]);
      this.worker.extendJobLocks(column('id'), column('token'), lockDuration).catch(() => {});
    }, timeoutMs / 4);
  }

  get size(): number {
    return this.held.size;
  }

  /** Takes a unit only when asked for one, and none after `closing` has aborted. */
  async *units(closing: AbortSignal): AsyncGenerator<Held> {
    while (!closing.aborted) {
      const token = randomUUID();
      const take = () => this.worker.getNextJob(token, { block: false });
      const job = await this.connection.persist(take, this.ended);
      if (!job?.id) {
        await pause(POLL_MS, closing);
        continue;
      }
      // Only its id is left, as when Redis evicts keys. If the job still wants it, it will come again.
      if (typeof job.data !== 'string') {
        job.moveToCompleted(null, token, false).catch(() => {});
        continue;
      }
      const held = { unit: decode(Buffer.from(job.data, 'base64')), id: job.id, token, job };
      this.held.add(held);
      if (job.stalledCounter >= DEATHS_BEFORE_GIVING_UP) {
        await this.finish(held, { type: 'abandoned', unit: held.id });
      } else if (job.stalledCounter >= DEATHS_BEFORE_ISOLATION) {
        while (this.size > 1 && !closing.aborted) await pause(POLL_MS, closing);
        if (!closing.aborted) yield held;
        while (this.size > 0 && !closing.aborted) await pause(POLL_MS, closing);
      } else yield held;
    }
  }

  async finish(held: Held, reply: Reply): Promise<void> {
    await this.connection.persist(() => this.send(reply), this.ended);
    if (this.ended.aborted) return;
    this.held.delete(held);
    // It fails if the lock has lapsed. Then the unit is computed twice, and the job keeps one result.
    held.job.moveToCompleted(null, held.token, false).catch(() => {});
  }

  /** Hands back what is unfinished, so that others need not wait for the locks to lapse. */
  async close(): Promise<void> {
    clearInterval(this.renewal);
    await this.connection.briefly(() =>
      Promise.allSettled([...this.held].map(({ job, token }) => job.moveToWait(token))),
    );
    const closing = this.worker.close(true).catch(() => {});
    await this.connection.briefly(() => closing);
  }
}
