// Who may call: the holder of the key, and never a web page that a local browser shows. And which paths they may name.
import { createHash, timingSafeEqual } from 'node:crypto';
import { readdir, realpath } from 'node:fs/promises';
import { join, resolve, sep } from 'node:path';
import type { MiddlewareHandler } from 'hono';
import { badOptions, CoppiceError, describe, invalid } from '../core/errors.js';
import { isLoopback, type Settings } from './options.js';
import { HttpError } from './responses.js';

const digest = (text: string) => createHash('sha256').update(text).digest();

function forbidden(header: string, expected: string, received: string): HttpError {
  return new HttpError(403, 'INVALID_ARGUMENT', `${header}: expected ${expected}, got ${describe(received)}`);
}

function refuseWebPages(headers: Record<string, string | undefined>): void {
  const { host = '', origin, 'sec-fetch-site': site } = headers;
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
      const message = "Authorization: expected 'Bearer' and the server's API key";
      if (!timingSafeEqual(digest(key), expected)) throw new HttpError(401, 'INVALID_ARGUMENT', message);
    }
    return next();
  };
}

const isInside = (root: string, path: string) => join(path, sep).startsWith(join(root, sep));
const followLinks = (path: string) => realpath(path).catch(() => null);

/** The real path of what a request names. It lies inside the root, and so does every file that a loader reads in it. */
export async function confine(root: string | undefined, field: string, given: string): Promise<string> {
  if (root === undefined) throw badOptions(`${field}: paths are refused without \`weightsRoot\``);
  const outside = (path: string) => invalid(field, 'a path that stays inside `weightsRoot`', path);
  const [realRoot, named] = [(await followLinks(root)) ?? resolve(root), resolve(root, given)];
  const path = await followLinks(named);
  if (path === null && (isInside(resolve(root), named) || isInside(realRoot, named))) {
    throw new CoppiceError('MODEL_NOT_FOUND', `${field}: there is no ${describe(given)} in \`weightsRoot\``);
  }
  if (path === null || !isInside(realRoot, path)) throw outside(given);

  for (const name of await readdir(path).catch(() => [])) {
    const file = /\.(safetensors|json)$/i.test(name) ? await followLinks(join(path, name)) : null;
    if (file !== null && !isInside(realRoot, file)) throw outside(join(given, name));
  }
  return path;
}
