import { mkdir, readdir, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError } from '../../errors.js';
import { attempt, hasCode } from '../../files.js';
import { tryLock, type Unlock } from './lock.js';
import { MANIFEST_NAME } from './manifest.js';

/** Makes this process the only writer of one shard of a run folder, which is created if need be. */
export async function claimShard(folder: string, shard: number): Promise<Unlock> {
  const created = await attempt('create', folder, async () => {
    try {
      return await mkdir(folder, { recursive: true });
    } catch (error) {
      throw hasCode(error, 'EEXIST', 'ENOTDIR') ? notARunFolder(folder, 'is a file') : error;
    }
  });
  const names = await attempt('list', folder, () => readdir(folder));
  const foreign = names.find((name) => !name.startsWith('.') && name !== 'lost+found');
  if (foreign && !names.includes(MANIFEST_NAME)) {
    throw notARunFolder(folder, `holds '${foreign}' and no ${MANIFEST_NAME}`);
  }

  const unlock = await tryLock(join(folder, `.lock-${shard}`));
  if (!unlock) throw new CoppiceError('RUN_LOCKED', `another process is writing shard ${shard} of ${folder}`);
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
