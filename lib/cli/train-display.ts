// What `coppice train` shows while it runs, and when it ends.

import { count, duration, percent, plural } from '../text/format.js';
import { labelledText } from '../text/table.js';
import type { Figures } from '../train/metrics.js';
import type { TrainProgress, TrainResult } from '../train/train.js';
import type { Status } from './status-line.js';

const shown = (value: number | undefined) =>
  Number.isFinite(value) ? value?.toFixed(3).replace('-0.000', '0.000') : undefined;

export function trainStatus(progress: () => TrainProgress): Status {
  return () => {
    const { state, steps, latest, isEvaluating } = progress();
    const { step, seconds, after, errors } = state;
    const figure = (label: string, value: number | undefined) => shown(value) && `${label} ${shown(value)}`;
    const details = [
      `${count(step)}/${count(steps)} steps`,
      figure('reward', latest.reward),
      figure('loss', latest.loss),
      figure('held out', after?.reward ?? after?.loss),
      errors > 0 && plural(errors, 'error'),
      isEvaluating && 'evaluating',
      step > 0 && step < steps && `${duration((seconds / step) * (steps - step))} left`,
    ];
    return { label: 'train', share: step / steps, detail: details.filter(Boolean).join(', ') };
  };
}

export function trainSummary(result: TrainResult): string {
  const { status, steps, storedSteps, heldOut, skippedUpdates, errors } = result;
  const change = (name: string, text: (figures: Figures) => string) =>
    heldOut?.before?.[name] !== undefined &&
    heldOut.after?.[name] !== undefined &&
    `${text(heldOut.before)} before, ${text(heldOut.after)} after`;
  const withError = ({ reward, reward_stderr: error }: Figures) =>
    [shown(reward), shown(error)].filter(Boolean).join(' ± ');
  const resumed = status === 'finished' && storedSteps > 0 ? ` (resumed after ${count(storedSteps)})` : '';
  return `${headline(result)}\n${labelledText([
    ['method', `${result.objective}, ${result.mode}`],
    ['tasks', `${count(result.tasks)}${heldOut ? `, and ${count(heldOut.tasks)} held out` : ''}`],
    ['steps', `${count(steps)}${resumed}, with ${plural(result.updates, 'update')}`],
    ['held-out reward', change('reward', withError)],
    ['held-out loss', change('loss', ({ loss }) => `${shown(loss)}`)],
    ['held-out accuracy', change('accuracy', ({ accuracy }) => percent(accuracy))],
    ['skipped updates', skippedUpdates > 0 && `${count(skippedUpdates)} (not finite)`],
    ['skipped rows', result.skippedRows > 0 && count(result.skippedRows)],
    ['errors', errors > 0 && `${plural(errors, 'episode')} left out`],
    ['first error', result.firstError?.split('\n', 1)[0]],
    ['time', duration(result.seconds)],
    ['seed', String(result.seed)],
    ['adapter', result.adapter ?? undefined],
    ['merged', result.merged ?? undefined],
  ])}`;
}

function headline({ status, out, steps, totalSteps }: TrainResult): string {
  if (status === 'finished') return `Finished: ${out}`;
  if (status === 'already-finished') return `Already finished: ${out}`;
  return `Interrupted with ${count(steps)} of ${plural(totalSteps, 'step')} in ${out}. The same command resumes.`;
}
