import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';

/** Of the module's own file, not of what it imports. */
export async function moduleFingerprint(path: string): Promise<string> {
  return createHash('sha256')
    .update(await readFile(path))
    .digest('hex');
}
