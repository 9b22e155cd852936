import type { Command, Option } from 'commander';
import { CoppiceError } from '../core/errors.js';
import { hasModels } from '../jobs/score/models.js';
import { runScoreJob, type ScoreJob } from '../jobs/score/score.js';
import { DEFAULT_CONCURRENCY, DEFAULT_MAX_FAILURES } from '../rollout/run-tasks.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay, rolloutStatus, summaryText } from './job-display.js';
import { addEnvironmentOptions } from './options/environment.js';
import { addInputOptions } from './options/input.js';
import { addModelOptions } from './options/model.js';
import { addOutputOptions } from './options/output.js';
import { addQueueOptions } from './options/queue.js';
import * as parse from './parsers.js';
import { StatusLine } from './status-line.js';

type Flags = Omit<ScoreJob, 'concurrency'> & { concurrency?: number; rewardModel?: string; json?: boolean };

/** Enough to fill a batch of quick rewards for every worker. */
const CONCURRENCY_WITHOUT_MODEL = 1024;

export function addScoreCommand(program: Command): void {
  const command = program.command('score');
  addInputOptions(command).option(
    '--no-eos',
    'do not end a completion that was logged as text with the EOS token',
  );
  addEnvironmentOptions(command)
    .option('--reward-model <id>', 'a sequence classifier: short for --reward reward-model with that model')
    .option('--seed <n>', "for an environment's reset (default: the run's, else 0)", parse.integer(0));
  addModelOptions(command)
    .optionsGroup('Logprobs:')
    .option('--ref-model <id>', 'a reference model, for ref_logprobs')
    .option('--ref-revision <name>', 'its branch, tag or commit')
    .option('--behavior-model <id>', 'the model that wrote the log, for behavior_logprobs')
    .option('--behavior-revision <name>', 'its branch, tag or commit')
    .option(
      '--temperature <t>',
      "for all the models (default: the run's, else 1)",
      parse.number('a number of at least 0', (value) => value >= 0),
    );
  addOutputOptions(command);
  addQueueOptions(command)
    .optionsGroup('Limits:')
    .option(
      '--concurrency <n>',
      `samples in flight (default: ${DEFAULT_CONCURRENCY}, or ${CONCURRENCY_WITHOUT_MODEL} without a model)`,
      parse.integer(1),
    )
    .option(
      '--max-failures <n>',
      'stop after this many failed groups in a row',
      parse.integer(1),
      DEFAULT_MAX_FAILURES,
    )
    .action(run);

  const option = (flag: string) => command.options.find(({ long }) => long === flag) as Option;
  option('--keep').default('all', 'all').description =
    "input columns beside the prompt and the answer, 'all' or 'none'";
  command.setOptionValueWithSource('keep', 'all', 'default');
  option('--limit').description = 'take only the first n groups';
  option('--shard').description = 'take every nth group, from the ith';
}

function jobOf({ rewardModel: model, ...flags }: Flags): ScoreJob {
  const job = { ...flags, concurrency: DEFAULT_CONCURRENCY };
  job.concurrency = flags.concurrency ?? (hasModels(job) ? DEFAULT_CONCURRENCY : CONCURRENCY_WITHOUT_MODEL);
  if (model === undefined) return job;
  const env = 'reward-model';
  if (job.env === env)
    throw new CoppiceError('INVALID_ARGUMENT', `--reward-model does not go with --env ${env}`);
  const reward = job.reward.some((each) => each.env === env)
    ? job.reward
    : [...job.reward, { env, weight: 1 }];
  return {
    ...job,
    reward,
    rewardOptions: { ...job.rewardOptions, [env]: { ...Object(job.rewardOptions[env]), model } },
  };
}

async function run(flags: Flags): Promise<void> {
  const line = new StatusLine();
  let interruption: AbortSignal | undefined;
  const result = await runScoreJob(jobOf(flags), {
    onDownload: downloadDisplay(line),
    onWarning: (message) => line.say(`warning: ${message}`),
    onNotice: (message) => line.say(message),
    onStart(progress) {
      interruption = catchInterruption();
      const status = rolloutStatus(progress);
      line.show(() => ({ ...status(), label: 'score' }));
      return interruption;
    },
    onEnd: () => line.end(),
  }).finally(() => line.end());

  process.stdout.write(`${flags.json ? JSON.stringify(result) : summaryText(result)}\n`);
  if (interruption?.aborted) process.exitCode = 128 + interruption.reason;
}
