import { type Command, Option } from 'commander';
import { INT32_MAX } from '../check.js';
import { FORMATS } from '../data/run/codec.js';
import { LOGPROBS_MODES } from '../engine/remote/logprob-kinds.js';
import { DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS } from '../engine/remote/options.js';
import { builtInNames } from '../envs/catalog.js';
import { CoppiceError } from '../errors.js';
import { DEFAULT_N, DEFAULT_STRATEGY } from '../jobs/job-strategy.js';
import { type RolloutJob, runRolloutJob } from '../jobs/rollout-job.js';
import { DEVICE_OPTIONS } from '../kernels/device.js';
import { DEFAULT_ADVANTAGE } from '../rollout/advantage.js';
import { DEFAULT_CONCURRENCY, DEFAULT_MAX_FAILURES } from '../rollout/run-tasks.js';
import { catchInterruption } from './interruption.js';
import * as parse from './parsers.js';
import { downloadDisplay, rolloutStatus, summaryText } from './rollout-display.js';
import { StatusLine } from './status-line.js';

type Flags = RolloutJob & { json?: boolean; maxN: number };

const share = parse.number('a number from 0 to 1', (value) => value >= 0 && value <= 1);
const nonNegative = parse.number('a number of at least 0', (value) => value >= 0);
const positive = parse.number('a number above 0', (value) => value > 0);
const penalty = parse.number('a number from -2 to 2', (value) => Math.abs(value) <= 2);

/** An option whose default reads better in words than as JSON. */
function described<T>(
  flags: string,
  help: string,
  parser: (text: string, earlier: T) => T,
  value: T,
  shown: string,
) {
  return new Option(flags, help).argParser(parser).default(value, shown);
}

export function addRolloutCommand(program: Command): void {
  program
    .command('rollout')
    .description('sample groups of completions for a file of prompts, score them, and write a run folder')

    .optionsGroup('Model:')
    .option('--model <id>', "a Hugging Face hub id or a folder; with --endpoint, one of the server's models")
    .option('--adapter <folder>', 'a PEFT LoRA adapter for the model')
    .option('--revision <name>', 'a branch, tag or commit on the hub')
    .addOption(new Option('--device <name>', 'where the model runs').choices(DEVICE_OPTIONS))
    .option('--threads <n>', 'threads for the model (default: one a core)', parse.integer(1))
    .option('--cache-size <size>', 'the most memory for the KV cache, such as 2G', parse.size)

    .optionsGroup('A model on a server:')
    .addOption(
      described(
        '--endpoint <url>',
        'a vLLM, SGLang or Coppice server; may be repeated',
        parse.repeated,
        [],
        'none',
      ),
    )
    .option('--api-key-env <name>', 'the environment variable that holds its key (default: COPPICE_API_KEY)')
    .option('--tokenizer <id>', 'a hub id or a folder (default: the model that the server names)')
    .addOption(
      new Option(
        '--endpoint-logprobs <mode>',
        'what vLLM or SGLang returns (default: found by a probe)',
      ).choices(LOGPROBS_MODES),
    )
    .option(
      '--endpoint-retries <n>',
      `after a failed request (default: ${DEFAULT_RETRIES})`,
      parse.integer(0),
    )
    .option(
      '--endpoint-timeout <seconds>',
      `for one request (default: ${DEFAULT_TIMEOUT_MS / 1000})`,
      parse.seconds,
    )

    .optionsGroup('Input:')
    .requiredOption('--data <file>', 'JSON Lines, plain or gzip')
    .addOption(
      described(
        '--map <pairs>',
        'such as prompt=problem,answer=solution',
        parse.columnMap,
        {},
        'usual names',
      ),
    )
    .option('--limit <n>', 'take only the first n tasks', parse.integer(1))
    .addOption(
      described(
        '--shard <i/n>',
        'take every nth row, from the ith',
        parse.shard,
        { index: 0, count: 1 },
        '0/1',
      ),
    )
    .option('--no-chat', 'send text prompts as they are, without the chat template')
    .option(
      '--template-args <json>',
      'for the chat template, such as {"enable_thinking":false}',
      parse.jsonObject,
    )
    .option('--skip-bad-rows', 'count and skip malformed rows', false)

    .optionsGroup('Sampling:')
    .option('--n <n>', `samples for each task (default: ${DEFAULT_N})`, parse.integer(1))
    .option('--strategy <name>', 'such as dapo, treePo or arpo, or the path of a module', DEFAULT_STRATEGY)
    .addOption(
      described(
        '--strategy-options <json>',
        'its options, such as {"rounds":2}',
        parse.jsonObject,
        {},
        'none',
      ),
    )
    .option('--max-tokens <n>', 'the longest completion, or turn', parse.integer(1, INT32_MAX), 512)
    .option('--temperature <t>', '0 is greedy', nonNegative, 1)
    .option(
      '--adaptive-temperature <json>',
      'by entropy, such as {"pivot":1,"min":0.01,"max":6}',
      parse.adaptiveTemperature,
    )
    .option('--top-k <k>', 'keep the k likeliest tokens; 0 keeps all', parse.integer(-1, INT32_MAX), 0)
    .option('--top-p <p>', 'keep the likeliest tokens that add up to p', share, 1)
    .option('--min-p <p>', 'keep tokens at least p times as likely as the best', share, 0)
    .option(
      '--repetition-penalty <r>',
      'above 1, discourages tokens of the prompt and the sample',
      positive,
      1,
    )
    .option('--presence-penalty <p>', 'taken from the logit of each token of the sample', penalty, 0)
    .option('--frequency-penalty <p>', 'the same, for each time that it has occurred', penalty, 0)
    .addOption(described('--stop <text>', 'ends a sample; may be repeated', parse.stopText, [], 'none'))
    .option(
      '--seed <n>',
      'the same seed gives the same rows (default: random, and recorded)',
      parse.integer(0),
    )

    .optionsGroup('Environment and rewards:')
    .option('--env <name>', `${builtInNames().join(', ')}, or a .ts, .js or .py file (default: no rewards)`)
    .option('--env-options <json>', "a built-in's options", parse.jsonObject)
    .addOption(
      described(
        '--reward <name[=weight]>',
        'one more reward; may be repeated',
        parse.weightedReward,
        [],
        'none',
      ),
    )
    .addOption(described('--reward-options <json>', 'their options, by name', parse.jsonObject, {}, 'none'))
    .option(
      '--tool-timeout <seconds>',
      "for one reset or step (default: the module's, else 600)",
      parse.seconds,
    )
    .option('--reward-timeout <seconds>', "for one call (default: the module's, else 60)", parse.seconds)
    .option('--reward-retries <n>', "after a failed call (default: the module's, else 0)", parse.integer(0))
    .option(
      '--reward-workers <n>',
      'threads for each environment (default: one a core, up to 4)',
      parse.integer(1),
    )
    .option('--reward-memory <size>', 'the heap of each (default: 1G)', parse.size)
    .option('--advantage <name>', 'the estimator, such as drGrpo, rloo or passAtK', DEFAULT_ADVANTAGE)
    .addOption(
      described('--advantage-options <json>', 'its options, such as {"k":4}', parse.jsonObject, {}, 'none'),
    )

    .optionsGroup('Output:')
    .requiredOption('--out <folder>', 'the run folder; the same command resumes it')
    .addOption(new Option('--format <name>', 'of its parts').choices(FORMATS).default('parquet'))
    .addOption(
      described(
        '--keep <columns>',
        "more input columns, 'all' or 'none'",
        parse.keep,
        [],
        'prompt and answer',
      ),
    )
    .option('--retry-errors', 'run the groups that hold an error again', false)
    .option('--commit-interval <seconds>', 'the longest that a finished group waits', parse.seconds, 30)
    .option('--json', 'print the summary as JSON')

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
    .addOption(described('--max-row-size <size>', 'the largest input row', parse.size, 2 ** 26, '64M'))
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
    onWarning(message) {
      line.end();
      console.error(`warning: ${message}`);
    },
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
