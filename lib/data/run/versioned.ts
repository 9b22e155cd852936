import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { hasCode } from '../../core/files.js';
import { isRow } from '../../text/record.js';

/** The JSON file that describes a folder, unless a newer release wrote it. Undefined when there is none. */
export async function readVersioned(folder: string, name: string, latestVersion: number): Promise<unknown> {
  const path = join(folder, name);
  let content: unknown;
  try {
    content = JSON.parse(await readFile(path, 'utf8'));
  } catch (cause) {
    if (hasCode(cause, 'ENOENT', 'ENOTDIR')) return undefined;
    throw new CoppiceError('INVALID_INPUT', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
  if (!(isRow(content) && Number(content.formatVersion) > latestVersion)) return content;
  throw new CoppiceError(
    'RUN_MISMATCH',
    `${folder} has format version ${content.formatVersion}, and this release reads up to ${latestVersion}; ` +
      'upgrade coppice',
  );
}
