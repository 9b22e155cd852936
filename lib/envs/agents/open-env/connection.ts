// One WebSocket to an OpenEnv server, and so one environment on it.
import type WebSocket from 'ws';
import { CoppiceError, describe, messageOf } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import type { Server } from './server.js';

export interface Outcome {
  observation: Row;
  /** The server's null means that nothing was earned, so it is 0 here. */
  reward: number;
  done: boolean;
}

export interface Refusal {
  code: string;
  message: string;
}

export type Reply = Outcome | Refusal;

const CLOSE_TIMEOUT_MS = 2000;

export class Connection {
  /** A full server speaks first, so a message may come before its request is sent. */
  private readonly inbox: string[] = [];
  private readonly closed: Promise<void>;
  private ending: string | undefined;
  private wake = () => {};

  private constructor(
    private readonly socket: WebSocket,
    private readonly server: Server,
  ) {
    socket.on('open', () => this.wake());
    socket.on('message', (data) => {
      this.inbox.push(String(data));
      this.wake();
    });
    socket.on('error', (error) => {
      this.ending ??= `the connection failed (${messageOf(error)})`;
    });
    this.closed = new Promise((resolve) => {
      socket.on('close', (code) => {
        this.ending ??= `the connection was closed (code ${code})`;
        this.wake();
        resolve();
      });
    });
  }

  static async create(server: Server): Promise<Connection> {
    const { default: Socket } = await import('ws');
    return new Connection(new Socket(server.socketUrl, { headers: server.headers() }), server);
  }

  /** One at a time. An abort ends the connection, since the server's state is then unknown. */
  async request(type: 'reset' | 'step', data: Row, signal: AbortSignal): Promise<Reply> {
    const { socket } = this;
    await this.until(() => socket.readyState !== socket.CONNECTING, signal);
    if (socket.readyState === socket.OPEN) socket.send(JSON.stringify({ type, data }, withBigints));
    await this.until(() => this.inbox.length > 0 || this.ending !== undefined, signal);
    const text = this.inbox.shift();
    if (text === undefined) throw this.server.error(`${this.ending} during a ${type}`);
    const reply = toReply(text);
    if (!reply) throw this.server.error(`expected an observation or an error, got ${describe(text)}`);
    return reply;
  }

  /** The server hangs up once it has freed the environment's place, so the next episode finds room. */
  async close(): Promise<void> {
    const timer = setTimeout(() => this.socket.terminate(), CLOSE_TIMEOUT_MS);
    if (this.socket.readyState === this.socket.OPEN) this.socket.send('{"type":"close"}');
    else this.socket.terminate();
    await this.closed;
    clearTimeout(timer);
  }

  private async until(isReady: () => boolean, signal: AbortSignal): Promise<void> {
    const onAbort = () => this.wake();
    signal.addEventListener('abort', onAbort);
    while (!signal.aborted && !isReady()) {
      await new Promise<void>((resolve) => {
        this.wake = resolve;
      });
    }
    signal.removeEventListener('abort', onAbort);
    if (!signal.aborted) return;
    this.socket.terminate();
    throw aborted(signal);
  }
}

export function failure(type: string, { code, message }: Refusal): string {
  return `the ${type} failed with ${code}: ${message}`;
}

export function aborted(signal: AbortSignal): CoppiceError {
  return new CoppiceError('ABORTED', 'stopped waiting for the OpenEnv server', { cause: signal.reason });
}

/** Parquet gives a row's integers as bigints. */
function withBigints(_: string, value: unknown): unknown {
  if (typeof value !== 'bigint') return value;
  return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
}

function toReply(text: string): Reply | undefined {
  let message: unknown;
  try {
    message = JSON.parse(text);
  } catch {
    return undefined;
  }
  if (!isRow(message) || !isRow(message.data)) return undefined;
  if (message.type === 'error') return { code: String(message.data.code), message: reasonOf(message.data) };
  const { observation, reward = null, done } = message.data;
  const isReward = reward === null || typeof reward === 'number' || typeof reward === 'boolean';
  if (message.type !== 'observation' || !isRow(observation) || !isReward) return undefined;
  return { observation, reward: Number(reward), done: done === true };
}

/** Pydantic's list says which field is wrong, where the message is only "Invalid message". */
function reasonOf({ message, errors }: Row): string {
  const details = (Array.isArray(errors) ? errors : []).filter(isRow);
  return (
    details.map(({ loc, msg }) => `${[loc].flat().join('.') || 'action'}: ${msg}`).join('; ') ||
    String(message)
  );
}
