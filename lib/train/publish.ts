import { join } from 'node:path';
import { exists } from '../core/files.js';
import type { Observer } from '../jobs/rollout.js';
import { mergeAdapter } from '../model/merge.js';
import type { Checkpoints } from './checkpoints.js';
import type { TrainJob } from './options.js';
import type { LocalModel } from './sources.js';

/** Writes the results that a finished run lacks. A merged model never outlives its adapter. */
export async function publish(
  job: TrainJob,
  model: LocalModel,
  checkpoints: Checkpoints,
  step: number,
  signal: AbortSignal | undefined,
  observer: Pick<Observer, 'onWarning' | 'onNotice'>,
): Promise<{ adapter: string; merged: string | null }> {
  const [adapter, merged] = [join(job.out, 'adapter'), join(job.out, 'merged')];
  if (!(await checkpoints.isCopy('adapter', step))) {
    if (!job.merge && (await exists(merged)))
      observer.onWarning(`removed ${merged}, which was of an earlier adapter`);
    await checkpoints.remove('merged');
    await checkpoints.copyAdapter('adapter', step);
  }
  if (job.merge && !(await exists(merged))) {
    observer.onNotice(`merging the adapter into ${merged}`);
    const revision = model.sources.model.revision ?? undefined;
    await mergeAdapter({ model: job.model, revision, adapter, out: merged, signal }).catch((error) => {
      if (!signal?.aborted) throw error;
    });
  }
  return { adapter, merged: (await exists(merged)) ? merged : null };
}
