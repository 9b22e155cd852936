// The files of the tokenizer that gave a run its ids. No weights are read or downloaded.

import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { CoppiceError, invalid } from '../core/errors.js';
import { exists, ifPresent } from '../core/files.js';
import { type Manifest, readManifest, type Source } from '../data/run/manifest.js';
import { readConfigFile } from '../model/config.js';
import { FILES } from '../model/files.js';
import { isCommit, RepoCache } from '../model/hub/cache.js';
import { cacheFolder } from '../model/hub/settings.js';
import { fetchSnapshot, isHubId } from '../model/hub/snapshot.js';
import { loadTokenizer, type Tokenizer } from '../model/tokenizer.js';

/** Runs may have been moved so that each names the other as its input. */
const MOST_HOPS = 8;

/** The folder of a model's tokenizer. With a null `revision`, the name is not for the hub. */
export async function locateTokenizer(name: string, revision: string | null = 'main'): Promise<string> {
  let folder = name;
  if (!(await ifPresent(name, stat))?.isDirectory()) {
    if (revision === null || !isHubId(name))
      throw new CoppiceError('MODEL_NOT_FOUND', `there is no folder '${name}' to take a tokenizer from`);
    folder = (await fetchSnapshot(name, revision, undefined, 'tokenizer')).folder;
  }
  if (await exists(join(folder, FILES.tokenizer))) return folder;
  throw invalid('`tokenizer`', `a model with a ${FILES.tokenizer}`, name, 'INVALID_MODEL');
}

/** Undefined if the run names none. A run that was scored without a model has the ids of the run that it read. */
export async function tokenizerOfRun({ sources }: Manifest, hops = MOST_HOPS): Promise<string | undefined> {
  if (sources.tokenizer) return locateTokenizer(sources.tokenizer.name, sources.tokenizer.revision ?? 'main');
  const model = sources.model ?? sources.refModel ?? sources.behaviorModel;
  // A model without a revision was a folder.
  if (model) return locateTokenizer(model.name, model.revision ?? null);
  const input = hops > 0 && sources.data ? await readManifest(sources.data.name) : undefined;
  return input && tokenizerOfRun(input, hops - 1);
}

/** The tokenizer of a model that a manifest names, if its files are still on this machine. Nothing is downloaded. */
export async function tokenizerAtHand({ name, revision }: Source): Promise<Tokenizer | null> {
  const folder =
    revision && isHubId(name) && isCommit(revision)
      ? new RepoCache(cacheFolder(), name).snapshot(revision)
      : name;
  try {
    const config = await readConfigFile(folder, FILES.config);
    const size = config.values?.vocab_size;
    return typeof size === 'number' ? await loadTokenizer(folder, size) : null;
  } catch {
    return null; // whatever lies there now is not that model
  }
}
