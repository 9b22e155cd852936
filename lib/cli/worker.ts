import { type Command, Option } from 'commander';
import { CoppiceError } from '../core/errors.js';
import { DEVICE_OPTIONS } from '../kernels/device.js';
import type { WorkerOptions } from '../queue/worker.js';
import type { OwnFlags } from '../queue/worker-flags.js';
import { plural } from '../text/format.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import * as parse from './parsers.js';
import { StatusLine } from './status-line.js';

/** Within the 30 seconds that Slurm and Kubernetes leave between SIGTERM and SIGKILL. */
const DEFAULT_DRAIN_TIMEOUT = 20;

type Flags = Omit<WorkerOptions, 'own'> & OwnFlags & { json?: boolean };

export function addWorkerCommand(program: Command): void {
  const repeatable = <T>(flags: string, help: string, parser: (text: string, earlier: T[]) => T[]) =>
    new Option(flags, `${help}; may be repeated`).argParser((text, earlier: T[] = []) =>
      parser(text, earlier),
    );
  program
    .command('worker')
    .option('--queue [url]', 'redis://HOST:PORT, or rediss:// for TLS (default: $COPPICE_QUEUE)')
    .option('--exit-when-idle <seconds>', 'after this long without work (default: never)', parse.seconds)
    .option(
      '--drain-timeout <seconds>',
      'after SIGTERM, hand back what takes longer',
      parse.seconds,
      DEFAULT_DRAIN_TIMEOUT,
    )
    .option('--json', 'print the summary as JSON')

    .optionsGroup("This machine's copies, which must equal the job's (default: where the job has them):")
    .option('--model <id>', 'a Hugging Face hub id or a folder')
    .option('--revision <name>', 'a branch, tag or commit on the hub')
    .option('--adapter <folder>', 'a PEFT LoRA adapter')
    .option('--ref-model <id>', 'for scoring: the reference model')
    .option('--behavior-model <id>', 'for scoring: the behaviour model')
    .addOption(repeatable('--endpoint <url>', 'a server of the model', parse.repeated))
    .option('--api-key-env <name>', 'the environment variable that holds its key')
    .option('--tokenizer <id>', 'for the server: a hub id or a folder')
    .option('--strategy <file>', 'a module')
    .option('--env <name>', 'a built-in, or a .ts, .js or .py file')
    .option('--env-options <json>', 'its options', parse.jsonObject)
    .addOption(repeatable('--reward <name[=weight]>', "in the job's order", parse.weightedReward))
    .option('--reward-options <json>', 'their options, by name', parse.jsonObject)

    .optionsGroup("Resources (default: the job's flags):")
    .addOption(new Option('--device <name>', 'where the model runs').choices(DEVICE_OPTIONS))
    .option('--threads <n>', 'threads for the model', parse.integer(1))
    .option('--cache-size <size>', 'the most memory for the KV cache, such as 2G', parse.size)
    .option('--concurrency <n>', 'samples in flight', parse.integer(1))
    .option('--reward-workers <n>', 'threads for each environment', parse.integer(1))
    .option('--reward-memory <size>', 'the heap of each', parse.size)
    .action(run);
}

async function run({ queue, exitWhenIdle, drainTimeout, json, ...own }: Flags): Promise<void> {
  const interruption = catchInterruption();
  const { QueueWorker } = await import('../queue/worker.js');
  const line = new StatusLine();
  const say = (message: string) => {
    line.end(); // a download is over by then
    line.say(message);
  };
  const summary = await new QueueWorker(
    { queue, exitWhenIdle, drainTimeout, own },
    { onDownload: downloadDisplay(line), onNotice: say, onWarning: (message) => say(`warning: ${message}`) },
  ).run(interruption);

  const { jobs, units, refusals } = summary;
  const text = `Computed ${plural(units, 'unit')} for ${plural(jobs, 'job')}, and refused ${refusals.length}`;
  process.stdout.write(`${json ? JSON.stringify(summary) : text}\n`);
  const refusal = refusals.at(-1);
  if (refusal && units === 0 && !interruption.aborted) {
    throw new CoppiceError(
      'RUN_MISMATCH',
      `this worker did nothing, and refused ${refusal.job}: ${refusal.reason}`,
    );
  }
}
