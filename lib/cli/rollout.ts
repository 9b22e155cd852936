import type { Command } from 'commander';
import { runRolloutJob } from '../jobs/rollout.js';
import type { RolloutJob } from '../jobs/sampling.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay, rolloutStatus, summaryText } from './job-display.js';
import { addEnvironmentOptions } from './options/environment.js';
import { addInputOptions, addTaskOptions } from './options/input.js';
import { addLimitOptions, checkGroupSize } from './options/limits.js';
import { addModelOptions, precisionOption } from './options/model.js';
import { addOutputOptions } from './options/output.js';
import { addQueueOptions } from './options/queue.js';
import { addSamplingOptions } from './options/sampling.js';
import { StatusLine } from './status-line.js';

type Flags = RolloutJob & { json?: boolean; maxN: number };

export function addRolloutCommand(program: Command): void {
  const command = program.command('rollout');
  addModelOptions(command).optionsGroup('Model:').addOption(precisionOption());
  addTaskOptions(addInputOptions(command));
  addSamplingOptions(command);
  addEnvironmentOptions(command);
  addOutputOptions(command);
  addQueueOptions(command);
  addLimitOptions(command).action(run);
}

async function run(flags: Flags): Promise<void> {
  checkGroupSize(flags);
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
