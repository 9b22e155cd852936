// Reads requests. Bytes are counted as they come, whatever Content-Length claims.
import type { IncomingMessage } from 'node:http';
import { CoppiceError, messageOf } from '../errors.js';
import { HttpError } from './errors.js';

/** A sender that is silent for this long has gone. */
const STALL_MS = 60_000;

/** JSON.parse would round these to 53 bits. */
const LONG_SEED = /(?<!\\)("(?:sampling_)?seed"\s*:\s*)(-?\d{16,20})(?=\s*[,}])/g;

export async function* chunksOf(
  request: IncomingMessage,
  limit: number,
  flag: string,
): AsyncGenerator<Buffer> {
  const tooLarge = () =>
    new HttpError(413, 'LIMIT_EXCEEDED', `the body is larger than ${limit} bytes; raise ${flag}`);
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

/** No body counts as an empty object. */
export async function readJson(request: IncomingMessage, limit: number): Promise<unknown> {
  const chunks: Buffer[] = [];
  for await (const chunk of chunksOf(request, limit, '--max-body-size')) chunks.push(chunk);
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(Buffer.concat(chunks));
    return text === '' ? {} : JSON.parse(text.replace(LONG_SEED, '$1"$2"'));
  } catch (cause) {
    throw new CoppiceError('INVALID_ARGUMENT', `body: expected JSON in UTF-8: ${messageOf(cause)}`, {
      cause,
    });
  }
}
