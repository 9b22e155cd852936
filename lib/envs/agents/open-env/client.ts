// An OpenEnv server, and a WebSocket to it, which holds one environment.

import type WebSocket from 'ws';
import { CoppiceError, describe, type ErrorCode, invalid, messageOf } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import type { OpenEnvSettings } from './options.js';

export interface Observed {
  observation: Row;
  /** The server's null means that nothing was earned, so it is 0 here. */
  reward: number;
  done: boolean;
}

export type Reply = Observed | { code: string; message: string };

/** Long enough for a hosted server to wake. */
const SCHEMA_TIMEOUT_MS = 60_000;
const CLOSE_TIMEOUT_MS = 2000;

export class Server {
  private readonly base: string;

  constructor(private readonly options: OpenEnvSettings) {
    const { origin, pathname } = new URL(options.url);
    this.base = origin.replace(/^ws/, 'http') + pathname.replace(/(\/ws)?\/*$/, '');
  }

  connect(Socket: typeof WebSocket): Connection {
    const url = `${this.base.replace(/^http/, 'ws')}/ws`;
    return new Connection(new Socket(url, { headers: this.headers() }), this);
  }

  /** The JSON schema of an action, without the `metadata` that every action has. Undefined if none is published. */
  async actionSchema(): Promise<Row | undefined> {
    const request = { headers: this.headers(), signal: AbortSignal.timeout(SCHEMA_TIMEOUT_MS) };
    let body: unknown;
    try {
      const response = await fetch(`${this.base}/schema`, { ...request, redirect: 'manual' });
      const text = await response.text();
      if (response.status === 404) return undefined;
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      body = JSON.parse(text);
    } catch (error) {
      const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
      throw this.error(`cannot get /schema (${messageOf(cause)})`);
    }
    if (!isRow(body) || !isRow(body.action) || !isRow(body.action.properties)) return undefined;
    const { metadata: _, ...properties } = body.action.properties;
    return { ...body.action, properties };
  }

  error(problem: string, code: ErrorCode = 'UNAVAILABLE'): CoppiceError {
    return new CoppiceError(code, `OpenEnv server ${this.base}: ${problem}`);
  }

  private headers(): Record<string, string> {
    const variable = this.options.tokenVariable;
    if (variable === undefined) return {};
    const token = process.env[variable]?.trim();
    if (token && /^[!-~]+$/.test(token)) return { authorization: `Bearer ${token}` };
    throw invalid('tokenVariable', 'the name of an environment variable that holds a token', variable);
  }
}

export class Connection {
  /** A full server speaks first, so a message may come before its request is sent. */
  private readonly inbox: string[] = [];
  private readonly closed: Promise<void>;
  private ending: string | undefined;
  private wake = () => {};

  constructor(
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
    throw abortedWait(signal);
  }
}

export function abortedWait(signal: AbortSignal): CoppiceError {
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
  if (message.type === 'error')
    return { code: String(message.data.code), message: describeRefusal(message.data) };
  const { observation, reward = null, done } = message.data;
  const isReward = reward === null || typeof reward === 'number' || typeof reward === 'boolean';
  if (message.type !== 'observation' || !isRow(observation) || !isReward) return undefined;
  return { observation, reward: Number(reward), done: done === true };
}

/** Pydantic's list says which field is wrong, where the message is only "Invalid message". */
function describeRefusal({ message, errors }: Row): string {
  const details = (Array.isArray(errors) ? errors : []).filter(isRow);
  return (
    details.map(({ loc, msg }) => `${[loc].flat().join('.') || 'action'}: ${msg}`).join('; ') ||
    String(message)
  );
}
