import { mkdir, readdir, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError } from '../../core/errors.js';
import { attempt, hasCode } from '../../core/files.js';
import { tryLock, type Unlock } from './lock.js';
import { MANIFEST_NAME } from './manifest.js';

/** Makes this process the only writer of one shard of a run folder, which is created if need be. */
export function claimShard(folder: string, shard: number): Promise<Unlock> {
  return claimFolder(folder, MANIFEST_NAME, `.lock-${shard}`, `shard ${shard} of ${folder}`);
}

/** `record` is the file that marks the folder as a job's own, and `what` is what `lock` covers, for messages. */
export async function claimFolder(
  folder: string,
  record: string,
  lock: string,
  what: string,
): Promise<Unlock> {
  const created = await attempt('create', folder, async () => {
    try {
      return await mkdir(folder, { recursive: true });
    } catch (error) {
      throw hasCode(error, 'EEXIST', 'ENOTDIR') ? notARunFolder(folder, 'is a file') : error;
    }
  });
  const names = await attempt('list', folder, () => readdir(folder));
  const foreign = names.find((name) => !name.startsWith('.') && name !== 'lost+found');
  if (foreign && !names.includes(record)) {
    throw notARunFolder(folder, `holds '${foreign}' and no ${record}`);
  }

  const unlock = await tryLock(join(folder, lock));
  if (!unlock) throw new CoppiceError('RUN_LOCKED', `another process is writing ${what}`);
  return async () => {
    await unlock();
    // Succeeds only if the job failed before it wrote anything.
    if (created) await rmdir(folder).catch(() => {});
  };
}

function notARunFolder(folder: string, problem: string): CoppiceError {
  return new CoppiceError(
    'INVALID_ARGUMENT',
    `--out: expected a new folder, an empty one or a run to resume, but ${folder} ${problem}`,
  );
}
