// A model that a reward runs.
import { CoppiceError } from '../core/errors.js';
import { openCheckpoint } from '../model/checkpoint.js';
import type { Head } from '../model/config.js';
import type { Description } from './define.js';

/** It is loaded at the first `setUp` and closed at the last `tearDown`, since rollouts may overlap. */
export function shareModel<Model extends { close(): Promise<void> }>(
  role: string,
  { name, revision, head }: { name: string; revision?: string; head: Head },
  open: (folder: string) => Promise<Model>,
) {
  let loading: ReturnType<typeof load> | undefined;
  let users = 0;

  async function load() {
    const checkpoint = await openCheckpoint(name, { revision }, head);
    return { checkpoint, model: await open(checkpoint.folder) };
  }

  return {
    async get(): Promise<Model> {
      if (!loading) throw new CoppiceError('CLOSED', `${role} is not loaded: call setUp first`);
      return (await loading).model;
    },
    async setUp(): Promise<void> {
      users++;
      loading ??= load();
      await loading.catch((error) => {
        if (--users === 0) loading = undefined;
        throw error;
      });
    },
    /** By its contents, so that a resume notices other weights under the same name. */
    async describe(): Promise<Description> {
      if (!loading) return {};
      const { checkpoint } = await loading;
      const fingerprint = await checkpoint.fingerprint();
      return { dependencies: { [role]: { fingerprint, revision: checkpoint.revision } } };
    },
    async tearDown(): Promise<void> {
      if (users === 0 || --users > 0) return;
      const loaded = loading;
      loading = undefined;
      await (await loaded)?.model.close();
    },
  };
}
