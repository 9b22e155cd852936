// Kernel file locks. The kernel releases one when its holder dies, however that happens, and they hold
// between containers and over NFS. A process id in a file does neither.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, type FileHandle, open, rm, stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { CoppiceError } from '../../core/errors.js';
import { attempt, hasCode } from '../../core/files.js';

const CREATE = constants.O_RDWR | constants.O_CREAT;
const DARWIN_O_EXLOCK = 0x20;
const RETRY_MS = 20;

export type Unlock = () => Promise<void>;

/** Undefined when someone else holds the lock. */
export function tryLock(path: string): Promise<Unlock | undefined> {
  return attempt('lock', path, async () => {
    for (;;) {
      const file = await (process.platform === 'darwin' ? openLockedOnDarwin(path) : openLockedOnLinux(path));
      if (!file) return undefined;
      // A holder deletes the file as it unlocks, and a lock on a deleted file keeps nobody out.
      const current = await stat(path).catch(() => undefined);
      if (current?.ino === (await file.stat()).ino) {
        return () => rm(path, { force: true }).finally(() => file.close());
      }
      await file.close();
    }
  });
}

/** Waits its turn. For short actions only. */
export async function withLock<T>(path: string, action: () => Promise<T>): Promise<T> {
  for (;;) {
    const unlock = await tryLock(path);
    if (unlock) return action().finally(unlock);
    await sleep(RETRY_MS);
  }
}

async function openLockedOnDarwin(path: string): Promise<FileHandle | undefined> {
  try {
    return await open(path, CREATE | DARWIN_O_EXLOCK | constants.O_NONBLOCK);
  } catch (error) {
    if (hasCode(error, 'EAGAIN')) return undefined;
    throw error;
  }
}

/** Node has no flock(2). The lock belongs to the open file, so it outlives the flock(1) that takes it. */
async function openLockedOnLinux(path: string): Promise<FileHandle | undefined> {
  const file = await open(path, CREATE);
  const flock = spawn('flock', ['-n', '3'], { stdio: ['ignore', 'ignore', 'ignore', file.fd] });
  const [status] = await once(flock, 'exit').catch(() => ['not found']);
  if (status === 0) return file;
  await file.close();
  if (status === 1) return undefined;
  throw new CoppiceError(
    'IO_ERROR',
    `cannot lock ${path} (flock: ${status}): this needs the flock program, from util-linux or BusyBox, ` +
      'and a file system with locks',
  );
}
