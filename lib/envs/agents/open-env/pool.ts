import { setTimeout as sleep } from 'node:timers/promises';
import { INT32_MAX } from '../../../core/check.js';
import type { Row } from '../../../text/record.js';
import { aborted, Connection, failure, type Outcome } from './connection.js';
import type { Server } from './server.js';

const ASK_TIMEOUT_MS = 60_000;

/** The open connections to a server that has room for only so many. */
export class Pool {
  private readonly open = new Set<Connection>();
  /** Those between two steps, the longest idle first. */
  private readonly idle = new Map<string, Connection>();

  constructor(
    private readonly server: Server,
    private readonly settings: { connections: number; capacityWaitMs: number },
  ) {}

  /** A new connection and the outcome of its first request. Waits while the server is full. */
  async connect(
    type: 'reset' | 'step',
    data: Row,
    signal: AbortSignal,
  ): Promise<{ connection: Connection; outcome: Outcome }> {
    const { connections, capacityWaitMs } = this.settings;
    const deadline = performance.now() + capacityWaitMs;
    for (let pauseMs = 10; ; pauseMs = Math.min(2 * pauseMs, 500)) {
      // An episode that was never released must not keep its place for good.
      const [oldest] = this.idle.keys();
      if (oldest !== undefined && this.open.size >= connections) await this.close(this.take(oldest));

      const connection = await Connection.create(this.server);
      this.open.add(connection);
      const reply = await connection.request(type, data, signal).catch(async (error) => {
        await this.close(connection);
        throw error;
      });
      if (!('code' in reply)) return { connection, outcome: reply };
      await this.close(connection);
      if (reply.code !== 'CAPACITY_REACHED') throw this.server.error(failure(type, reply));
      if (performance.now() >= deadline) {
        const advice = `Lower connections (${connections}), or raise the server's max_concurrent_envs`;
        throw this.server.error(
          `still full after ${capacityWaitMs} ms (capacityWaitMs). ${advice}`,
          'LIMIT_EXCEEDED',
        );
      }
      await sleep(pauseMs, undefined, { signal }).catch(() => Promise.reject(aborted(signal)));
    }
  }

  /** The observation of an action that needs no episode. */
  async ask(action: Row): Promise<Row> {
    const signal = AbortSignal.timeout(
      Math.min(Math.ceil(this.settings.capacityWaitMs) + ASK_TIMEOUT_MS, INT32_MAX),
    );
    const { connection, outcome } = await this.connect('step', action, signal);
    await this.close(connection);
    return outcome.observation;
  }

  park(session: string, connection: Connection): void {
    this.idle.set(session, connection);
  }

  /** Of two forks with one session, only the first to ask gets it. */
  take(session: string): Connection | undefined {
    const connection = this.idle.get(session);
    this.idle.delete(session);
    return connection;
  }

  async close(connection: Connection | undefined): Promise<void> {
    if (connection && this.open.delete(connection)) await connection.close();
  }

  async closeIdle(): Promise<void> {
    await Promise.all([...this.idle.keys()].map((session) => this.close(this.take(session))));
  }
}
