// The --queue URL. It may hold a password, so no message quotes it.
import { isIP } from 'node:net';
import { CoppiceError } from '../core/errors.js';

const REDIS_PORT = 6379;

export interface QueueAddress {
  /** The URL without its user and password. */
  name: string;
  options: {
    host: string;
    port: number;
    db: number;
    username?: string;
    password?: string;
    tls?: { servername?: string };
  };
}

/** Without a URL of its own, the flag stands for COPPICE_QUEUE. */
export function queueAddress(flag: string | true | undefined): QueueAddress {
  const isGiven = typeof flag === 'string';
  const text = (isGiven ? flag : process.env.COPPICE_QUEUE)?.trim();
  if (!text) throw new CoppiceError('INVALID_ARGUMENT', '--queue: expected a URL, there or in COPPICE_QUEUE');
  const address = parse(text);
  if (address) return address;
  throw new CoppiceError(
    'INVALID_ARGUMENT',
    `${isGiven ? '--queue' : 'COPPICE_QUEUE'}: expected redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or ` +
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
