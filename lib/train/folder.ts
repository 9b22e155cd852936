// The record of a training folder: what it was trained from, and how.

import { join } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import type { Manifest } from '../data/run/manifest.js';
import { readVersioned } from '../data/run/manifest.js';
import { isRow } from '../text/record.js';

/** Of the record and of the checkpoints' state. Every release reads all earlier versions. */
export const TRAINING_VERSION = 1;
export const TRAINING_NAME = '_training.json';

export interface Training extends Pick<Manifest, 'settings' | 'sources' | 'createdWith'> {
  formatVersion: number;
  job: 'train';
  /** Raised when the same settings come to give other weights. Without it, 1. */
  rules?: number;
  /** The most that was asked for so far. */
  steps: number;
  /** ISO 8601. The time that chat templates see, so that it is the same after a resume. */
  startedAt: string;
}

/** Undefined when the folder has none. */
export async function readTraining(folder: string): Promise<Training | undefined> {
  const training = await readVersioned(folder, TRAINING_NAME, TRAINING_VERSION);
  if (training === undefined || isTraining(training)) return training;
  const path = join(folder, TRAINING_NAME);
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
