// Who may call: the holder of the key, and never a web page that a local browser happens to show.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { MiddlewareHandler } from 'hono';
import { describe } from '../core/errors.js';
import { HttpError } from './errors.js';
import { isLoopback, type Settings } from './settings.js';

const digest = (text: string) => createHash('sha256').update(text).digest();

function forbidden(header: string, expected: string, received: string): HttpError {
  return new HttpError(403, 'INVALID_ARGUMENT', `${header}: expected ${expected}, got ${describe(received)}`);
}

function refuseWebPages({
  host = '',
  origin,
  'sec-fetch-site': site,
}: Record<string, string | undefined>): void {
  if (!isLoopback(host.toLowerCase().replace(/:\d+$/, '')))
    throw forbidden('Host', 'a loopback address', host);
  if (origin !== undefined && origin !== `http://${host}`) throw forbidden('Origin', 'none', origin);
  // A page's GET, as for an image, has no Origin.
  if (site === 'cross-site' || site === 'same-site') throw forbidden('Sec-Fetch-Site', 'none', site);
}

export function guardAccess({ host, apiKey }: Settings): MiddlewareHandler {
  const expected = apiKey === undefined ? null : digest(apiKey);
  return (c, next) => {
    if (isLoopback(host)) refuseWebPages(c.req.header());
    if (expected && c.req.path !== '/health') {
      const [, key = ''] = /^Bearer +(.*)$/i.exec(c.req.header('authorization') ?? '') ?? [];
      if (!timingSafeEqual(digest(key), expected)) {
        throw new HttpError(
          401,
          'INVALID_ARGUMENT',
          "Authorization: expected 'Bearer' and the server's API key",
        );
      }
    }
    return next();
  };
}
