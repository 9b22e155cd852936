// HTTP to the hub. A model needs only the /resolve/ route, which every mirror serves. A data set needs /api/ too.
// @huggingface/hub neither resumes a download nor checks it.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Agent, type Dispatcher, EnvHttpProxyAgent, request } from 'undici';
import { CoppiceError, messageOf } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { FILES } from '../files.js';
import { isCommit, isPlainPath, notFound, type RepoType } from './cache.js';
import type { Connection } from './settings.js';

interface RemoteFile {
  name: string;
  commit: string;
  /** The SHA-256 of a large file, or the git hash of a small one. */
  etag: string;
  size: number;
}

/** 'absent' is the hub's word that the commit has no such file; 'not-found' is any other 404. */
type Lookup = RemoteFile | 'absent' | 'not-found';

/** The last reply to a request, and the headers of all along its redirects. */
type Reply = Dispatcher.ResponseData & { trail: Dispatcher.ResponseData['headers'][] };

/** Undefined for a 404. */
type Page<T> = { content: T; next?: URL } | undefined;

type Method = 'HEAD' | 'GET';
/** `timeoutMs` is for each attempt. */
type Sending = { method: Method; range?: string; timeoutMs?: number };

const REVISION = s.shape({ sha: s.custom<string>('a commit', (sha) => isCommit(String(sha))) });
const TREE = s.list(s.shape({ type: s.string, path: s.custom<string>('a plain path', isPlainPath) }));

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
  /** A question went unanswered or was refused while there was a fallback. */
  hasFailed = false;
  private readonly dispatcher: Dispatcher;

  constructor(
    private readonly type: RepoType,
    private readonly repo: string,
    private readonly connection: Connection,
    /** A cached copy can stand in, so a question to a busy hub fails without waiting. */
    public hasFallback: boolean,
  ) {
    this.dispatcher = connection.usesProxy ? new EnvHttpProxyAgent() : new Agent();
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  /** The commit that a branch or tag names. Undefined if the hub has no such repository or revision. */
  async resolve(revision: string): Promise<string | undefined> {
    if (this.type === 'dataset') {
      const url = this.apiUrl(`revision/${encodeURIComponent(revision)}`);
      return (await this.readPage(url, REVISION))?.content.sha;
    }
    const config = await this.lookUp(revision, FILES.config);
    return typeof config === 'string' ? undefined : config.commit;
  }

  lookUp(revision: string, name: string): Promise<Lookup> {
    return this.ask('HEAD', this.fileUrl(revision, name), name, async ({ statusCode, headers, trail }) => {
      // The hub's own redirect describes the file; what it points to is only storage.
      const header = (key: string) => trail.find((each) => key in each)?.[key]?.toString();
      if (statusCode === 404) return header('x-error-code') === 'EntryNotFound' ? 'absent' : 'not-found';
      const commit = header('x-repo-commit') ?? revision;
      const etag = (header('x-linked-etag') ?? headers.etag ?? '').toString().replace(/^W\/|"/g, '');
      const size = Number(header('x-linked-size') ?? headers['content-length']);
      // The commit and the etag become file names.
      if (isCommit(commit) && /^[\w-]+$/.test(etag) && Number.isSafeInteger(size))
        return { name, commit, etag, size };
      throw new Error('the reply has no valid commit, etag and size; check HF_ENDPOINT');
    });
  }

  /** The paths of all files. Undefined if the hub has no such repository or commit. */
  async list(commit: string): Promise<string[] | undefined> {
    const files: string[] = [];
    for (let url: URL | undefined = this.apiUrl(`tree/${commit}?recursive=true`); url; ) {
      const page: Page<s.Output<typeof TREE>> = await this.readPage(url, TREE);
      if (!page) return undefined;
      for (const { type, path } of page.content) if (type === 'file') files.push(path);
      url = page.next;
    }
    return files;
  }

  private readPage<T>(url: URL, schema: s.Schema<unknown, T>): Promise<Page<T>> {
    return this.ask('GET', url, LISTING, async ({ statusCode, headers, body }) => {
      if (statusCode === 404) return undefined;
      const next = /<([^>]+)>;\s*rel="next"/.exec(String(headers.link))?.[1];
      try {
        const content = s.parse('the reply', schema, await body.json());
        return { content, next: next ? new URL(next, url) : undefined };
      } catch (error) {
        throw new Error(`${messageOf(error)}; check HF_ENDPOINT`);
      }
    });
  }

  /** A question about `name`. `read` gets a success or a 404. */
  private async ask<T>(method: Method, url: URL, name: string, read: (reply: Reply) => Promise<T>) {
    const { endpoint, token, metadataTimeoutMs: timeoutMs } = this.connection;
    try {
      const reply = await this.send(url, { method, timeoutMs }, !this.hasFallback);
      const { statusCode } = reply;
      if (statusCode >= 400) await reply.body.dump();
      if (statusCode < 400 || statusCode === 404) return await read(reply);
      if (statusCode !== 401 && statusCode !== 403) throw new Error(`HTTP ${statusCode}`);
      // The hub does not tell a private repository from one that does not exist.
      const fix = `for a private or gated one, ${token ? 'check that HF_TOKEN has access' : 'set HF_TOKEN'}`;
      const reason = `${endpoint.host} refused it (HTTP ${statusCode}). Check the name; ${fix}`;
      throw notFound(this.type, this.repo, reason);
    } catch (error) {
      this.hasFailed = this.hasFallback;
      throw error instanceof CoppiceError ? error : this.failure(name, messageOf(error));
    }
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
        const { statusCode, body } = await this.send(this.fileUrl(commit, name), { method: 'GET', range });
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

  private fileUrl(revision: string, name: string): URL {
    const path = name.split('/').map(encodeURIComponent).join('/');
    const repo = this.type === 'model' ? this.repo : `datasets/${this.repo}`;
    return new URL(`${repo}/resolve/${encodeURIComponent(revision)}/${path}`, this.connection.endpoint);
  }

  private apiUrl(route: string): URL {
    return new URL(`api/${this.type}s/${this.repo}/${route}`, this.connection.endpoint);
  }

  /** Tries again while the hub is busy. */
  private async send(url: URL, sending: Sending, mayWait = true): Promise<Reply> {
    for (let retries = 0; ; retries++) {
      const reply = await this.follow(url, sending);
      const { statusCode, headers, body } = reply;
      if (!BUSY_STATUSES.includes(statusCode) || !mayWait) return reply;
      const seconds = waitAskedFor(headers) ?? BUSY_WAITS_S[retries];
      if (retries === BUSY_WAITS_S.length || seconds > LONGEST_WAIT_S) return reply;
      await body.dump();
      // Silence for minutes would look like a hang.
      if (seconds >= 4)
        process.emitWarning(`${url.host} answered HTTP ${statusCode}; trying again in ${seconds} s`);
      await sleep(1000 * seconds);
    }
  }

  /** Redirects are followed here so that the token stays with the hub. */
  private async follow(start: URL, { method, range, timeoutMs }: Sending): Promise<Reply> {
    const { endpoint, token, downloadTimeoutMs } = this.connection;
    const signal = timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs);
    const trail: Reply['trail'] = [];
    for (let url = start; trail.length <= MAX_REDIRECTS; ) {
      const authorization = token && url.origin === endpoint.origin ? `Bearer ${token}` : undefined;
      const reply = await request(url, {
        method,
        headers: { 'user-agent': 'coppice', 'accept-encoding': 'identity', authorization, range },
        dispatcher: this.dispatcher,
        headersTimeout: downloadTimeoutMs,
        bodyTimeout: downloadTimeoutMs,
        signal,
      });
      trail.push(reply.headers);
      const location = reply.statusCode >= 300 && reply.statusCode < 400 && reply.headers.location;
      if (location || method === 'HEAD') await reply.body.dump();
      if (!location || (method === 'HEAD' && 'x-linked-size' in reply.headers)) return { ...reply, trail };
      url = new URL(location.toString(), url);
    }
    throw new Error('too many redirects');
  }

  private failure(name: string, reason: string): CoppiceError {
    const problem = `cannot download ${name} of ${this.repo} from ${this.connection.endpoint.host}: ${reason}`;
    // A data set's id may be a mistyped path.
    const doubt = name === LISTING ? `'${this.repo}' is not a file or folder, and ` : '';
    return new CoppiceError('DOWNLOAD_FAILED', doubt + problem);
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
