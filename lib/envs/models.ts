// The models that a reward may run. A higher layer loads them, so that this one needs no engine.
import { CoppiceError } from '../core/errors.js';
import type { Policy } from '../core/policy.js';
import type { DeviceOption } from '../kernels/device.js';
import type { Tokenizer } from '../model/tokenizer.js';
import type { Dependency, Description } from './define.js';

export interface LocalModel {
  tokenizer: Tokenizer;
  close(): Promise<void>;
}

export interface Classifier extends LocalModel {
  labels: readonly string[];
  logits(ids: readonly number[], signal?: AbortSignal): Promise<Float32Array>;
}

export interface ClassifierOptions {
  revision?: string;
  device?: DeviceOption;
  cacheBytes?: number;
}

export interface LoadedModel<Model> {
  model: Model;
  /** By its contents, so that a resume notices other weights under the same name. */
  identify(): Promise<Dependency>;
}

/** `name` is a hub id or a folder. */
export interface ModelLoader {
  loadPolicy(name: string, revision?: string): Promise<LoadedModel<Policy & LocalModel>>;
  loadClassifier(name: string, options: ClassifierOptions): Promise<LoadedModel<Classifier>>;
}

/** A model that is loaded at the first `setUp` and closed at the last `tearDown`, since rollouts may overlap. */
export function shareModel<Model extends LocalModel>(role: string, load: () => Promise<LoadedModel<Model>>) {
  let loading: Promise<LoadedModel<Model>> | undefined;
  let users = 0;

  async function get(): Promise<Model> {
    if (!loading) throw new CoppiceError('CLOSED', `${role} is not loaded: call setUp first`);
    return (await loading).model;
  }

  const methods = {
    async setUp(): Promise<void> {
      users++;
      loading ??= load();
      await loading.catch((error) => {
        if (--users === 0) loading = undefined;
        throw error;
      });
    },
    async describe(): Promise<Description> {
      return loading ? { dependencies: { [role]: await (await loading).identify() } } : {};
    },
    async tearDown(): Promise<void> {
      if (users === 0 || --users > 0) return;
      const loaded = loading;
      loading = undefined;
      await (await loaded)?.model.close();
    },
  };
  return { get, methods };
}
