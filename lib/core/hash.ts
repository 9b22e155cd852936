// SHA-256 in hex. Stored fingerprints rely on these never changing.
import { createHash, hash } from 'node:crypto';
import { createReadStream } from 'node:fs';

/** Of the data as JSON. */
export function hashOf(data: unknown): string {
  return hash('sha256', JSON.stringify(data));
}

export function shortHashOf(data: unknown): string {
  return hashOf(data).slice(0, 16);
}

export async function fileFingerprint(path: string): Promise<string> {
  const sha = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) sha.update(chunk);
  return sha.digest('hex');
}
