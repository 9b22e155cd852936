// How a job is shown while it runs, and when it ends.

import { sumBy } from '../core/lists.js';
import type { Observer } from '../jobs/context.js';
import type { JobStatus } from '../jobs/job.js';
import type { RunProgress, RunResult } from '../jobs/run-folder.js';
import type { DownloadProgress } from '../model/checkpoint.js';
import { bytes, count, duration, percent, plural } from '../text/format.js';
import { labelledText } from '../text/table.js';
import { wordEpisodeError } from './flags.js';
import { catchInterruption } from './interruption.js';
import { type Status, StatusLine } from './status-line.js';

/** One line for all the files of a model. */
export function downloadDisplay(line: StatusLine): (progress: DownloadProgress) => void {
  const files = new Map<string, DownloadProgress>();
  const status: Status = () => {
    const received = sumBy([...files.values()], (file) => file.receivedBytes);
    const total = sumBy([...files.values()], (file) => file.totalBytes);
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

export interface JobDisplay<Progress, Result> {
  label: string;
  /** What is counted, such as 'task'. */
  noun: string;
  /** `seconds` is the time that `timed` of them have taken. Empty details are left out. */
  progress(progress: Progress, elapsed: number): Pace & { details: unknown[] };
  summary(result: Result): { done: number; total: number; rows: Parameters<typeof labelledText>[0] };
}

type Pace = Record<'done' | 'total' | 'timed' | 'seconds', number>;

/** Progress goes to stderr, and the result to stdout. A signal ends the job once it has stored its work. */
export async function showJob<Progress, Result extends { status: JobStatus; out: string }>(
  run: (observer: Observer<Progress>) => Promise<Result>,
  display: JobDisplay<Progress, Result>,
  asJson: boolean,
): Promise<void> {
  const { label, noun } = display;
  const line = new StatusLine();
  let interruption: AbortSignal | undefined;
  const result = await run({
    onDownload: downloadDisplay(line),
    onWarning: (message) => line.say(`warning: ${message}`),
    onNotice: (message) => line.say(message),
    onStart(progress) {
      interruption = catchInterruption();
      const startedAt = performance.now();
      line.show(() => {
        const elapsed = (performance.now() - startedAt) / 1000;
        const { done, total, timed, seconds, details } = display.progress(progress(), elapsed);
        const left = timed > 0 && done < total && `${duration((seconds / timed) * (total - done))} left`;
        const parts = [`${count(done)}/${count(total)} ${noun}s`, ...details, left];
        return { label, share: done / total, detail: parts.filter(Boolean).join(', ') };
      });
      return interruption;
    },
    onEnd: () => line.end(),
    reword: wordEpisodeError,
  }).finally(() => line.end());

  process.stdout.write(`${asJson ? JSON.stringify(result) : summaryText(result, display)}\n`);
  if (interruption?.aborted) process.exitCode = 128 + interruption.reason;
}

export function summaryText<Result extends { status: JobStatus; out: string }>(
  result: Result,
  { noun, summary }: JobDisplay<never, Result>,
): string {
  const { done, total, rows } = summary(result);
  const headline = {
    finished: `Finished: ${result.out}`,
    'already-finished': `Already finished: ${result.out}`,
    interrupted: `Interrupted with ${count(done)} of ${plural(total, noun)} in ${result.out}. The same command resumes.`,
  };
  return `${headline[result.status]}\n${labelledText(rows)}`;
}

export const resumedAfter = ({ status }: { status: JobStatus }, stored: number): string =>
  status === 'finished' && stored > 0 ? ` (resumed after ${count(stored)})` : '';

/** Of `rollout` and `score`. */
export const RUN_DISPLAY: Omit<JobDisplay<RunProgress, RunResult>, 'label'> = {
  noun: 'task',
  progress({ summary, storedTasks, totalTasks }, seconds) {
    const { tasks, meanReward, tokensPerSecond, errors } = summary;
    const details = [
      tokensPerSecond && `${count(tokensPerSecond)} tokens/s`,
      meanReward !== null && `reward ${meanReward.toFixed(2)}`,
      errors > 0 && plural(errors, 'error'),
    ];
    return { done: tasks, total: totalTasks, timed: tasks - storedTasks, seconds, details };
  },
  summary(result) {
    const { tasks, meanReward, meanTokens, truncated, tokensPerSecond, promptTokensSaved, errors } = result;
    const [differing, cut] = [result.tasksWithSignal, plural(truncated, 'sample')];
    const rows: [string, string | false | undefined][] = [
      ['tasks', count(tasks) + resumedAfter(result, result.storedTasks)],
      ['dropped tasks', result.droppedTasks > 0 && count(result.droppedTasks)],
      ['samples', count(result.samples)],
      ['mean reward', meanReward?.toFixed(3)],
      ...Object.entries(result.passAtK).map(([k, share]): [string, string] => [`pass@${k}`, percent(share)]),
      ['rewards differ', meanReward !== null && `in ${count(differing)} of ${plural(tasks, 'group')}`],
      ['mean length', meanTokens !== null && `${meanTokens.toFixed(1)} tokens (${cut} cut off)`],
      ['speed', tokensPerSecond !== null && `${count(tokensPerSecond)} tokens/s`],
      ['prompt tokens saved', promptTokensSaved !== null && percent(promptTokensSaved)],
      ['unscored', result.unscored > 0 && count(result.unscored)],
      ['skipped rows', result.skippedRows > 0 && count(result.skippedRows)],
      ['errors', errors > 0 ? `${count(errors)} (--retry-errors runs their groups again)` : '0'],
      ['first error', result.firstError?.split('\n', 1)[0]],
      ['seed', String(result.seed)],
    ];
    return { done: tasks, total: result.totalTasks, rows };
  },
};
