// Turns a hub id into a folder in the cache, downloading what it lacks.
import { CoppiceError, invalid } from '../../core/errors.js';
import { readConfig } from '../config.js';
import { FILES, TOKENIZER_FILES } from '../files.js';
import { weightFiles } from '../safetensors.js';
import { isCommit, isPlainPath, RepoCache } from './cache.js';
import type { HubClient } from './client.js';
import { cacheFolder, connection, isOffline } from './settings.js';

export interface DownloadProgress {
  file: string;
  receivedBytes: number;
  totalBytes: number;
}

interface Snapshot {
  folder: string;
  /** The commit. */
  revision: string;
}

/** 'tokenizer' leaves out the weights, and takes a model of any architecture. */
type Wanted = 'model' | 'classifier' | 'tokenizer';

export function isHubId(text: string): boolean {
  return /^(\w[\w.-]*\/)?\w[\w.-]*$/.test(text) && !/--|\.\./.test(text);
}

export async function fetchSnapshot(
  repo: string,
  revision: string,
  onProgress?: (progress: DownloadProgress) => void,
  wanted: Wanted = 'model',
): Promise<Snapshot> {
  if (!isPlainPath(revision)) throw invalid('revision', 'a branch, tag or commit', revision);
  const cache = new RepoCache(cacheFolder(), repo);
  const cached = await cachedSnapshot(cache, revision, wanted);
  if (isOffline()) {
    if (cached) return cached;
    throw new CoppiceError(
      'MODEL_NOT_FOUND',
      `'${repo}' is not a folder, ${cache.root} holds no whole copy of '${revision}', and HF_HUB_OFFLINE is set`,
    );
  }

  const { HubClient } = await import('./client.js');
  const hub = new HubClient(repo, await connection());
  hub.hasFallback = cached !== null;
  const download = new Download(repo, hub, cache, onProgress);
  try {
    return await download.snapshot(revision, wanted);
  } catch (error) {
    // A hub that cannot be asked leaves the cached copy in force. A failed transfer is reported.
    if (download.hubFailed && cached) return cached;
    throw error;
  } finally {
    await hub.close();
  }
}

/** Null unless the config and all weights, or the tokenizer, are there. We fetch those last, so they vouch for the rest. */
async function cachedSnapshot(cache: RepoCache, revision: string, wanted: Wanted): Promise<Snapshot | null> {
  const commit = await cache.commitOf(revision);
  if (!commit) return null;
  const folder = cache.snapshot(commit);
  const has = (file: string) => cache.has(commit, file);
  if (wanted === 'tokenizer') return (await has(FILES.tokenizer)) ? { folder, revision: commit } : null;
  if (!(await has(FILES.weights)) && !(await has(FILES.weightIndex))) return null;
  const found = await Promise.all([FILES.config, ...(await weightFiles(folder))].map(has));
  return found.every(Boolean) ? { folder, revision: commit } : null;
}

export class Download {
  /** Whether a question to the hub went unanswered or was refused. */
  hubFailed = false;

  constructor(
    private readonly repo: string,
    private readonly hub: HubClient,
    private readonly cache: RepoCache,
    private readonly onProgress?: (progress: DownloadProgress) => void,
  ) {}

  async snapshot(revision: string, wanted: Wanted): Promise<Snapshot> {
    // Everything comes from one commit, even if the branch moves meanwhile.
    const commit = isCommit(revision) ? revision : await this.resolve(revision);
    if (!commit || !(await this.fetch(commit, FILES.config))) {
      throw new CoppiceError(
        'MODEL_NOT_FOUND',
        `'${this.repo}' is not a folder, and the hub has no such model with a ${FILES.config} at '${revision}'`,
      );
    }
    const folder = this.cache.snapshot(commit);
    const hasWeights = wanted !== 'tokenizer';
    // Refuses an unsupported model before its weights are fetched.
    if (hasWeights) await readConfig(folder, wanted === 'classifier' ? 'labels' : 'tokens');

    for (const file of [FILES.generationConfig, ...TOKENIZER_FILES.toReversed()])
      await this.fetch(commit, file);
    if (hasWeights) await this.fetchWeights(commit, folder);
    // A branch stays on a commit whose weights are cached, or the model would no longer load offline.
    if (hasWeights || !(await cachedSnapshot(this.cache, revision, 'model'))) {
      await this.cache.setRef(revision, commit);
    }
    return { folder, revision: commit };
  }

  private async fetchWeights(commit: string, folder: string): Promise<void> {
    if (!(await this.fetch(commit, FILES.weights))) await this.fetch(commit, FILES.weightIndex);
    for (const file of await weightFiles(folder)) {
      if (await this.fetch(commit, file)) continue;
      throw new CoppiceError(
        'DOWNLOAD_FAILED',
        `${this.repo} lacks ${file}, which ${FILES.weightIndex} lists`,
      );
    }
  }

  private async resolve(revision: string): Promise<string | null> {
    const config = await this.lookUp(revision, FILES.config);
    return typeof config === 'string' ? null : config.commit;
  }

  /** Puts a file into the snapshot. False if the commit has none. */
  async fetch(commit: string, file: string): Promise<boolean> {
    const { cache } = this;
    if (await cache.has(commit, file)) return true;
    if (await cache.isKnownAbsent(commit, file)) return false;

    const remote = await this.lookUp(commit, file);
    if (remote === 'absent') await cache.markAbsent(commit, file);
    if (typeof remote === 'string') return false;
    if (!(await cache.hasBlob(remote.etag, remote.size))) {
      const report = (receivedBytes: number) =>
        this.onProgress?.({ file, receivedBytes, totalBytes: remote.size });
      await cache.addBlob(remote.etag, this.hub.download(remote, report));
    }
    await cache.link(commit, file, remote.etag);
    return true;
  }

  private lookUp(revision: string, file: string): ReturnType<HubClient['lookUp']> {
    return this.hub.lookUp(revision, file).catch((error) => {
      this.hubFailed = true;
      throw error;
    });
  }
}
