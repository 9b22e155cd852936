// The record of a training folder: what it was trained from, and how.
import { join } from 'node:path';
import { writeAtomically } from '../core/files.js';
import * as s from '../core/schema.js';
import { type Manifest, readVersioned } from '../data/run/manifest.js';

/** Of the record and of the checkpoints' state. Every release reads all earlier versions. */
export const TRAINING_VERSION = 1;
export const TRAINING_NAME = '_training.json';

const manifestField = <Name extends keyof Manifest>() =>
  s.object as s.Schema<unknown, Manifest[Name] & object>;

const training = s.shape({
  formatVersion: s.count,
  job: s.oneOf(['train']),
  /** Raised when the same settings come to give other weights. Without it, 1. */
  rules: s.optional(s.count),
  /** The most that was asked for so far. */
  steps: s.count,
  settings: s.object,
  sources: manifestField<'sources'>(),
  createdWith: manifestField<'createdWith'>(),
  startedAt: s.custom<string>('a time', (value) => !Number.isNaN(Date.parse(String(value)))),
});

export type Training = s.Output<typeof training>;

/** Undefined when the folder has none. */
export async function readTraining(folder: string): Promise<Training | undefined> {
  const stored = await readVersioned(folder, TRAINING_NAME, TRAINING_VERSION);
  if (stored === undefined) return undefined;
  const name = `${join(folder, TRAINING_NAME)} is not the record of a coppice training run: record`;
  return s.parse(name, training, stored, { code: 'INVALID_INPUT', qualified: true });
}

export function writeTraining(folder: string, record: Training): Promise<void> {
  return writeAtomically(join(folder, TRAINING_NAME), `${JSON.stringify(record, null, 2)}\n`);
}
