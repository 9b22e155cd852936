// The record of a training folder: what it was trained from, and how.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Manifest } from '../../data/run/manifest.js';
import { CoppiceError, messageOf } from '../../errors.js';
import { hasCode } from '../../files.js';
import { isRow } from '../../text/record.js';

/** Of the record and of the checkpoints' state. Every release reads all earlier versions. */
export const TRAINING_VERSION = 1;
export const TRAINING_NAME = '_training.json';

export interface Training extends Pick<Manifest, 'settings' | 'sources' | 'createdWith'> {
  formatVersion: number;
  job: 'train';
  /** The most that was asked for so far. */
  steps: number;
  /** ISO 8601. The time that chat templates see, so that it is the same after a resume. */
  startedAt: string;
}

/** Undefined when the folder has none. */
export async function readTraining(folder: string): Promise<Training | undefined> {
  const path = join(folder, TRAINING_NAME);
  let training: unknown;
  try {
    training = JSON.parse(await readFile(path, 'utf8'));
  } catch (cause) {
    if (hasCode(cause, 'ENOENT', 'ENOTDIR')) return undefined;
    throw new CoppiceError('INVALID_INPUT', `cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
  if (isRow(training) && Number(training.formatVersion) > TRAINING_VERSION) {
    throw new CoppiceError(
      'RUN_MISMATCH',
      `${folder} has format version ${training.formatVersion}, and this release reads up to ${TRAINING_VERSION}; ` +
        'upgrade coppice',
    );
  }
  if (isTraining(training)) return training;
  throw new CoppiceError('INVALID_INPUT', `${path} is not the record of a coppice training run`);
}

function isTraining(value: unknown): value is Training {
  return (
    isRow(value) &&
    value.job === 'train' &&
    [value.formatVersion, value.steps].every(Number.isInteger) &&
    [value.settings, value.sources, value.createdWith].every(isRow) &&
    !Number.isNaN(Date.parse(String(value.startedAt)))
  );
}
