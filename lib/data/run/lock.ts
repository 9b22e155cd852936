// Kernel file locks. The kernel releases one when its holder dies, however that happens, and they hold
// between containers and over NFS. A process id in a file does neither.
import { constants, mkdir, open, readdir, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { nativeFunction } from '../../core/addon.js';
import { badOptions, CoppiceError } from '../../core/errors.js';
import { attempt, hasCode } from '../../core/files.js';

export type Unlock = () => Promise<void>;

const RETRY_MS = 20;
const flock = nativeFunction<{ fd: number }, boolean>('tryLock');

/** Undefined when someone else holds the lock. */
async function tryLock(path: string): Promise<Unlock | undefined> {
  const file = await attempt('lock', path, () => open(path, constants.O_RDWR | constants.O_CREAT));
  let isLocked: boolean;
  try {
    isLocked = flock({ fd: file.fd });
  } catch (error) {
    await file.close();
    const { code, message } = error as CoppiceError;
    throw new CoppiceError(code, `cannot lock ${path}: ${message}`);
  }
  // A holder deletes the file as it unlocks, and a lock on a deleted file keeps nobody out.
  const current = await stat(path).catch(() => undefined);
  if (isLocked && current?.ino === (await file.stat()).ino)
    return () => rm(path, { force: true }).finally(() => file.close());
  await file.close();
  return isLocked ? tryLock(path) : undefined;
}

/** Waits its turn. For short actions only. */
export async function withLock<T>(path: string, action: () => Promise<T>): Promise<T> {
  for (;;) {
    const unlock = await tryLock(path);
    if (unlock) return action().finally(unlock);
    await sleep(RETRY_MS);
  }
}

/**
 * Takes the `lock` of an output folder, which is created if need be. `record` is the file that marks the folder as a
 * job's own, and `what` is what the lock covers, for messages.
 */
export async function claimFolder(
  folder: string,
  record: string,
  lock: string,
  what: string,
): Promise<Unlock> {
  const expected = '`out`: expected a new folder, an empty one or a run to resume';
  const refusal = (problem: string) => badOptions(`${expected}, but ${folder} ${problem}`);
  const created = await attempt('create', folder, () =>
    mkdir(folder, { recursive: true }).catch((error) => {
      throw hasCode(error, 'EEXIST', 'ENOTDIR') ? refusal('is a file') : error;
    }),
  );
  const names = await attempt('list', folder, () => readdir(folder));
  const foreign = names.find((name) => !name.startsWith('.') && name !== 'lost+found');
  if (foreign && !names.includes(record)) throw refusal(`holds '${foreign}' and no ${record}`);

  const unlock = await tryLock(join(folder, lock));
  if (!unlock) throw new CoppiceError('RUN_LOCKED', `another process is writing ${what}`);
  return async () => {
    await unlock();
    // These succeed only if the job failed before it wrote anything.
    for (let path = resolve(folder); created && path.startsWith(resolve(created)); path = dirname(path))
      await rmdir(path).catch(() => {});
  };
}
