import type { Command } from 'commander';
import { CoppiceError } from '../errors.js';
import { DEFAULT_N } from '../jobs/job-strategy.js';
import { runRolloutJob } from '../jobs/rollout-job.js';
import type { RolloutJob } from '../jobs/rollout-plan.js';
import { DEFAULT_CONCURRENCY, DEFAULT_MAX_FAILURES } from '../rollout/run-tasks.js';
import { catchInterruption } from './interruption.js';
import { addEnvironmentOptions } from './options/environment.js';
import { addInputOptions, addTaskOptions } from './options/input.js';
import { addModelOptions } from './options/model.js';
import { addOutputOptions } from './options/output.js';
import { addQueueOptions } from './options/queue.js';
import { addSamplingOptions } from './options/sampling.js';
import * as parse from './parsers.js';
import { downloadDisplay, rolloutStatus, summaryText } from './rollout-display.js';
import { StatusLine } from './status-line.js';

type Flags = RolloutJob & { json?: boolean; maxN: number };

export function addRolloutCommand(program: Command): void {
  const command = program
    .command('rollout')
    .description('sample groups of completions for a file of prompts, score them, and write a run folder');
  addModelOptions(command);
  addTaskOptions(addInputOptions(command));
  addSamplingOptions(command);
  addEnvironmentOptions(command);
  addOutputOptions(command);
  addQueueOptions(command);
  command
    .optionsGroup('Limits:')
    .option('--concurrency <n>', 'samples in flight', parse.integer(1), DEFAULT_CONCURRENCY)
    .option(
      '--max-failures <n>',
      'stop after this many failed groups in a row',
      parse.integer(1),
      DEFAULT_MAX_FAILURES,
    )
    .option('--max-turns <n>', "of an episode (default: the environment's, else 500)", parse.integer(1))
    .option(
      '--max-episode-tokens <n>',
      'of all its turns and replies (default: the context)',
      parse.integer(1),
    )
    .option('--max-n <n>', 'the largest --n', parse.integer(1), 4096)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  if ((flags.n ?? DEFAULT_N) > flags.maxN) {
    throw new CoppiceError(
      'LIMIT_EXCEEDED',
      `--n: expected at most ${flags.maxN} (--max-n), got ${flags.n ?? DEFAULT_N}`,
    );
  }
  const line = new StatusLine();
  let interruption: AbortSignal | undefined;
  const result = await runRolloutJob(flags, {
    onDownload: downloadDisplay(line),
    onWarning: (message) => line.say(`warning: ${message}`),
    onNotice: (message) => line.say(message),
    onStart(progress) {
      interruption = catchInterruption();
      line.show(rolloutStatus(progress));
      return interruption;
    },
    onEnd: () => line.end(),
  }).finally(() => line.end());

  process.stdout.write(`${flags.json ? JSON.stringify(result) : summaryText(result)}\n`);
  if (interruption?.aborted) process.exitCode = 128 + interruption.reason;
}
