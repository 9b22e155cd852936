// The options of a job that hands its work to a queue. The URL may hold a password, so no message quotes it.
import { isIP } from 'node:net';
import type { RedisOptions } from 'ioredis';
import { badOptions } from '../core/errors.js';
import * as s from '../core/schema.js';

const REDIS_PORT = 6379;
export const DEFAULT_WORKER_TIMEOUT = 20;

/** Any text passes, since a schema's complaint would quote it. True stands for the URL in COPPICE_QUEUE. */
export const queueSchema = s.annotated(
  s.custom<string | true>('a URL, or true', (value) => typeof value === 'string' || value === true),
  { argument: '[url]' },
);

export const queueFields = {
  queue: s.option(
    queueSchema,
    "leave the work to 'coppice worker's at this Redis URL (default: $COPPICE_QUEUE)",
  ),
  queueTimeout: s.option(s.seconds, 'the longest wait for Redis or workers (default: none)'),
  workerTimeout: s.option(
    s.numberWhere('seconds, from 0.5 to 86400', (value) => value >= 0.5 && value <= 86_400),
    `the silence after which a worker counts as dead (default: ${DEFAULT_WORKER_TIMEOUT})`,
    { argument: 'seconds' },
  ),
  mixInstructionSets: s.option(s.boolean, 'take workers on any hardware, though their bits differ'),
};

export type QueueOptions = s.OutputOf<typeof queueFields>;

export function checkQueueOptions(options: QueueOptions): void {
  if (options.queue !== undefined) return void queueAddress(options.queue);
  const stray = Object.keys(queueFields).find((name) => options[name as keyof QueueOptions]);
  if (stray) throw badOptions(`\`${stray}\` needs a \`queue\``);
}

export interface QueueAddress {
  /** The URL without its user and password. */
  name: string;
  options: Pick<RedisOptions, 'host' | 'port' | 'db' | 'username' | 'password' | 'tls'>;
}

/** Without a URL of its own, the option stands for COPPICE_QUEUE. */
export function queueAddress(option: string | true | undefined): QueueAddress {
  const isGiven = typeof option === 'string';
  const text = (isGiven ? option : process.env.COPPICE_QUEUE)?.trim();
  if (!text) throw badOptions('`queue`: expected a URL, there or in COPPICE_QUEUE');
  const address = parse(text);
  if (address) return address;
  throw badOptions(
    `${isGiven ? '`queue`' : 'COPPICE_QUEUE'}: expected redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or ` +
      'rediss:// for TLS, with any / ? # or % in the password percent-encoded',
  );
}

function parse(text: string): QueueAddress | undefined {
  try {
    const url = new URL(text);
    const isPlain = /^\/?\d*$/.test(url.pathname) && !url.search && !url.hash;
    if (!/^rediss?:$/.test(url.protocol) || !url.hostname || !isPlain) return undefined;
    const host = url.hostname.replace(/^\[(.*)\]$/, '$1');
    return {
      name: `${url.protocol}//${url.host}${url.pathname}`,
      options: {
        host,
        port: Number(url.port || REDIS_PORT),
        db: Number(url.pathname.slice(1)),
        username: decodeURIComponent(url.username) || undefined,
        password: decodeURIComponent(url.password) || undefined,
        tls: url.protocol === 'rediss:' ? { servername: isIP(host) ? undefined : host } : undefined,
      },
    };
  } catch {
    return undefined; // the error would quote the URL
  }
}
