// From an announcement to a job that this worker can compute, or the reason why it cannot.

import { CoppiceError, invalid } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import type { Source } from '../data/run/manifest.js';
import { changedDependencies } from '../envs/runtime/modules.js';
import type { PolicyObserver } from '../jobs/models.js';
import { flagOf } from '../text/names.js';
import type { Announcement, UnitRunner } from './protocol.js';
import type { Posting } from './registry.js';
import { openRolloutUnits } from './rollout-units.js';
import { openScoreUnits } from './score-units.js';
import { isSigned, readKey } from './signature.js';
import { flagsFor, type OwnFlags } from './worker-flags.js';

const NOUNS: Record<string, string> = {
  env: 'reward',
  refModel: 'reference model',
  behaviorModel: 'behaviour model',
};

export async function openJob(
  posting: Posting,
  own: OwnFlags,
  observer: PolicyObserver,
): Promise<UnitRunner> {
  const { announcement } = posting;
  if (announcement.version !== VERSION) {
    const versions = `the job runs coppice ${announcement.version} and this worker ${VERSION}`;
    throw new CoppiceError('RUN_MISMATCH', versions);
  }
  const isTrusted = isSigned(posting, await readKey());
  const runner = await openUnits(announcement, own, isTrusted, observer);
  const differences = Object.entries(runner.sources).flatMap(([name, source]) =>
    difference(name, announcement.sources[name], source),
  );
  if (differences.length === 0) return runner;
  await runner.close();
  throw new CoppiceError('RUN_MISMATCH', differences.join('; '));
}

function openUnits(announcement: Announcement, own: OwnFlags, isTrusted: boolean, observer: PolicyObserver) {
  const { job, startedAt } = announcement;
  if (job === 'rollout') return openRolloutUnits(flagsFor(announcement, own, isTrusted), startedAt, observer);
  if (job === 'score') return openScoreUnits(flagsFor(announcement, own, isTrusted), startedAt, observer);
  throw invalid('the command', 'rollout or score', job, 'RUN_MISMATCH');
}

function difference(name: string, theirs: Source | null | undefined, ours: Source | null): string[] {
  if (theirs && theirs.fingerprint === ours?.fingerprint) {
    const changed = changedDependencies(theirs.dependencies ?? {}, ours.dependencies ?? {});
    return changed.map((each) => `${each}, which ${flagOf(name)} uses, is not the job's`);
  }
  // Without a tokenizer of its own, the job's model had one, which the model's fingerprint covers.
  if (!theirs && (!ours || name === 'tokenizer')) return [];
  const show = (source?: Source | null) => {
    if (!source) return 'none';
    const fingerprint = source.fingerprint.replace(/([0-9a-f]{8})[0-9a-f]{24,}/, '$1');
    return fingerprint === source.name ? source.name : `${source.name} (${fingerprint})`;
  };
  return [
    `the ${NOUNS[name] ?? name} (${flagOf(name)}) differs: the job has ${show(theirs)}, this worker ${show(ours)}`,
  ];
}
