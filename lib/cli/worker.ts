import type { Command } from 'commander';
import { CoppiceError } from '../core/errors.js';
import { runWorker, WORKER_OPTIONS } from '../jobs/worker.js';
import { plural } from '../text/format.js';
import { addJobFlags, givenOptions, withFlagNames } from './flags.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import { StatusLine } from './status-line.js';

export function addWorkerCommand(program: Command): Command {
  return addJobFlags(program.command('worker'), WORKER_OPTIONS, 'Options').action(run);
}

async function run({ json }: { json?: boolean }, command: Command): Promise<void> {
  const interruption = catchInterruption();
  const line = new StatusLine();
  const say = (message: string) => {
    line.end(); // a download is over by then
    line.say(message);
  };
  const summary = await runWorker(
    givenOptions(command),
    { onDownload: downloadDisplay(line), onNotice: say, onWarning: (message) => say(`warning: ${message}`) },
    interruption,
  );

  const { jobs, units, refusals } = summary;
  for (const refusal of refusals) refusal.reason = withFlagNames(refusal.reason);
  const text = `Computed ${plural(units, 'unit')} for ${plural(jobs, 'job')}, and refused ${refusals.length}`;
  process.stdout.write(`${json ? JSON.stringify(summary) : text}\n`);
  const last = refusals.at(-1);
  if (!last || units > 0 || interruption.aborted) return;
  throw new CoppiceError('RUN_MISMATCH', `this worker did nothing, and refused ${last.job}: ${last.reason}`);
}
