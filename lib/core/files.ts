// Files, with errors that name the path. A crash while writing leaves the old content or the new, never half of it.
import { randomUUID } from 'node:crypto';
import { type FileHandle, mkdir, open, readdir, rename, rm, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { CoppiceError, messageOf } from './errors.js';

type Content = string | Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

/** Turns a system error into an IO_ERROR that names the path. */
export async function attempt<T>(verb: string, path: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (cause) {
    if (!(cause instanceof Error && 'syscall' in cause)) throw cause;
    throw new CoppiceError('IO_ERROR', `cannot ${verb} ${path}: ${messageOf(cause)}`, { cause });
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}

/**
 * Writes a hidden file beside `path`, syncs it and renames it. `finalPath` is asked after the last byte,
 * so that a name can depend on the content. The caller holds a lock that covers `path`, or gives a `tag` of its own.
 */
export async function writeAtomically(
  path: string,
  content: Content,
  finalPath = () => path,
  tag = '',
): Promise<void> {
  const temporary = join(dirname(path), `.${basename(path)}${tag}.tmp`);
  await attempt('write', path, async () => {
    try {
      const file = await open(temporary, 'w');
      try {
        for await (const chunk of typeof content === 'string' ? [content] : content)
          await file.appendFile(chunk);
        await file.sync();
      } finally {
        await file.close();
      }
      await rename(temporary, finalPath());
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
    await syncFolder(dirname(path));
  });
}

/**
 * Fills a hidden folder beside `path` and renames it, after removing those that killed writers left.
 * Without `replace`, it fails if `path` holds anything by then.
 */
export function writeFolderAtomically<T>(
  path: string,
  fill: (hidden: string) => Promise<T>,
  { replace = false } = {},
): Promise<T> {
  const [parent, prefix] = [dirname(path), `.${basename(path)}.tmp-`];
  const hidden = join(parent, prefix + randomUUID());
  const discard = () => rm(hidden, { recursive: true, force: true });
  return attempt('write', path, async () => {
    await mkdir(parent, { recursive: true });
    // Renamed first, so that a writer which is still alive fails, and cannot publish half a folder.
    for (const name of await readdir(parent))
      if (name.startsWith(prefix)) await rename(join(parent, name), hidden).then(discard);
    await mkdir(hidden);
    try {
      const result = await fill(hidden);
      if (replace) await removeFolder(path);
      await rename(hidden, path);
      await syncFolder(parent);
      return result;
    } finally {
      await discard();
    }
  });
}

/** The folder, if there is one, leaves its name before it loses a file. */
export async function removeFolder(path: string): Promise<void> {
  const hidden = join(dirname(path), `.${basename(path)}.old`);
  await attempt('remove', path, async () => {
    await rm(hidden, { recursive: true, force: true });
    if (await exists(path)) await rename(path, hidden);
    await rm(hidden, { recursive: true, force: true });
  });
}

/** Makes renames and deletions survive a power cut. */
export async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  try {
    await folder.sync();
  } catch (error) {
    if (!hasCode(error, 'EINVAL', 'ENOTSUP')) throw error; // some network file systems cannot
  } finally {
    await folder.close();
  }
}

/** A file to append to and read. It has no name, so it is gone once it is closed or the process dies. */
export async function openNameless(folder: string): Promise<FileHandle> {
  const path = join(folder, `.coppice-${randomUUID()}.tmp`);
  const file = await open(path, 'ax+', 0o600);
  try {
    await rm(path);
  } catch (error) {
    await file.close();
    throw error;
  }
  return file;
}

/** Null where the path leads nowhere. Any other failure is an IO_ERROR. */
export async function ifPresent<T>(path: string, use: (path: string) => Promise<T>): Promise<T | null> {
  try {
    return await use(path);
  } catch (error) {
    if (error instanceof CoppiceError) throw error;
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return null;
    throw new CoppiceError('IO_ERROR', `cannot read ${path}: ${messageOf(error)}`, { cause: error });
  }
}

export async function exists(path: string): Promise<boolean> {
  return (await ifPresent(path, stat)) !== null;
}
