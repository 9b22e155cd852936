// HTTP to the hub. A model needs only the /resolve/ route, which every mirror serves. A data set needs /api/ too.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, type Dispatcher, EnvHttpProxyAgent, request } from 'undici';
import { CoppiceError, describe, messageOf } from '../../core/errors.js';
import { isCommit, isPlainPath, type RepoType } from './cache.js';
import type { Connection } from './settings.js';

export interface RemoteFile {
  name: string;
  commit: string;
  /** The SHA-256 of a large file, or the git hash of a small one. */
  etag: string;
  size: number;
}

/** 'absent' is the hub's word that the commit has no such file; 'not-found' is any other 404. */
type Lookup = RemoteFile | 'absent' | 'not-found';

type Reply = Dispatcher.ResponseData;

interface Sending {
  range?: string;
  /** For each attempt. */
  timeoutMs?: number;
  mayWait: boolean;
}

const LISTING = 'the list of files';
const MAX_REDIRECTS = 10;
/** After a dropped connection. */
const RETRY_DELAYS_MS = [250, 1000];
/** The statuses that huggingface_hub retries, and its waits where the reply names none. */
const BUSY_STATUSES = [408, 429, 500, 502, 503, 504];
const BUSY_WAITS_S = [1, 2, 4, 8, 8];
/** The hub counts requests in windows of five minutes. */
const LONGEST_WAIT_S = 600;

export class HubClient {
  /** A cached copy can stand in, so a question to a busy hub fails without waiting. */
  hasFallback = false;
  private readonly dispatcher: Dispatcher;

  constructor(
    private readonly repo: string,
    private readonly connection: Connection,
    private readonly type: RepoType = 'model',
  ) {
    this.dispatcher = connection.usesProxy ? new EnvHttpProxyAgent() : new Agent();
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  async lookUp(revision: string, name: string): Promise<Lookup> {
    const replies = await this.ask('HEAD', this.urlOf(revision, name), name);
    // The hub's own redirect describes the file; what it points to is only storage.
    const header = (key: string) => replies.find((reply) => key in reply.headers)?.headers[key]?.toString();
    const { statusCode, headers } = replies[replies.length - 1];
    if (statusCode === 404) return header('x-error-code') === 'EntryNotFound' ? 'absent' : 'not-found';

    const commit = header('x-repo-commit') ?? revision;
    const etag = (header('x-linked-etag') ?? headers.etag ?? '').toString().replace(/^W\/|"/g, '');
    const size = Number(header('x-linked-size') ?? headers['content-length']);
    // The commit and the etag become file names.
    if (isCommit(commit) && /^[\w-]+$/.test(etag) && Number.isSafeInteger(size))
      return { name, commit, etag, size };
    throw this.failure(name, 'the reply has no valid commit, etag and size; check HF_ENDPOINT');
  }

  /** Null if the hub has no such repository or revision. */
  async commitOf(revision: string): Promise<string | null> {
    const page = await this.page(this.apiUrlOf(`revision/${encodeURIComponent(revision)}`));
    const commit = Object(page?.content).sha;
    if (page && !isCommit(commit)) throw this.failure(LISTING, 'the reply has no commit; check HF_ENDPOINT');
    return commit ?? null;
  }

  /** The paths of all files. Null if the hub has no such repository or commit. */
  async list(commit: string): Promise<string[] | null> {
    const files: string[] = [];
    for (let url: URL | undefined = this.apiUrlOf(`tree/${commit}?recursive=true`); url; ) {
      const page = await this.page(url);
      if (!page) return null;
      for (const entry of [page.content].flat()) {
        const { type, path } = Object(entry);
        if (!isPlainPath(path)) throw this.failure(LISTING, `it holds the path ${describe(path)}`);
        if (type === 'file') files.push(path);
      }
      url = page.next;
    }
    return files;
  }

  private async page(url: URL): Promise<{ content: unknown; next?: URL } | null> {
    const { statusCode, headers, body } = (await this.ask('GET', url, LISTING)).pop() as Reply;
    if (statusCode === 404) return null;
    const content = await body.json().catch((error) => {
      throw this.failure(LISTING, `${messageOf(error)}; check HF_ENDPOINT`);
    });
    const next = /<([^>]+)>;\s*rel="next"/.exec(String(headers.link))?.[1];
    return { content, next: next ? new URL(next, url) : undefined };
  }

  /** A question about `name`, whose last reply is a success or a 404. */
  private async ask(method: 'HEAD' | 'GET', url: URL, name: string): Promise<Reply[]> {
    const { metadataTimeoutMs: timeoutMs } = this.connection;
    const replies = await this.send(method, url, { timeoutMs, mayWait: !this.hasFallback }).catch((error) => {
      throw this.failure(name, messageOf(error));
    });
    const { statusCode, body } = replies[replies.length - 1];
    if (statusCode >= 400) await body.dump();
    if (statusCode === 401 || statusCode === 403) throw this.denial(statusCode);
    if (statusCode >= 400 && statusCode !== 404) throw this.failure(name, `HTTP ${statusCode}`);
    return replies;
  }

  /** The file's bytes. Throws instead of ending if they are not the promised ones. */
  async *download(file: RemoteFile, onProgress: (receivedBytes: number) => void): AsyncGenerator<Uint8Array> {
    const hash = /^[0-9a-f]{64}$/.test(file.etag) ? createHash('sha256') : null;
    let received = 0;
    onProgress(received);
    for await (const chunk of this.readWithRetries(file)) {
      received += chunk.length;
      if (received > file.size) break;
      hash?.update(chunk);
      yield chunk;
      onProgress(received);
    }
    if (received !== file.size) throw this.failure(file.name, `expected ${file.size} bytes, got ${received}`);
    if (hash && hash.digest('hex') !== file.etag) throw this.failure(file.name, 'its SHA-256 does not match');
  }

  /** After a dropped connection, goes on from the last byte. Progress earns the retries back. */
  private async *readWithRetries({ commit, name, size }: RemoteFile): AsyncGenerator<Uint8Array> {
    let delivered = 0;
    for (let failures = 0; ; failures++) {
      try {
        const range = delivered > 0 ? `bytes=${delivered}-` : undefined;
        const replies = await this.send('GET', this.urlOf(commit, name), { range, mayWait: true });
        const { statusCode, body } = replies[replies.length - 1];
        if (statusCode !== 200 && statusCode !== 206) {
          await body.dump();
          throw this.failure(name, `HTTP ${statusCode}`);
        }
        let position = statusCode === 206 ? delivered : 0; // a server may ignore the range
        for await (const chunk of body as AsyncIterable<Buffer>) {
          const fresh = chunk.subarray(delivered - position);
          position += chunk.length;
          if (fresh.length === 0) continue;
          delivered += fresh.length;
          failures = 0;
          yield fresh;
        }
        return;
      } catch (error) {
        if (error instanceof CoppiceError) throw error;
        if (failures === RETRY_DELAYS_MS.length) {
          throw this.failure(name, `${messageOf(error)}, after ${delivered} of ${size} bytes`);
        }
        await sleep(RETRY_DELAYS_MS[failures]);
      }
    }
  }

  private urlOf(revision: string, name: string): URL {
    const path = name.split('/').map(encodeURIComponent).join('/');
    const repo = this.type === 'model' ? this.repo : `datasets/${this.repo}`;
    return new URL(`${repo}/resolve/${encodeURIComponent(revision)}/${path}`, this.connection.endpoint);
  }

  private apiUrlOf(route: string): URL {
    return new URL(`api/${this.type}s/${this.repo}/${route}`, this.connection.endpoint);
  }

  /** Tries again while the hub is busy. */
  private async send(method: 'HEAD' | 'GET', url: URL, sending: Sending): Promise<Reply[]> {
    for (let retries = 0; ; retries++) {
      const replies = await this.follow(method, url, sending);
      const { statusCode, headers, body } = replies[replies.length - 1];
      if (!BUSY_STATUSES.includes(statusCode) || !sending.mayWait) return replies;
      const seconds = waitAskedFor(headers) ?? BUSY_WAITS_S[retries];
      if (retries === BUSY_WAITS_S.length || seconds > LONGEST_WAIT_S) return replies;
      await body.dump();
      // Silence for minutes would look like a hang.
      if (seconds >= 4)
        process.emitWarning(`${url.host} answered HTTP ${statusCode}; trying again in ${seconds} s`);
      await sleep(1000 * seconds);
    }
  }

  /** Every reply along the redirects, which are followed here so that the token stays with the hub. */
  private async follow(method: 'HEAD' | 'GET', start: URL, { range, timeoutMs }: Sending): Promise<Reply[]> {
    const { endpoint, token, downloadTimeoutMs } = this.connection;
    const signal = timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs);
    let url = start;
    const replies: Reply[] = [];
    while (replies.length <= MAX_REDIRECTS) {
      const authorization = token && url.origin === endpoint.origin ? `Bearer ${token}` : undefined;
      const reply = await request(url, {
        method,
        headers: { 'user-agent': 'coppice', 'accept-encoding': 'identity', authorization, range },
        dispatcher: this.dispatcher,
        headersTimeout: downloadTimeoutMs,
        bodyTimeout: downloadTimeoutMs,
        signal,
      });
      replies.push(reply);
      const location = reply.statusCode >= 300 && reply.statusCode < 400 && reply.headers.location;
      if (location || method === 'HEAD') await reply.body.dump();
      if (!location || (method === 'HEAD' && 'x-linked-size' in reply.headers)) return replies;
      url = new URL(location.toString(), url);
    }
    throw new Error('too many redirects');
  }

  private failure(name: string, reason: string): CoppiceError {
    const { host } = this.connection.endpoint;
    return new CoppiceError(
      'DOWNLOAD_FAILED',
      `cannot download ${name} of ${this.repo} from ${host}: ${reason}`,
    );
  }

  /** The hub does not tell a private model from one that does not exist. */
  private denial(status: number): CoppiceError {
    const { endpoint, token } = this.connection;
    const [code, local, kind] =
      this.type === 'model'
        ? (['MODEL_NOT_FOUND', 'a folder', 'model'] as const)
        : (['INVALID_INPUT', 'a file or folder', 'data set'] as const);
    return new CoppiceError(
      code,
      `'${this.repo}' is not ${local}, and ${endpoint.host} refused it (HTTP ${status}). Check the name; ` +
        `for a private or gated ${kind}, ${token ? 'check that HF_TOKEN has access' : 'set HF_TOKEN'}`,
    );
  }
}

/** In seconds. `RateLimit: "api";r=0;t=55` says that no requests remain for 55 of them, rounded down. */
function waitAskedFor(headers: Reply['headers']): number | undefined {
  const reset = /;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/.exec(String(headers.ratelimit))?.[1];
  if (reset) return Number(reset) + 1;
  const after = String(headers['retry-after']).trim();
  const seconds = /^[\d.]+$/.test(after) ? Number(after) : Math.ceil((Date.parse(after) - Date.now()) / 1000);
  return seconds >= 0 ? seconds : undefined;
}
