// A learner's folder: a PEFT adapter, and beside it the optimizer's state and the reference policy's adapter.

import { createHash } from 'node:crypto';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt, exists, writeAtomically } from '../core/files.js';
import { ADAPTER_FILES } from '../model/adapter.js';
import { invalidModel } from '../model/files.js';
import {
  checkTensor,
  type FloatTensor,
  readFloats,
  readHeaders,
  readMetadata,
  safetensorsOf,
} from '../model/safetensors.js';
import type { OptimizerState } from './optimizer.js';
import type { Parameters } from './parameters.js';

export const OPTIMIZER_FILE = 'optimizer.safetensors';
/** Every release reads all earlier versions. */
const FORMAT_VERSION = 2;

/** Where the optimizer's state waits while its adapter is written, so that either adapter finds its own after a crash. */
function stagedFileOf({ values }: Parameters): string {
  return `.optimizer-${createHash('sha256').update(values).digest('hex').slice(0, 16)}.safetensors`;
}

export async function saveLearner(
  folder: string,
  parameters: Parameters,
  state: OptimizerState | null,
  reference: Float32Array | undefined,
): Promise<void> {
  await attempt('create', folder, () => mkdir(folder, { recursive: true }));
  const staged = join(folder, stagedFileOf(parameters));
  if (state) {
    const metadata = {
      format_version: String(FORMAT_VERSION),
      steps: String(state.steps),
      checksum: checksumOf(parameters.values, state, reference),
    };
    await writeAtomically(staged, safetensorsOf(tensorsOf(parameters, state, reference), metadata));
  }
  await writeAtomically(
    join(folder, ADAPTER_FILES.weights),
    safetensorsOf(parameters.tensorsIn(parameters.values)),
  );
  await writeAtomically(
    join(folder, ADAPTER_FILES.config),
    `${JSON.stringify(parameters.config, null, 2)}\n`,
  );
  const path = join(folder, OPTIMIZER_FILE);
  await attempt('write', path, async () => {
    await (state ? rename(staged, path) : rm(path, { force: true }));
    for (const name of await readdir(folder))
      if (/^\.optimizer-[0-9a-f]{16}\.safetensors$/.test(name)) await rm(join(folder, name));
  });
}

/** Fills `state`, if the folder has one. `parameters` are the folder's. Without a `reference`, that is the bare model. */
export async function restoreTraining(
  folder: string,
  parameters: Parameters,
  state: OptimizerState,
): Promise<{ reference: Float32Array | undefined } | undefined> {
  const staged = stagedFileOf(parameters);
  const file = (await exists(join(folder, staged))) ? staged : OPTIMIZER_FILE;
  const path = join(folder, file);
  if (!(await exists(path))) return undefined;
  const refusal = (problem: string) =>
    invalidModel(path, `${problem}; with resume: false, the adapter is taken alone`);
  const stored = await readHeaders(folder, [file]);
  const metadata = await readMetadata(path);
  if (Number(metadata.format_version) > FORMAT_VERSION)
    throw refusal(`format version ${metadata.format_version} needs a newer coppice`);

  const hasReference = [...stored.keys()].some((name) => name.endsWith('.reference'));
  const reference = hasReference ? new Float32Array(parameters.values.length) : undefined;
  for (const [name, { data, shape }] of tensorsOf(parameters, state, reference)) {
    const tensor = stored.get(name);
    if (!tensor) throw refusal(`tensor ${name} is missing`);
    checkTensor({ tensor, shape });
    data.set(await readFloats(tensor));
  }
  state.steps = Number(metadata.steps);
  if (metadata.checksum !== checksumOf(parameters.values, state, reference))
    throw refusal('it or the adapter beside it is damaged, or they were not saved together');
  return { reference };
}

/** The moments have the names that torch gives them. */
function tensorsOf(
  parameters: Parameters,
  { means, squares }: OptimizerState,
  reference: Float32Array | undefined,
): Map<string, FloatTensor> {
  const named = (suffix: string, flat: Float32Array) =>
    [...parameters.tensorsIn(flat)].map(([name, tensor]) => [`${name}.${suffix}`, tensor] as const);
  return new Map([
    ...named('exp_avg', means),
    ...named('exp_avg_sq', squares),
    ...(reference ? named('reference', reference) : []),
  ]);
}

function checksumOf(
  values: Float32Array,
  { steps, means, squares }: OptimizerState,
  reference: Float32Array | undefined,
): string {
  return createHash('sha256')
    .update(values)
    .update(means)
    .update(squares)
    .update(reference ?? '')
    .update(String(steps))
    .digest('hex');
}
