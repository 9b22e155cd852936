import { type Command, InvalidArgumentError, Option } from 'commander';
import { MAX_RANK } from '../../model/adapter.js';
import { DEFAULTS, MODES } from '../../train/options.js';
import { RECIPES } from '../../train/recipes.js';
import { SCHEDULES } from '../../train/schedule.js';
import * as parse from '../parsers.js';
import { described } from './described.js';
import { nonNegative, positive } from './sampling.js';

const count = parse.integer(1);

export function addTrainingOptions(command: Command): Command {
  return command
    .optionsGroup('Training:')
    .option('--config <file>', 'flags in JSON or YAML, which the command line overrides')
    .option(
      '--recipe <name>',
      `a paper's strategy, advantage and objective: ${Object.keys(RECIPES).join(', ')}`,
    )
    .addOption(
      new Option('--mode <mode>', 'sample, or learn from a log (default: by the data)').choices(MODES),
    )
    .addOption(
      described(
        '--objective <name>',
        'such as dapo, topr or dpo',
        String,
        'grpo',
        'grpo; offline topr, dpo or sft, by the data',
      ),
    )
    .addOption(
      described('--objective-options <json>', 'such as {"clipHigh":0.28}', parse.jsonObject, {}, 'none'),
    )
    .option(
      '--min-reward <r>',
      'train only on completions that reach it',
      parse.number('a number', () => true),
    )
    .option(
      '--steps <n>',
      `batches (default: ${DEFAULTS.onlineSteps}; offline, one pass over the data)`,
      count,
    )
    .option('--batch-size <n>', 'tasks in a batch', count, DEFAULTS.batchSize)
    .option('--updates <n>', 'mini-batches of a batch, each of whole groups', count, 1)
    .option('--epochs <n>', 'passes over each batch', count, 1)
    .option(
      '--sampling-rounds <n>',
      'tries to fill a batch whose groups are dropped',
      count,
      DEFAULTS.samplingRounds,
    )

    .optionsGroup('Adapter and optimizer:')
    .option('--rank <n>', `of the LoRA adapter (default: ${DEFAULTS.rank})`, parse.integer(1, MAX_RANK))
    .option('--alpha <a>', 'its scale is alpha / rank (default: twice the rank)', positive)
    .option(
      '--target-modules <names>',
      'such as q_proj,v_proj (default: all linear layers but the head)',
      names,
    )
    .option('--learning-rate <r>', "AdamW's", nonNegative, DEFAULTS.learningRate)
    .option('--warmup-steps <n>', 'over which the rate rises', parse.integer(0), 0)
    .addOption(
      new Option('--schedule <name>', 'of the rate after that').choices(SCHEDULES).default('constant'),
    )
    .option('--weight-decay <w>', "AdamW's", nonNegative, 0)
    .option('--max-grad-norm <g>', 'a larger gradient is scaled down; 0 never does', nonNegative, 1)
    .option(
      '--activation-memory <size>',
      "for the backward pass (default: the weights' size, at least 512M)",
      parse.size,
    )

    .optionsGroup('Held-out evaluation:')
    .option('--eval-data <path>', 'tasks or a log that is never trained on; may be repeated', paths)
    .option('--holdout <n>', 'or this many tasks of --data', count)
    .option(
      '--eval-every <n>',
      'steps; 0 evaluates only at the start and the end',
      parse.integer(0),
      DEFAULTS.evalEvery,
    )
    .option('--eval-n <n>', 'samples for each task', count, 1)
    .option('--eval-temperature <t>', '(default: 0, or --temperature with an --eval-n above 1)', nonNegative)

    .optionsGroup('Output:')
    .option('--out <folder>', 'for the adapter, the checkpoints and the metrics; the same command resumes it')
    .option('--checkpoint-every <n>', 'steps', count, DEFAULTS.checkpointEvery)
    .option('--keep-checkpoints <n>', 'how many of the latest stay', count, 2)
    .option('--merge', 'also write the model with the adapter merged in', false)
    .option('--json', 'print the summary as JSON');
}

function paths(path: string, earlier: string[] = []): string[] {
  return [...earlier, path];
}

function names(text: string, earlier: string[] = []): string[] {
  const listed = text.split(',').map((name) => name.trim());
  if (listed.includes('')) throw new InvalidArgumentError('Expected names separated by commas.');
  return [...new Set([...earlier, ...listed])];
}
