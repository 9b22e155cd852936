// The checkpoints of a training folder, and its result. The caller holds the folder's lock.

import { readdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { blocks, type SavedTracker } from '../advantages/index.js';
import {
  attempt,
  exists,
  hasCode,
  ifPresent,
  removeFolder,
  writeAtomically,
  writeFolderAtomically,
} from '../core/files.js';
import { fileFingerprint, hashOf } from '../core/hash.js';
import type { Learner } from '../learner/learner.js';
import { OPTIMIZER_FILE } from '../learner/storage.js';
import { ADAPTER_FILES } from '../model/adapter.js';
import { TRAINING_VERSION } from './folder.js';
import type { Metrics } from './metrics.js';

const STATE_NAME = 'state.json';
const CHECKPOINT = /^checkpoint-([1-9]\d*)$/;
const LEFTOVER = /^\.(checkpoint-\d+|adapter|merged)\.(tmp|old)/;

/** All that a step depends on, beside the learner and the settings, and the totals of the summary. */
export interface State {
  /** Batches so far. */
  step: number;
  /** Tasks drawn so far. */
  cursor: number;
  tracker: SavedTracker;
  seconds: number;
  /** Those that were applied, those of them with a gradient of 0, and those skipped as not finite. */
  updates: number;
  idleUpdates: number;
  skippedUpdates: number;
  errors: number;
  firstError: string | null;
  /** The first and the latest evaluation. */
  before: Metrics | null;
  after: Metrics | null;
  evaluatedStep: number | null;
}

export const checkpointPath = (out: string, step: number): string => join(out, `checkpoint-${step}`);

/** Of the latest that is whole, else of the start. Later ones are set aside, and what a crash left behind is removed. */
export async function recoverState(out: string, warn: (message: string) => void): Promise<State> {
  for (const name of await listNames(out)) if (LEFTOVER.test(name)) await erase(join(out, name));
  for (const step of await listSteps(out)) {
    const path = checkpointPath(out, step);
    const state = await readState(path, step);
    if (typeof state !== 'string') return state;
    const aside = join(out, `.damaged-checkpoint-${step}`);
    warn(`${path} is damaged (${state}): it is set aside as ${aside}, and its steps are trained again`);
    await erase(aside);
    await attempt('rename', path, () => rename(path, aside));
  }
  return {
    ...{ step: 0, cursor: 0, tracker: blocks.tracker().toJSON(), seconds: 0 },
    ...{ updates: 0, idleUpdates: 0, skippedUpdates: 0, errors: 0, firstError: null },
    ...{ before: null, after: null, evaluatedStep: null },
  };
}

/** Earlier ones go only once this one is whole. */
export async function saveCheckpoint(out: string, learner: Learner, state: State, keep: number) {
  const path = checkpointPath(out, state.step);
  // Only an evaluation can have been added to one that is there.
  if (await exists(path)) return writeState(path, state);
  await writeFolderAtomically(path, (hidden) => learner.save(hidden).then(() => writeState(hidden, state)));
  for (const step of (await listSteps(out)).slice(keep)) await removeFolder(checkpointPath(out, step));
}

export async function holdsAdapter(folder: string, checkpoint: string): Promise<boolean> {
  for (const file of Object.values(ADAPTER_FILES)) {
    const copy = await ifPresent(join(folder, file), fileFingerprint);
    if (copy !== (await fileFingerprint(join(checkpoint, file)))) return false;
  }
  return true;
}

export function copyAdapter(folder: string, checkpoint: string): Promise<void> {
  const copy = async (hidden: string) => {
    for (const file of Object.values(ADAPTER_FILES))
      await writeAtomically(join(hidden, file), [await readFile(join(checkpoint, file))]);
  };
  return writeFolderAtomically(folder, copy, { replace: true });
}

const listNames = (out: string) => attempt('list', out, () => readdir(out));

/** The latest first. */
async function listSteps(out: string): Promise<number[]> {
  const steps = (await listNames(out)).flatMap((name) => CHECKPOINT.exec(name)?.[1] ?? []);
  return steps.map(Number).sort((a, b) => b - a);
}

function erase(path: string): Promise<void> {
  return attempt('remove', path, () => rm(path, { recursive: true, force: true }));
}

async function writeState(folder: string, state: State): Promise<void> {
  const files: Record<string, string> = {};
  for (const name of [...Object.values(ADAPTER_FILES), OPTIMIZER_FILE])
    files[name] = await fileFingerprint(join(folder, name));
  const content = { formatVersion: TRAINING_VERSION, state, files };
  const text = JSON.stringify({ ...content, checksum: hashOf(content) });
  await writeAtomically(join(folder, STATE_NAME), `${text}\n`);
}

/** The state, or what is wrong. A disk that cannot be read says nothing about the checkpoint, and throws. */
function readState(folder: string, step: number): Promise<State | string> {
  return attempt('read', folder, async () => {
    let name = STATE_NAME;
    try {
      const { checksum, ...content } = Object(JSON.parse(await readFile(join(folder, name), 'utf8')));
      if (checksum !== hashOf(content)) return `${name} does not match its checksum`;
      if (content.state.step !== step) return `it is of step ${content.state.step}`;
      for (name of Object.keys(content.files)) {
        if (content.files[name] !== (await fileFingerprint(join(folder, name))))
          return `${name} does not match its checksum`;
      }
      return content.state;
    } catch (error) {
      if (error instanceof SyntaxError) return `${name} is not JSON`;
      if (hasCode(error, 'ENOENT', 'ENOTDIR')) return `${name} is missing`;
      throw error;
    }
  });
}
