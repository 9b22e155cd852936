import { join } from 'node:path';
import { ifPresent } from '../core/files.js';
import { fileFingerprint, hashOf } from '../core/hash.js';
import { FILES, TOKENIZER_FILES } from './files.js';
import { cachedSha256 } from './hub/cache.js';

/** The override by which the tokenizer's EOS ends samples too. */
export const EOS_OVERRIDE = 'eos_token';

/**
 * A hash of the contents that decide a model's outputs, wherever they lie. Each of `overrides` follows it after a '+':
 * these name settings that win over another file or field, to some effect. Version 0.1 ignored them, so its runs
 * resume if there are none, and else are told which there are.
 */
export async function fingerprint(
  folder: string,
  weightFiles: string[],
  eosTokens: number[],
  overrides: readonly string[] = [],
): Promise<string> {
  const files = [FILES.config, ...TOKENIZER_FILES, ...weightFiles];
  const hashes = await Promise.all(files.map((file) => ifPresent(join(folder, file), sha256)));
  // Absent files leave no trace, so that a release which reads one more keeps old runs resumable.
  const present = files.flatMap((file, i) => (hashes[i] ? [[file, hashes[i]]] : []));
  return [hashOf([present, eosTokens]), ...overrides].join('+');
}

/** The hash and the overrides. Any other kind of fingerprint has none. */
export function splitFingerprint(fingerprint: string): [hash: string, ...overrides: string[]] {
  return /^[0-9a-f]{64}\+/.test(fingerprint) ? (fingerprint.split('+') as [string]) : [fingerprint];
}

/** For a job that samples nothing. */
export function forScoring<T extends { fingerprint: string }>(source: T): T {
  const parts = splitFingerprint(source.fingerprint).filter((part) => part !== EOS_OVERRIDE);
  return { ...source, fingerprint: parts.join('+') };
}

async function sha256(path: string): Promise<string> {
  return (await cachedSha256(path)) ?? fileFingerprint(path);
}
