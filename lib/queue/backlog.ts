import { Queue } from 'bullmq';
import type { Redis } from 'ioredis';
import { encode, type Finished, PREFIX } from './protocol.js';

const MAX_BYTES = 256 * 2 ** 20;

/** The units that have been read and not answered. This is the record; Redis holds a copy, which it may lose. */
export class Backlog<Item extends { unit: unknown }> {
  private readonly entries = new Map<string, Finished<Item, never> & { data: string }>();
  private readonly unposted = new Set<string>();
  private readonly queue: Queue<string>;
  private bytes = 0;
  private count = 0;

  constructor(redis: Redis, jobId: string) {
    this.queue = new Queue(jobId, {
      connection: redis,
      prefix: PREFIX,
      skipVersionCheck: true,
      skipWaitingForReady: true,
      skipMetasUpdate: true,
      defaultJobOptions: { removeOnComplete: true },
    });
    this.queue.on('error', () => {}); // the connection reports them
  }

  get size(): number {
    return this.entries.size;
  }

  hasRoom(window: number): boolean {
    return this.size < window && this.bytes < MAX_BYTES;
  }

  /** Only its unit goes to Redis. */
  add(item: Item): void {
    const index = this.count++;
    const data = encode(item.unit).toString('base64');
    const id = `unit-${index}`;
    this.entries.set(id, { index, item, data });
    this.unposted.add(id);
    this.bytes += data.length;
  }

  /** Undefined if the unit has been answered before. */
  settle(id: string): Finished<Item, never> | undefined {
    const entry = this.entries.get(id);
    this.entries.delete(id);
    this.unposted.delete(id);
    this.bytes -= entry?.data.length ?? 0;
    return entry;
  }

  /** May be repeated: BullMQ ignores an id that it holds. */
  async post(): Promise<void> {
    const ids = [...this.unposted];
    if (ids.length === 0) return;
    await this.queue.addBulk(
      ids.map((jobId) => ({ name: 'unit', data: this.entries.get(jobId)?.data ?? '', opts: { jobId } })),
    );
    for (const id of ids) this.unposted.delete(id);
  }

  /** Those that neither wait nor are held. A worker replies before it lets go, so each is answered or lost. */
  async missing(): Promise<string[]> {
    const present = new Set(await this.queue.getRanges(['waiting', 'active'], 0, -1));
    return [...this.entries.keys()].filter((id) => !present.has(id));
  }

  /** Has those that are still unanswered posted again. */
  async repost(ids: readonly string[]): Promise<void> {
    const lost = ids.filter((id) => this.entries.has(id));
    for (const id of lost) this.unposted.add(id);
    // BullMQ would take what is left of one for the unit itself.
    await Promise.all(lost.map((id) => this.queue.remove(id)));
  }
}
