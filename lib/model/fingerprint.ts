import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { join } from 'node:path';
import { FILES, ifPresent, TOKENIZER_FILES } from './files.js';
import { cachedSha256 } from './hub/cache.js';

/** A hash of the contents that decide a model's outputs, wherever they lie. */
export async function fingerprint(
  folder: string,
  weightFiles: string[],
  eosTokens: number[],
): Promise<string> {
  const files = [FILES.config, ...TOKENIZER_FILES, ...weightFiles];
  const hashes = await Promise.all(files.map((file) => ifPresent(join(folder, file), sha256)));
  // Absent files leave no trace, so that a release which reads one more keeps old runs resumable.
  const present = files.flatMap((file, i) => (hashes[i] ? [[file, hashes[i]]] : []));
  return createHash('sha256')
    .update(JSON.stringify([present, eosTokens]))
    .digest('hex');
}

async function sha256(path: string): Promise<string> {
  const known = await cachedSha256(path);
  if (known) return known;
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest('hex');
}
