// An OpenEnv server, and a WebSocket to it, which holds one environment.

import { on } from 'node:events';
import type WebSocket from 'ws';
import { CoppiceError, describe, type ErrorCode, invalid, messageOf } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';
import { tryParseJson } from '../../rows.js';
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
  private readonly messages: AsyncIterator<unknown[]>;
  private readonly opened: Promise<unknown>;
  /** With what became of it, in words. */
  private readonly closed: Promise<string>;

  constructor(
    private readonly socket: WebSocket,
    private readonly server: Server,
  ) {
    this.messages = on(socket, 'message', { close: ['close'] });
    this.closed = new Promise((resolve) => {
      let failure: string | undefined;
      socket.on('error', (error) => (failure ??= `failed (${messageOf(error)})`));
      socket.on('close', (code) => resolve(failure ?? `was closed (code ${code})`));
    });
    this.opened = new Promise((resolve) => socket.once('open', resolve).once('close', resolve));
  }

  /** One at a time. An abort ends the connection, since the server's state is then unknown. */
  async request(type: 'reset' | 'step', data: Row, signal: AbortSignal): Promise<Reply> {
    const { socket, server } = this;
    const message = JSON.stringify({ type, data }, withBigints);
    const abort = () => socket.terminate();
    signal.addEventListener('abort', abort);
    if (signal.aborted) abort();
    await this.opened;
    if (socket.readyState === socket.OPEN) socket.send(message);
    const { value } = await this.messages.next().catch(() => ({ value: undefined }));
    signal.removeEventListener('abort', abort);
    if (signal.aborted) throw abortedWait(signal);
    if (!value) throw server.error(`the connection ${await this.closed} during a ${type}`);
    const reply = toReply(String(value[0]));
    if (reply) return reply;
    throw server.error(`expected an observation or an error, got ${describe(String(value[0]))}`);
  }

  /** The server hangs up once it has freed the environment's place, so the next episode finds room. */
  async close(): Promise<void> {
    const timer = setTimeout(() => this.socket.terminate(), CLOSE_TIMEOUT_MS);
    if (this.socket.readyState === this.socket.OPEN) this.socket.send('{"type":"close"}');
    else this.socket.terminate();
    await this.closed;
    clearTimeout(timer);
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
  const { type, data } = Object(tryParseJson(text));
  if (!isRow(data)) return undefined;
  if (type === 'error') return { code: String(data.code), message: describeRefusal(data) };
  const { observation, reward = null, done } = data;
  const isReward = reward === null || typeof reward === 'number' || typeof reward === 'boolean';
  if (type !== 'observation' || !isRow(observation) || !isReward) return undefined;
  return { observation, reward: Number(reward), done: done === true };
}

/** Pydantic's list says which field is wrong, where the message is only "Invalid message". */
function describeRefusal({ message, errors }: Row): string {
  const details = (Array.isArray(errors) ? errors : []).filter(isRow);
  const listed = details.map(({ loc, msg }) => `${[loc].flat().join('.') || 'action'}: ${msg}`).join('; ');
  return listed || String(message);
}
