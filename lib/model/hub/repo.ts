// A model or a data set at one revision: from the hub if that answers, and otherwise from the cache.
import { CoppiceError, invalid } from '../../core/errors.js';
import { FILES } from '../files.js';
import { isCommit, isPlainPath, notFound, RepoCache, type RepoType } from './cache.js';
import type { HubClient } from './client.js';
import { cacheFolder, isOffline, readConnection } from './settings.js';

export interface DownloadProgress {
  file: string;
  receivedBytes: number;
  totalBytes: number;
}

export type OnProgress = (progress: DownloadProgress) => void;

/** The files of one commit. All come from it, even if the branch moves meanwhile. */
export interface Snapshot {
  commit: string;
  folder: string;
  /** The hub is not asked: a file that the cache lacks counts as absent. */
  isCached: boolean;
  list(): Promise<string[]>;
  /** Puts a file into the folder. False if there is none. */
  fetch(file: string): Promise<boolean>;
  /** The same, but throws if there is none. */
  require(file: string): Promise<void>;
  /** Records that the revision names this commit, for when the hub cannot be asked. */
  updateRef(): Promise<void>;
}

/** Fetches the files that it needs. It runs on the cached copy first, and then on the hub's. */
type Select<T> = (snapshot: Snapshot) => Promise<T>;

class NotCached extends Error {}

export class Repo {
  private readonly cache: RepoCache;

  constructor(
    private readonly type: RepoType,
    private readonly name: string,
    private readonly revision: string,
  ) {
    if (!isPlainPath(revision)) throw invalid('revision', 'a branch, tag or commit', revision);
    this.cache = new RepoCache(cacheFolder(), name, type);
  }

  async open<T>(select: Select<T>, onProgress?: OnProgress): Promise<T> {
    const { type, name, revision, cache } = this;
    const cached = await this.openCached(select).catch((error) =>
      isOffline() ? Promise.reject(error) : null,
    );
    if (isOffline()) {
      if (cached) return cached;
      const reason = `${cache.root} holds no whole copy of '${revision}' while HF_HUB_OFFLINE is set`;
      throw notFound(type, name, reason);
    }
    const { HubClient } = await import('./client.js');
    const hub = new HubClient(type, name, await readConnection(), cached !== null);
    try {
      return await select(await this.remoteSnapshot(hub, onProgress));
    } catch (error) {
      // A hub that cannot be asked leaves the cached copy in force. A failed transfer is reported.
      if (hub.hasFailed && cached) return cached;
      throw error;
    } finally {
      await hub.close();
    }
  }

  /** Null unless the cache has all that `select` requires. */
  async openCached<T>(select: Select<T>): Promise<T | null> {
    const { cache } = this;
    const commit = await cache.readRef(this.revision);
    if (!commit) return null;
    const lacking = () => Promise.reject(new NotCached());
    return select({
      commit,
      folder: cache.snapshot(commit),
      isCached: true,
      list: async () => (await cache.readListing(commit)) ?? lacking(),
      fetch: (file) => cache.has(commit, file),
      require: async (file) => ((await cache.has(commit, file)) ? undefined : lacking()),
      updateRef: async () => {},
    }).catch((error) => (error instanceof NotCached ? null : Promise.reject(error)));
  }

  private async remoteSnapshot(hub: HubClient, onProgress?: OnProgress): Promise<Snapshot> {
    const { type, name, revision, cache } = this;
    const noun = type === 'model' ? `model with a ${FILES.config}` : 'data set';
    const unknown = () =>
      Promise.reject(notFound(type, name, `the hub has no such ${noun} at '${revision}'`));
    const commit = isCommit(revision) ? revision : ((await hub.resolve(revision)) ?? (await unknown()));
    // Rows that are known to be out of date are not read in place of the new ones.
    if (type === 'dataset') hub.hasFallback = false;

    async function fetch(file: string): Promise<boolean> {
      if (await cache.has(commit, file)) return true;
      if (await cache.isKnownAbsent(commit, file)) return false;
      const remote = await hub.lookUp(commit, file);
      if (remote === 'absent') await cache.markAbsent(commit, file);
      if (typeof remote === 'string') return false;
      const report = (receivedBytes: number) =>
        onProgress?.({ file, receivedBytes, totalBytes: remote.size });
      if (!(await cache.hasBlob(remote.etag, remote.size)))
        await cache.addBlob(remote.etag, hub.download(remote, report));
      await cache.link(commit, file, remote.etag);
      return true;
    }

    return {
      commit,
      folder: cache.snapshot(commit),
      isCached: false,
      fetch,
      async list() {
        const known = await cache.readListing(commit);
        const files = known ?? (await hub.list(commit)) ?? (await unknown());
        if (!known) await cache.writeListing(commit, files);
        return files;
      },
      async require(file) {
        if (await fetch(file)) return;
        if (file === FILES.config) return unknown();
        throw new CoppiceError('DOWNLOAD_FAILED', `${name} lacks ${file}, which it lists`);
      },
      updateRef: () => cache.writeRef(revision, commit),
    };
  }
}
