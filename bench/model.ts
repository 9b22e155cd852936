import { createWorkload, type WorkloadName, workloadSizes } from '../lib/bench/workloads/workload.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { loadTokenizer } from '../lib/model/tokenizer.js';
import { refuse } from './script.js';

/** A checkpoint, and the workloads in its tokens. */
export async function openModel(name: string) {
  const checkpoint = await openCheckpoint(name);
  const tokenizer =
    (await loadTokenizer(checkpoint.folder, checkpoint.spec.vocabSize)) ??
    refuse('the model has no tokenizer');
  const workload = (name: WorkloadName, shrink: number) =>
    createWorkload(workloadSizes(name, shrink), tokenizer);
  return { checkpoint, folder: checkpoint.folder, tokenizer, workload };
}
