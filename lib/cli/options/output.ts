import { type Command, Option } from 'commander';
import { FORMATS } from '../../data/run/columns.js';
import * as parse from '../parsers.js';
import { described } from './described.js';

export function addOutputOptions(command: Command): Command {
  return command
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
    .option('--json', 'print the summary as JSON');
}
