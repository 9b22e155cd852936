import * as check from '../../../core/check.js';
import { CoppiceError, type ErrorCode, invalid, messageOf } from '../../../core/errors.js';
import { isRow, type Row } from '../../../text/record.js';

/** Long enough for a hosted server to wake. */
const SCHEMA_TIMEOUT_MS = 60_000;

/** Where an OpenEnv server is, and what it says of itself. */
export class Server {
  readonly socketUrl: string;
  private readonly base: string;

  constructor(
    url: unknown,
    private readonly tokenVariable: string | undefined,
  ) {
    if (typeof url !== 'string' || !/^(http|ws)s?:\/\//i.test(url) || !URL.canParse(url)) {
      throw invalid('url', "the server's address, starting with http://, https://, ws:// or wss://", url);
    }
    const { origin, pathname, username, password, search } = new URL(url);
    // A run's manifest records the options, so they must hold no secret. Nor may this message.
    if (username || password || search) {
      throw new CoppiceError(
        'INVALID_ARGUMENT',
        'url: expected no user, password or query; for a bearer token, use tokenVariable',
      );
    }
    if (tokenVariable !== undefined) check.string('tokenVariable', tokenVariable);
    this.base = origin.replace(/^ws/, 'http') + pathname.replace(/(\/ws)?\/*$/, '');
    this.socketUrl = `${this.base.replace(/^http/, 'ws')}/ws`;
  }

  headers(): Record<string, string> {
    if (this.tokenVariable === undefined) return {};
    const token = process.env[this.tokenVariable]?.trim();
    if (token && /^[!-~]+$/.test(token)) return { authorization: `Bearer ${token}` };
    throw invalid(
      'tokenVariable',
      'the name of an environment variable that holds a token',
      this.tokenVariable,
    );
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
}
