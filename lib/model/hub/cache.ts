// One repository in the cache that huggingface_hub also uses:
//
//   models--owner--name/blobs/ETAG              contents
//                      /snapshots/COMMIT/FILE   a relative link to a blob
//                      /refs/REVISION           the commit that a branch or tag last named
//                      /.no_exist/COMMIT/FILE   empty: the commit has no such file
//                      /.coppice/COMMIT.json    ours alone: the names of all the commit's files
//
// A data set is in datasets--owner--name.
// Entries appear by rename, so concurrent writers need no lock and readers never see half of one.

import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { exists, ifPresent } from '../../core/files.js';
import { readText } from '../files.js';

export type RepoType = 'model' | 'dataset';

export const isCommit = (revision: string) => /^[0-9a-f]{40}$/.test(revision);

/** Whether it can be joined to a folder of the cache, and stays inside. */
export function isPlainPath(path: unknown): path is string {
  return typeof path === 'string' && !path.split('/').some((part) => /^\.*$/.test(part));
}

/** For a name that is neither a path nor usable on the hub. */
export function notFound(type: RepoType, name: string, reason: string): CoppiceError {
  if (type === 'model')
    return new CoppiceError('MODEL_NOT_FOUND', `'${name}' is not a folder, and ${reason}`);
  return new CoppiceError('INVALID_INPUT', `'${name}' is not a file or folder, and ${reason}`);
}

/** Large files are stored under their SHA-256, which saves reading them. Null for any other file. */
export async function cachedSha256(path: string): Promise<string | null> {
  if (!(await fs.lstat(path)).isSymbolicLink()) return null;
  return /^(?:\.\.\/){2,}blobs\/([0-9a-f]{64})$/.exec(await fs.readlink(path))?.[1] ?? null;
}

export class RepoCache {
  readonly root: string;

  constructor(cacheFolder: string, repo: string, type: RepoType = 'model') {
    this.root = join(cacheFolder, `${type}s--${repo.replace('/', '--')}`);
  }

  snapshot(commit: string): string {
    return join(this.root, 'snapshots', commit);
  }

  async readRef(revision: string): Promise<string | null> {
    if (isCommit(revision)) return revision;
    const commit = (await readText(join(this.root, 'refs', revision)))?.trim();
    return commit && isCommit(commit) ? commit : null;
  }

  async writeRef(revision: string, commit: string): Promise<void> {
    if ((await this.readRef(revision)) === commit) return;
    await this.place(join(this.root, 'refs', revision), (draft) => fs.writeFile(draft, commit));
  }

  async readListing(commit: string): Promise<string[] | null> {
    return JSON.parse((await readText(join(this.root, '.coppice', `${commit}.json`))) ?? 'null');
  }

  writeListing(commit: string, files: string[]): Promise<void> {
    const path = join(this.root, '.coppice', `${commit}.json`);
    return this.place(path, (draft) => fs.writeFile(draft, JSON.stringify(files)));
  }

  has(commit: string, file: string): Promise<boolean> {
    return exists(join(this.snapshot(commit), file));
  }

  isKnownAbsent(commit: string, file: string): Promise<boolean> {
    return exists(join(this.root, '.no_exist', commit, file));
  }

  /** Only saves a request next time, so a read-only cache may go without. */
  async markAbsent(commit: string, file: string): Promise<void> {
    const path = join(this.root, '.no_exist', commit, file);
    await this.place(path, (draft) => fs.writeFile(draft, '')).catch(() => {});
  }

  async hasBlob(etag: string, size: number): Promise<boolean> {
    return (await ifPresent(this.blob(etag), fs.stat))?.size === size;
  }

  /** Keeps nothing if `chunks` throws. */
  addBlob(etag: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    return this.place(this.blob(etag), async (draft) => {
      const file = await fs.open(draft, 'wx');
      await fs
        .writeFile(file, chunks)
        .then(() => file.sync())
        .finally(() => file.close());
    });
  }

  /** Copies where the file system has no links. */
  link(commit: string, file: string, etag: string): Promise<void> {
    const [path, blob] = [join(this.snapshot(commit), file), this.blob(etag)];
    return this.place(path, (draft) =>
      fs.symlink(relative(dirname(path), blob), draft).catch(() => fs.copyFile(blob, draft)),
    );
  }

  private blob(etag: string): string {
    return join(this.root, 'blobs', etag);
  }

  /** Drafts lie among the blobs, where huggingface_hub's scan does not take a stray one for an entry. */
  private async place(path: string, write: (draft: string) => Promise<void>): Promise<void> {
    const draft = this.blob(`${randomUUID()}.incomplete`);
    try {
      for (const each of [draft, path]) await fs.mkdir(dirname(each), { recursive: true });
      await write(draft);
      await fs.rename(draft, path);
    } catch (error) {
      await fs.rm(draft, { force: true }).catch(() => {});
      if (error instanceof CoppiceError) throw error;
      throw new CoppiceError('IO_ERROR', `cannot write ${path}: ${messageOf(error)}`, { cause: error });
    }
  }
}
