// What `coppice rollout` shows while it runs, and when it ends.

import type { Progress, Result } from '../jobs/rollout.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import { bytes, count, duration, percent, plural } from '../text/format.js';
import { labelledText } from '../text/table.js';
import type { Status, StatusLine } from './status-line.js';

/** One line for all the files of a model. */
export function downloadDisplay(line: StatusLine): (progress: DownloadProgress) => void {
  const files = new Map<string, DownloadProgress>();
  const status: Status = () => {
    const sum = (key: 'receivedBytes' | 'totalBytes') =>
      [...files.values()].reduce((all, file) => all + file[key], 0);
    const [received, total] = [sum('receivedBytes'), sum('totalBytes')];
    return {
      label: 'download',
      share: received / total || 0,
      detail: `${bytes(received)} of ${bytes(total)}`,
    };
  };
  return (progress) => {
    const isFirst = files.size === 0;
    files.set(progress.file, progress);
    if (isFirst) line.show(status);
  };
}

export function rolloutStatus(progress: () => Progress): Status {
  const startedAt = performance.now();
  return () => {
    const { summary, storedTasks, totalTasks } = progress();
    const { tasks, meanReward, tokensPerSecond, errors } = summary;
    const secondsPerTask = (performance.now() - startedAt) / 1000 / (tasks - storedTasks);
    const details = [
      `${count(tasks)}/${count(totalTasks)} tasks`,
      tokensPerSecond && `${count(tokensPerSecond)} tokens/s`,
      meanReward !== null && `reward ${meanReward.toFixed(2)}`,
      errors > 0 && plural(errors, 'error'),
      tasks > storedTasks && tasks < totalTasks && `${duration(secondsPerTask * (totalTasks - tasks))} left`,
    ];
    return { label: 'rollout', share: tasks / totalTasks, detail: details.filter(Boolean).join(', ') };
  };
}

export function summaryText(result: Result): string {
  const { tasks, samples, meanReward, meanTokens, tokensPerSecond, promptTokensSaved, errors } = result;
  const passAtK = Object.entries(result.passAtK).map(([k, share]): [string, string] => [
    `pass@${k}`,
    percent(share),
  ]);
  const resumed = result.status === 'finished' && result.storedTasks > 0;
  return `${headline(result)}\n${labelledText([
    ['tasks', `${count(tasks)}${resumed ? ` (resumed after ${count(result.storedTasks)})` : ''}`],
    ['dropped tasks', result.droppedTasks > 0 && count(result.droppedTasks)],
    ['samples', count(samples)],
    ['mean reward', meanReward?.toFixed(3)],
    ...passAtK,
    [
      'rewards differ',
      meanReward !== null && `in ${count(result.tasksWithSignal)} of ${plural(tasks, 'group')}`,
    ],
    [
      'mean length',
      meanTokens !== null &&
        `${meanTokens.toFixed(1)} tokens (${plural(result.truncated, 'sample')} cut off)`,
    ],
    ['speed', tokensPerSecond !== null && `${count(tokensPerSecond)} tokens/s`],
    ['prompt tokens saved', promptTokensSaved !== null && percent(promptTokensSaved)],
    ['unscored', result.unscored > 0 && count(result.unscored)],
    ['skipped rows', result.skippedRows > 0 && count(result.skippedRows)],
    ['errors', errors > 0 ? `${count(errors)} (--retry-errors runs their groups again)` : '0'],
    ['first error', result.firstError?.split('\n', 1)[0]],
    ['seed', String(result.seed)],
  ])}`;
}

function headline({ status, out, tasks, totalTasks }: Result): string {
  if (status === 'finished') return `Finished: ${out}`;
  if (status === 'already-finished') return `Already finished: ${out}`;
  return `Interrupted with ${count(tasks)} of ${plural(totalTasks, 'task')} in ${out}. The same command resumes.`;
}
