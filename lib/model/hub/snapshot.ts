// Turns a model's hub id into a folder in the cache, downloading what it lacks.
import { readConfig } from '../config.js';
import { FILES, TOKENIZER_FILES } from '../files.js';
import { weightFiles } from '../safetensors.js';
import type { DownloadProgress, OnProgress, Snapshot } from './repo.js';

export type { DownloadProgress };

/** 'tokenizer' leaves out the weights, and takes a model of any architecture. */
type Wanted = 'model' | 'classifier' | 'tokenizer';

export function isHubId(text: string): boolean {
  return /^(\w[\w.-]*\/)?\w[\w.-]*$/.test(text) && !/--|\.\./.test(text);
}

/** The `revision` that is returned is a commit. */
export async function fetchSnapshot(
  name: string,
  revision: string,
  onProgress?: OnProgress,
  wanted: Wanted = 'model',
): Promise<{ folder: string; revision: string }> {
  const repo = new (await import('./repo.js')).Repo('model', name, revision);
  return repo.open(async (snapshot) => {
    await fetchFiles(snapshot, wanted);
    // A branch stays on a commit whose weights are cached, or the model would no longer load offline.
    const hasWeights = () => repo.openCached((cached) => fetchFiles(cached, 'model').then(() => true));
    if (wanted !== 'tokenizer' || !(await hasWeights())) await snapshot.updateRef();
    return { folder: snapshot.folder, revision: snapshot.commit };
  }, onProgress);
}

/** The weights, or the tokenizer, come last. So in the cache they vouch for the files that are optional. */
async function fetchFiles({ folder, isCached, fetch, require }: Snapshot, wanted: Wanted): Promise<void> {
  if (isCached && wanted === 'tokenizer') return require(FILES.tokenizer);
  await require(FILES.config);
  // Refuses an unsupported model before its weights are fetched.
  if (!isCached && wanted !== 'tokenizer')
    await readConfig(folder, wanted === 'classifier' ? 'labels' : 'tokens');
  for (const file of [FILES.generationConfig, ...TOKENIZER_FILES.toReversed()]) await fetch(file);
  if (wanted === 'tokenizer') return;
  if (!(await fetch(FILES.weights))) await (isCached ? require : fetch)(FILES.weightIndex);
  for (const file of await weightFiles(folder)) await require(file);
}
