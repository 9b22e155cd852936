// Episodes as plain data. One whose connection is gone gets a new one, and its actions are replayed.

import { randomUUID } from 'node:crypto';
import { describe } from '../../../core/errors.js';
import { shortHashOf } from '../../../core/hash.js';
import type { Row } from '../../../text/record.js';
import { type Connection, failure, type Reply } from './connection.js';
import type { Pool } from './pool.js';
import type { Server } from './server.js';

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

export class Sessions {
  constructor(
    private readonly server: Server,
    private readonly pool: Pool,
    /** The codes of errors that are the policy's fault, after which the episode goes on. */
    private readonly rejections: readonly string[],
    private readonly toResult: (reply: Reply) => Result,
  ) {}

  async start(reset: Row, signal: AbortSignal): Promise<Progress> {
    const { connection, outcome } = await this.pool.connect('reset', reset, signal);
    return this.advance(connection, async () => {
      const result = this.toResult(outcome);
      return { result, state: { reset, actions: [], digests: [digest(result)], session: randomUUID() } };
    });
  }

  async act(from: OpenEnvState, action: Row, signal: AbortSignal): Promise<Progress> {
    const live = this.pool.take(from.session);
    const { connection, outcome } = live
      ? { connection: live }
      : await this.pool.connect('reset', from.reset, signal);
    return this.advance(connection, async () => {
      if (outcome) {
        this.confirm(this.toResult(outcome), from, 0);
        for (const [i, earlier] of from.actions.entries()) {
          this.confirm(await this.step(connection, earlier, signal), from, i + 1);
        }
      }
      const result = await this.step(connection, action, signal);
      const state = {
        reset: from.reset,
        actions: [...from.actions, action],
        digests: [...from.digests, digest(result)],
        session: randomUUID(),
      };
      return { result, state };
    });
  }

  /** Leaves the connection to a fork that has moved on with it. */
  async release(state: OpenEnvState): Promise<void> {
    await this.pool.close(this.pool.take(state.session));
  }

  /** Parks the connection at the state that the work reaches, or closes it if the work fails. */
  private async advance(connection: Connection, work: () => Promise<Progress>): Promise<Progress> {
    try {
      const progress = await work();
      this.pool.park(progress.state.session, connection);
      return progress;
    } catch (error) {
      await this.pool.close(connection);
      throw error;
    }
  }

  private async step(connection: Connection, action: Row, signal: AbortSignal): Promise<Result> {
    const reply = await connection.request('step', action, signal);
    if ('code' in reply && !this.rejections.includes(reply.code))
      throw this.server.error(failure('step', reply));
    return this.toResult(reply);
  }

  private confirm(result: Result, { digests }: OpenEnvState, index: number): void {
    if (digest(result) === digests[index]) return;
    throw this.server.error(
      `the replay diverged at ${index === 0 ? 'the reset' : `action ${index}`}, which now gives ${describe(result)}. ` +
        'To fork or resume, the environment must depend only on its seed and its actions',
      'RUN_MISMATCH',
    );
  }
}

function digest({ text, reward, done }: Result): string {
  return shortHashOf([text, reward, done]);
}
