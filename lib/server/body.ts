// Reads requests. Bytes are counted as they come, whatever Content-Length claims.
import type { IncomingMessage } from 'node:http';
import { finished } from 'node:stream';
import type { HttpBindings } from '@hono/node-server';
import type { MiddlewareHandler } from 'hono';
import { badOptions, CoppiceError, messageOf } from '../core/errors.js';
import { JsonMeter } from './json-meter.js';
import { HttpError } from './responses.js';

/** A sender that is silent for this long has gone. */
const STALL_MS = 60_000;

/** How much of a refused body is read and dropped. A client without access gets less. */
const DRAIN = { ms: 30_000, bytes: 2 ** 34, bytesWithoutAccess: 2 ** 28 };

/** The most that is parsed of a body which holds too much. */
const MAX_HEAD = 2 ** 20;

/** JSON.parse would round these to 53 bits. */
const LONG_SEED = /(?<!\\)("(?:sampling_)?seed"\s*:\s*)(-?\d{16,20})(?=\s*[,}])/g;

export async function* readChunks(
  request: IncomingMessage,
  limit: number,
  option: string,
): AsyncGenerator<Buffer> {
  const tooLarge = () =>
    new HttpError(413, 'LIMIT_EXCEEDED', `the body is larger than ${limit} bytes; raise \`${option}\``);
  if (Number(request.headers['content-length']) > limit) throw tooLarge();
  const { socket } = request;
  let received = 0;
  socket.setTimeout(STALL_MS);
  try {
    // The socket must outlive a refusal, to carry it.
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      received += chunk.length;
      if (received > limit) break;
      yield chunk;
    }
  } catch (cause) {
    throw new CoppiceError('ABORTED', 'the body was cut off', { cause });
  } finally {
    socket.setTimeout(0);
  }
  if (received > limit) throw tooLarge();
}

/** The body, through `check`. No body counts as an empty object. */
export async function readJson<T>(
  request: IncomingMessage,
  limit: number,
  check: (value: unknown) => T,
): Promise<T> {
  const meter = new JsonMeter(limit);
  const chunks: Buffer[] = [];
  let excess: CoppiceError | undefined;
  for await (const chunk of readChunks(request, limit, 'maxBodySize')) {
    if (excess) continue; // the rest may yet make it a 413
    chunks.push(chunk);
    excess = meter.add(chunk);
  }
  if (!excess) return check(parseJson(chunks));

  // A bad item says more than the size does. The head's other faults may be due to the cut.
  const { length = Infinity, ending = '' } = meter.head ?? {};
  try {
    if (length <= MAX_HEAD) check(parseJson([Buffer.concat(chunks, length), Buffer.from(ending)]));
  } catch (error) {
    if (/^[\w.]+\[\d+\]/.test(messageOf(error))) throw error;
  }
  throw excess;
}

/** Empties `chunks`, so that their memory can go before the parser needs its own. */
function parseJson(chunks: Buffer[]): unknown {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(Buffer.concat(chunks.splice(0)));
    return text === '' ? {} : JSON.parse(text.replace(LONG_SEED, '$1"$2"'));
  } catch (cause) {
    throw badOptions(`body: expected JSON in UTF-8: ${messageOf(cause)}`);
  }
}

function drain(request: IncomingMessage, limit: number): Promise<void> {
  return new Promise((resolve) => {
    let received = 0;
    const deadline = setTimeout(stop, DRAIN.ms).unref();
    const unwatch = finished(request, stop);
    function count({ length }: Buffer): void {
      received += length;
      if (received > limit) stop();
    }
    function stop(): void {
      clearTimeout(deadline);
      unwatch();
      request.off('data', count);
      resolve();
    }
    request.on('data', count).resume();
  });
}

/**
 * Some clients read nothing until they have sent everything, and the end of a reply may close the socket.
 * So a refusal is sent whole at once, but ended only after the rest of the body.
 */
export const drainRefused: MiddlewareHandler<{ Bindings: HttpBindings }> = async (c, next) => {
  await next();
  const { incoming } = c.env;
  const { status, headers } = c.res;
  if (status < 400 || incoming.complete || incoming.destroyed) return;
  const refusal = new Uint8Array(await c.res.arrayBuffer());
  const drained = drain(incoming, [401, 403].includes(status) ? DRAIN.bytesWithoutAccess : DRAIN.bytes);
  const body = new ReadableStream<Uint8Array>({
    start: (controller) => controller.enqueue(refusal),
    pull: (controller) => drained.then(() => controller.close()),
  });
  headers.set('Content-Length', String(refusal.length));
  c.res = new Response(body, { status, headers });
};
