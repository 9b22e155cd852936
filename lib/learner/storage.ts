// A learner's folder: a PEFT adapter, and beside it the optimizer's state and the reference policy's adapter.
import { createHash } from 'node:crypto';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt, exists, writeAtomically } from '../core/files.js';
import { differingNumerics, EXACT, type Numerics } from '../engine/numerics.js';
import { ADAPTER_FILES } from '../model/adapter.js';
import { invalidModel } from '../model/files.js';
import {
  checkTensor,
  encodeSafetensors,
  readFloats,
  readHeaders,
  readMetadata,
} from '../model/safetensors.js';
import type { Parameters, Tensors } from './parameters.js';

export const OPTIMIZER_FILE = 'optimizer.safetensors';
/** Every release reads all earlier versions. */
const FORMAT_VERSION = 2;

/** By the suffix of their stored names, which for the moments is torch's. No `reference` means the bare model. */
type TrainingState = { exp_avg: Tensors; exp_avg_sq: Tensors; reference?: Tensors };

export async function saveLearner(
  folder: string,
  parameters: Parameters,
  numerics: Numerics,
  optimizer: boolean,
  reference?: Tensors,
): Promise<void> {
  await attempt('create', folder, () => mkdir(folder, { recursive: true }));
  const values = parameters.read('values');
  const pending = join(folder, pendingFileName(values));
  if (optimizer) {
    const moments = { exp_avg: parameters.read('means'), exp_avg_sq: parameters.read('squares') };
    const state: TrainingState = { ...moments, ...(reference && { reference }) };
    const tensors = Object.entries(state).flatMap(([suffix, each]) =>
      parameters.byModule(each).map(([name, tensor]) => [`${name}.${suffix}`, tensor] as const),
    );
    const steps = String(parameters.steps);
    const own = numericsMetadata(numerics);
    const checksum = hash([values, ...Object.values(state)], [steps, ...Object.values(own)].join());
    const metadata = { format_version: String(FORMAT_VERSION), steps, ...own, checksum };
    await writeAtomically(pending, encodeSafetensors(tensors, metadata));
  }
  await writeAtomically(join(folder, ADAPTER_FILES.weights), encodeSafetensors(parameters.byModule(values)));
  const config = `${JSON.stringify(parameters.config, null, 2)}\n`;
  await writeAtomically(join(folder, ADAPTER_FILES.config), config);
  const path = join(folder, OPTIMIZER_FILE);
  await attempt('write', path, async () => {
    await (optimizer ? rename(pending, path) : rm(path, { force: true }));
    for (const name of await readdir(folder))
      if (/^\.optimizer-[0-9a-f]{16}\.safetensors$/.test(name)) await rm(join(folder, name));
  });
}

/** Gives `parameters`, which hold the folder's adapter, the optimizer's state. Null if the folder has none. */
export async function restoreTraining(
  folder: string,
  parameters: Parameters,
  numerics: Numerics,
): Promise<TrainingState | null> {
  const values = parameters.read('values');
  const pending = pendingFileName(values);
  const file = (await exists(join(folder, pending))) ? pending : OPTIMIZER_FILE;
  const path = join(folder, file);
  if (!(await exists(path))) return null;
  const refusal = (problem: string) =>
    invalidModel(path, `${problem}; with resume: false, the adapter is taken alone`);
  const stored = await readHeaders(folder, [file]);
  const metadata = await readMetadata(path);
  if (Number(metadata.format_version) > FORMAT_VERSION)
    throw refusal(`format version ${metadata.format_version} needs a newer coppice`);
  const saved = {
    precision: String(metadata.precision ?? EXACT.precision),
    kvDtype: String(metadata.kv_dtype ?? EXACT.kvDtype),
  };
  const changes = differingNumerics(saved, numerics).map(
    (name) => `\`${name}\` was ${saved[name]}, now ${numerics[name]}`,
  );
  if (changes.length > 0) throw refusal(changes.join('; '));

  const read = async (suffix: keyof TrainingState, kind?: 'means' | 'squares') => {
    const tensors: Tensors = {};
    for (const [name, { shape }] of Object.entries(values)) {
      const tensor = stored.get(`${name}.${suffix}`);
      if (!tensor) throw refusal(`tensor ${name}.${suffix} is missing`);
      checkTensor({ tensor, shape });
      tensors[name] = { data: await readFloats(tensor), shape };
      if (kind) parameters.write(kind, name, tensors[name].data);
    }
    return tensors;
  };
  const state: TrainingState = {
    exp_avg: await read('exp_avg', 'means'),
    exp_avg_sq: await read('exp_avg_sq', 'squares'),
  };
  if ([...stored.keys()].some((name) => name.endsWith('.reference')))
    state.reference = await read('reference');
  parameters.steps = Number(metadata.steps);
  const suffix = [parameters.steps, ...Object.values(numericsMetadata(numerics))].join();
  if (metadata.checksum !== hash([values, ...Object.values(state)], suffix))
    throw refusal('it or the adapter beside it is damaged, or they were not saved together');
  return state;
}

/** None for the exact model. The checksum covers them, so a release that does not know them refuses to resume. */
function numericsMetadata({ precision, kvDtype }: Numerics): Record<string, string> {
  return differingNumerics({ precision, kvDtype }, EXACT).length > 0 ? { precision, kv_dtype: kvDtype } : {};
}

/** Holds the optimizer's state while its adapter is written, so that after a crash either adapter finds its own. */
function pendingFileName(values: Tensors): string {
  return `.optimizer-${hash([values]).slice(0, 16)}.safetensors`;
}

/** The tensors must be in the store's order. */
function hash(sets: readonly Tensors[], suffix = ''): string {
  const sha256 = createHash('sha256');
  for (const { data } of sets.flatMap((tensors) => Object.values(tensors))) sha256.update(data);
  return sha256.update(suffix).digest('hex');
}
