// New values for a model that is already loaded.

import { stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { CoppiceError, describe } from '../core/errors.js';
import { exists, ifPresent } from '../core/files.js';
import { type ModelConfig, readConfig } from './config.js';
import { FILES, invalidModel } from './files.js';
import { areCopies, readHeaders, type StoredTensor, weightFiles } from './safetensors.js';
import type { ModelSpec, TensorSource, WeightSources } from './spec.js';
import { HEAD, isSpare, toSource } from './weights.js';

export interface Update {
  /** For messages. */
  where: string;
  config: ModelConfig;
  tensors: ReadonlyMap<string, StoredTensor>;
  /** Throws if a file was written or replaced since its header was read. */
  checkUnchanged?(): Promise<void>;
}

/** A folder or one safetensors file. A folder's config.json, if it has one, must describe the loaded model. */
export async function readUpdate(path: string, loaded: ModelConfig): Promise<Update> {
  const where = resolve(path);
  const entry = await ifPresent(where, stat);
  if (!entry) throw new CoppiceError('MODEL_NOT_FOUND', `${where}: no such folder or file`);
  if (!entry.isDirectory()) {
    return { where, config: loaded, ...(await watchedHeaders(dirname(where), [basename(where)])) };
  }
  const config = (await exists(join(where, FILES.config))) ? await readConfig(where) : loaded;
  const [was, now] = [loaded, config].map(({ family, spec }) => ({ family, ...spec }));
  for (const key of Object.keys(was) as (keyof ModelSpec)[]) {
    if (isDeepStrictEqual(was[key], now[key])) continue;
    throw invalidModel(
      where,
      `another model: its ${key} is ${describe(now[key])}, and the engine's ${describe(was[key])}`,
    );
  }
  return { where, config, ...(await watchedHeaders(where, await weightFiles(where))) };
}

/** A trainer may save its next checkpoint over the one that is being read, and a mix of the two must never serve. */
async function watchedHeaders(
  folder: string,
  files: string[],
): Promise<Pick<Update, 'tensors' | 'checkUnchanged'>> {
  const stampOf = (path: string) =>
    stat(path, { bigint: true }).then(({ ino, size, mtimeNs }) => [ino, size, mtimeNs]);
  const stamps = () => Promise.all(files.map((file) => ifPresent(join(folder, file), stampOf)));
  const before = await stamps();
  return {
    tensors: await readHeaders(folder, files),
    async checkUnchanged() {
      const changed = (await stamps()).findIndex((stamp, i) => !isDeepStrictEqual(stamp, before[i]));
      if (changed >= 0)
        throw invalidModel(join(folder, files[changed]), 'it changed while it was being read');
    },
  };
}

/** Names and shapes alone, which is how the engine is told that a tensor keeps its values. */
export function withoutValues(weights: WeightSources): WeightSources {
  const outline = ({ name, dtype, rows, cols, transposed }: TensorSource) => ({
    name,
    dtype,
    rows,
    cols,
    transposed,
  });
  return Object.fromEntries(
    Object.entries(weights).map(([parameter, parts]) => [parameter, parts.map(outline)]),
  );
}

/** `current`, from `withoutValues`, with the update's tensors in their places. A tied head stays tied. */
export async function overlay(
  { where, config, tensors }: Update,
  current: WeightSources,
): Promise<WeightSources> {
  const { prefix, embedding } = config.layout;
  const bare = (name: string) => (name.startsWith(prefix) ? name.slice(prefix.length) : name);
  const isTied = !current.head;
  const placeOf = (name: string) => (isTied && name === HEAD ? `${embedding}.weight` : bare(name));

  const unused = new Map<string, StoredTensor>();
  for (const tensor of tensors.values()) {
    if (isSpare(tensor.name, config.layout)) continue;
    const twin = unused.get(placeOf(tensor.name));
    if (twin && !(await areCopies(twin, tensor))) {
      throw invalidModel(
        where,
        `${twin.name} and ${tensor.name} differ, and in this model they are one tensor`,
      );
    }
    unused.set(placeOf(tensor.name), tensor);
  }
  if (unused.size === 0) throw invalidModel(where, 'no tensors');

  const replaced = (part: TensorSource, parameter: string): TensorSource => {
    const tensor = unused.get(placeOf(part.name));
    if (!tensor) return part;
    unused.delete(placeOf(part.name));
    const isVector = /(Norm\.weight|\.bias)$/.test(parameter);
    return toSource(tensor, isVector ? [part.cols] : [part.rows, part.cols], part.transposed);
  };
  const weights = Object.entries(current).map(([name, parts]) => [
    name,
    parts.map((part) => replaced(part, name)),
  ]);
  for (const { name } of unused.values())
    throw invalidModel(where, `tensor ${name} has no place in the model`);
  return Object.fromEntries(weights);
}
