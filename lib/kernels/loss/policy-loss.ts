import { nativeFunction } from '../../core/addon.js';
import * as check from '../../core/check.js';
import { type CpuChoice, chooseCpu } from '../cpu.js';
import { CheckedBatch, type LossBatch, type Totals } from './batch.js';
import { compile, lowerTeacher } from './compile.js';
import type { Objective } from './objective.js';
import { type Loss, lossOf, type NativeLoss } from './result.js';

export interface LossOptions {
  /** Results do not depend on it. */
  threads?: number;
}

const nativeLoss = nativeFunction<CpuChoice & { program: object }, NativeLoss>('policyLoss');

export function evaluate(
  batch: LossBatch,
  objective: Objective,
  threads: number | undefined,
  variable: string,
): Loss {
  const checked = new CheckedBatch(batch);
  const compiled = compile(objective, checked, 'batch', variable);
  checked.refuseUnknown();
  return lossOf(nativeLoss({ ...chooseCpu(threads), program: compiled.native }), compiled);
}

/** The loss, and its gradient with respect to `logprobs` and `entropy`. Log-densities are valid logprobs. */
export function policyLoss(batch: LossBatch, objective: Objective, options: LossOptions = {}): Loss {
  return evaluate(batch, objective, check.options('options', options, ['threads']).threads, 'logprobs');
}

/** For objectives on pairs and groups, such as DPO. They are terms of the same kernel. */
export const preferenceLoss: typeof policyLoss = policyLoss;

/** What each micro-batch of `batch` needs as its `totals`. It reads only the arrays that those depend on. */
export function lossTotals(batch: LossBatch, objective: Objective): Totals {
  const whole = new CheckedBatch({ ...batch, totals: undefined });
  const wanted = compile(objective, whole, 'nowhere').program.statistics;
  const { teacher, contrast } = lowerTeacher(objective.teacher);
  for (const name of [teacher, contrast]) whole.accept(name);
  whole.refuseUnknown();
  const metrics = Object.fromEntries(wanted.map(({ key, signal }) => [key, signal]));
  const { program, native, metricNames } = compile({ terms: [], metrics }, whole, 'batch', 0);
  const result = nativeLoss({ ...chooseCpu(), program: native });

  const statistics: Totals['statistics'] = {};
  for (const { key } of wanted) statistics[key] = result.metrics[metricNames.indexOf(key)];
  for (const [index, { key, byGroup }] of program.statistics.entries()) {
    if (!byGroup) continue;
    const byLabel: Record<number, number> = {};
    // A sequence without tokens holds 0, and must not hide what the rest of its group holds.
    for (const [sequence, label] of whole.groups().entries())
      byLabel[label] ||= result.statistics[index][sequence];
    statistics[key] = byLabel;
  }
  return { ...whole.totals, statistics };
}
