// Gives the judge and the reward model their engines, which are imported only when one is needed.
import type { LoadedModel, ModelLoader } from '../envs/models.js';
import type { Head } from '../model/config.js';

async function load<Model>(
  name: string,
  revision: string | undefined,
  head: Head,
  open: (folder: string) => Promise<Model>,
): Promise<LoadedModel<Model>> {
  const { openCheckpoint } = await import('../model/checkpoint.js');
  const checkpoint = await openCheckpoint(name, { revision }, head);
  return {
    model: await open(checkpoint.folder),
    identify: async () => ({ fingerprint: await checkpoint.fingerprint(), revision: checkpoint.revision }),
  };
}

export const modelLoader: ModelLoader = {
  async loadPolicy(name, revision) {
    const { Engine } = await import('../engine/engine.js');
    return load(name, revision, 'tokens', (folder) => Engine.load(folder));
  },
  async loadClassifier(name, { revision, device, cacheBytes }) {
    const { loadClassifier } = await import('../engine/classifier.js');
    return load(name, revision, 'labels', (folder) => loadClassifier(folder, { device, cacheBytes }));
  },
};
