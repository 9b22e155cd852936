import type { Command, Option } from 'commander';
import { CoppiceError } from '../core/errors.js';
import type { TrainJob } from '../train/options.js';
import { applyConfig } from './config-file.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import { addEnvironmentOptions } from './options/environment.js';
import { addInputOptions, addTaskOptions } from './options/input.js';
import { addLimitOptions, checkGroupSize } from './options/limits.js';
import { addModelOptions } from './options/model.js';
import { addSamplingOptions } from './options/sampling.js';
import { addTrainingOptions } from './options/training.js';
import { StatusLine } from './status-line.js';
import { trainStatus, trainSummary } from './train-display.js';

/** Of the shared flags. A learner is one process, on the CPU, and shuffles its tasks. */
const UNSUITED = /^--(endpoint.*|api-key-env|tokenizer|device|shard|order-window)$/;
const FIXED = { endpoint: [], shard: { index: 0, count: 1 }, keep: 'none' };

const HELP = {
  '--model': 'a Hugging Face hub id or a folder',
  '--adapter': 'a PEFT LoRA adapter to start from',
  '--data': 'prompts, logged completions or a run folder, in any format of rollout; may be repeated',
  '--seed': 'the same seed gives the same adapter (default: random, and recorded)',
};

export function addTrainCommand(program: Command): Command {
  const command = program.command('train');
  addModelOptions(command);
  addTaskOptions(addInputOptions(command)).option(
    '--no-eos',
    'do not end a completion that was logged as text with the EOS token',
  );
  addTrainingOptions(command);
  addSamplingOptions(command);
  addEnvironmentOptions(command);
  addLimitOptions(command);

  const options = command.options as Option[];
  options.splice(0, Infinity, ...options.filter(({ long = '' }) => !UNSUITED.test(long)));
  for (const option of options) {
    option.makeOptionMandatory(false); // a config file may give it
    option.description = HELP[option.long as keyof typeof HELP] ?? option.description;
  }
  return command.action(() => run(command));
}

/** Of a command that has parsed its arguments. */
export async function trainJobOf(command: Command): Promise<TrainJob & { json?: boolean }> {
  const { config } = command.opts();
  if (config !== undefined) await applyConfig(command, config);
  const flags = command.opts<TrainJob & { maxN: number }>();
  const missing = (['model', 'data', 'out'] as const).find((name) => flags[name] === undefined);
  if (missing)
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `--${missing} is required, on the command line or in --config`,
    );
  checkGroupSize(flags);
  checkGroupSize({ ...flags, n: flags.evalN }, '--eval-n');
  const given = new Set(
    Object.keys(flags).filter((name) => command.getOptionValueSource(name) !== 'default'),
  );
  return { ...FIXED, ...flags, given };
}

async function run(command: Command): Promise<void> {
  const job = await trainJobOf(command);
  const { runTrainJob } = await import('../train/train.js');
  const line = new StatusLine();
  let interruption: AbortSignal | undefined;
  const result = await runTrainJob(job, {
    onDownload: downloadDisplay(line),
    onWarning: (message) => line.say(`warning: ${message}`),
    onNotice: (message) => line.say(message),
    onStart(progress) {
      interruption = catchInterruption();
      line.show(trainStatus(progress));
      return interruption;
    },
    onEnd: () => line.end(),
  }).finally(() => line.end());

  process.stdout.write(`${job.json ? JSON.stringify(result) : trainSummary(result)}\n`);
  if (interruption?.aborted) process.exitCode = 128 + interruption.reason;
}
