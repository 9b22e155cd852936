// Episodes as plain data, over the few connections that a server has room for. An episode whose connection is gone
// gets a new one, and its actions are replayed.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe } from '../../../core/errors.js';
import { shortHashOf } from '../../../core/hash.js';
import * as s from '../../../core/schema.js';
import type { Row } from '../../../text/record.js';
import type { Connection, Reply, Server } from './client.js';
import { abortedWait } from './client.js';
import type { OpenEnvSettings } from './options.js';

/** All that it takes to rebuild an episode. */
export interface OpenEnvState {
  /** What the reset was sent, with its seed. */
  reset: Row;
  /** Rejected ones too: an environment may have changed before it threw. */
  actions: Row[];
  /** Of the result of the reset, then of each action. */
  digests: string[];
  /** Claims the connection that was left at this point. Random, since equal histories could hide unequal secrets. */
  session: string;
}

/** A reply as the policy gets it. A replay must give it again. */
export interface Result {
  text: string;
  reward: number;
  done: boolean;
}

interface Progress {
  state: OpenEnvState;
  result: Result;
}

const ASK_TIMEOUT_MS = 60_000;

const digest = ({ text, reward, done }: Result) => shortHashOf([text, reward, done]);

export class Sessions {
  private readonly open = new Set<Connection>();
  /** The connections that are between two steps, by session, the longest idle first. */
  private readonly idle = new Map<string, Connection>();

  constructor(
    private readonly server: Server,
    private readonly options: OpenEnvSettings,
    private readonly toResult: (reply: Reply) => Result,
  ) {}

  async start(reset: Row, signal: AbortSignal): Promise<Progress> {
    const [connection, first] = await this.connect('reset', reset, signal);
    return this.advance(connection, { reset, actions: [], digests: [] }, () => this.toResult(first));
  }

  async act(from: OpenEnvState, action: Row, signal: AbortSignal): Promise<Progress> {
    const live = this.take(from.session);
    const [connection, first] = live ? [live] : await this.connect('reset', from.reset, signal);
    return this.advance(connection, { ...from, actions: [...from.actions, action] }, async () => {
      if (first) {
        this.confirm(this.toResult(first), from, 0);
        for (const [i, earlier] of from.actions.entries()) {
          this.confirm(await this.step(connection, earlier, signal), from, i + 1);
        }
      }
      return this.step(connection, action, signal);
    });
  }

  /** The observation of an action that needs no episode. */
  async ask(action: Row): Promise<Row> {
    const timeoutMs = Math.min(Math.ceil(this.options.capacityWaitMs) + ASK_TIMEOUT_MS, s.INT32_MAX);
    const [connection, { observation }] = await this.connect('step', action, AbortSignal.timeout(timeoutMs));
    await this.close(connection);
    return observation;
  }

  /** Leaves the connection to a fork that has moved on with it. */
  release(session: string): Promise<void> {
    return this.close(this.take(session));
  }

  async releaseAll(): Promise<void> {
    await Promise.all([...this.idle.keys()].map((session) => this.release(session)));
  }

  /** A new connection and the reply to its first request. Waits while the server is full. */
  private async connect(type: 'reset' | 'step', data: Row, signal: AbortSignal) {
    const { connections, capacityWaitMs } = this.options;
    const { default: WebSocket } = await import('ws');
    const deadline = performance.now() + capacityWaitMs;
    for (let pauseMs = 10; ; pauseMs = Math.min(2 * pauseMs, 500)) {
      // An episode that was never released must not keep its place for good.
      const [oldest] = this.idle.keys();
      if (oldest !== undefined && this.open.size >= connections) await this.release(oldest);

      const connection = this.server.connect(WebSocket);
      this.open.add(connection);
      const reply = await this.closeOnError(connection, () => connection.request(type, data, signal));
      if (!('code' in reply)) return [connection, reply] as const;
      await this.close(connection);
      if (reply.code !== 'CAPACITY_REACHED')
        throw this.server.error(`the ${type} failed with ${reply.code}: ${reply.message}`);
      if (performance.now() >= deadline) {
        const problem = `still full after ${capacityWaitMs} ms (capacityWaitMs)`;
        const advice = `Lower connections (${connections}), or raise the server's max_concurrent_envs`;
        throw this.server.error(`${problem}. ${advice}`, 'LIMIT_EXCEEDED');
      }
      await sleep(pauseMs, undefined, { signal }).catch(() => Promise.reject(abortedWait(signal)));
    }
  }

  /** Adds the result of the work to the history, and leaves the connection idle under a new session. */
  private async advance(
    connection: Connection,
    history: Omit<OpenEnvState, 'session'>,
    work: () => Result | Promise<Result>,
  ): Promise<Progress> {
    const result = await this.closeOnError(connection, work);
    const state = { ...history, digests: [...history.digests, digest(result)], session: randomUUID() };
    this.idle.set(state.session, connection);
    return { result, state };
  }

  /** After an error that is the policy's fault, the episode goes on. */
  private async step(connection: Connection, action: Row, signal: AbortSignal): Promise<Result> {
    const reply = await connection.request('step', action, signal);
    const tolerated = ['VALIDATION_ERROR', this.options.tolerateStepErrors && 'EXECUTION_ERROR'];
    if (!('code' in reply) || tolerated.includes(reply.code)) return this.toResult(reply);
    throw this.server.error(`the step failed with ${reply.code}: ${reply.message}`);
  }

  private confirm(result: Result, { digests }: OpenEnvState, index: number): void {
    if (digest(result) === digests[index]) return;
    throw this.server.error(
      `the replay diverged at ${index === 0 ? 'the reset' : `action ${index}`}, which now gives ${describe(result)}. ` +
        'To fork or resume, the environment must depend only on its seed and its actions',
      'RUN_MISMATCH',
    );
  }

  /** Of two forks with one session, only the first to ask gets its connection. */
  private take(session: string): Connection | undefined {
    const connection = this.idle.get(session);
    this.idle.delete(session);
    return connection;
  }

  private async closeOnError<T>(connection: Connection, work: () => T | Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      await this.close(connection);
      throw error;
    }
  }

  private async close(connection: Connection | undefined): Promise<void> {
    if (connection && this.open.delete(connection)) await connection.close();
  }
}
