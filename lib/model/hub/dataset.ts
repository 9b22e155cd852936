// Some files of a hub data set, all from one commit, in the cache.
import { join } from 'node:path';
import { CoppiceError, invalid } from '../../core/errors.js';
import { isCommit, isPlainPath, RepoCache } from './cache.js';
import { HubClient } from './client.js';
import { cacheFolder, connection, isOffline } from './settings.js';
import { Download, type DownloadProgress } from './snapshot.js';

/** Picks among the repository's files. `local` gives the path of one, having downloaded it if need be. */
export type Choose = (files: string[], local: (file: string) => Promise<string>) => Promise<string[]>;

interface Chosen {
  commit: string;
  folder: string;
  files: string[];
}

export async function fetchDataset(
  repo: string,
  revision: string,
  choose: Choose,
  onProgress?: (progress: DownloadProgress) => void,
): Promise<Chosen> {
  if (!isPlainPath(revision)) throw invalid('revision', 'a branch, tag or commit', revision);
  const cache = new RepoCache(cacheFolder(), repo, 'dataset');
  const notFound = (reason: string) =>
    new CoppiceError('INVALID_INPUT', `'${repo}' is not a file or folder, and ${reason}`);

  async function chosen(commit: string, listing: string[], fetch: (file: string) => Promise<boolean>) {
    const folder = cache.snapshot(commit);
    const local = async (file: string) => {
      if (await fetch(file)) return join(folder, file);
      throw new CoppiceError('DOWNLOAD_FAILED', `${repo} lacks ${file}, which it lists`);
    };
    const files = await choose(listing, local);
    for (const file of files) await local(file);
    return { commit, folder, files };
  }

  async function fromCache(): Promise<Chosen> {
    const lacking = notFound(
      `${cache.root} holds no whole copy of '${revision}' while HF_HUB_OFFLINE is set`,
    );
    const commit = await cache.commitOf(revision);
    const listing = commit && (await cache.listing(commit));
    if (!commit || !listing) throw lacking;
    return chosen(
      commit,
      listing,
      async (file) => (await cache.has(commit, file)) || Promise.reject(lacking),
    );
  }

  if (isOffline()) return fromCache();
  const cached = await fromCache().catch(() => null);
  const settings = await connection();
  const hub = new HubClient(repo, settings, 'dataset');
  try {
    // A hub that cannot be asked leaves the cached copy in force. A failed transfer is reported.
    hub.hasFallback = cached !== null;
    const commit = isCommit(revision)
      ? revision
      : await hub.commitOf(revision).catch((error) => {
          if (cached) return cached.commit;
          if (error.code !== 'DOWNLOAD_FAILED') throw error;
          throw new CoppiceError(error.code, notFound(error.message).message);
        });
    if (commit === cached?.commit) return cached;
    hub.hasFallback = false;

    const listing = commit && ((await cache.listing(commit)) ?? (await hub.list(commit)));
    if (!commit || !listing)
      throw notFound(`${settings.endpoint.host} has no such data set at '${revision}'`);
    await cache.setListing(commit, listing);
    const download = new Download(repo, hub, cache, onProgress);
    const result = await chosen(commit, listing, (file) => download.fetch(commit, file));
    await cache.setRef(revision, commit);
    return result;
  } finally {
    await hub.close();
  }
}
