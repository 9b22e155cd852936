import type { Command } from 'commander';
import { INT32_MAX } from '../../core/check.js';
import { DEFAULT_N, DEFAULT_STRATEGY } from '../../jobs/strategy.js';
import * as parse from '../parsers.js';
import { described } from './described.js';

const share = parse.number('a number from 0 to 1', (value) => value >= 0 && value <= 1);
export const nonNegative = parse.number('a number of at least 0', (value) => value >= 0);
export const positive = parse.number('a number above 0', (value) => value > 0);
const penalty = parse.number('a number from -2 to 2', (value) => Math.abs(value) <= 2);

export function addSamplingOptions(command: Command): Command {
  return command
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
    );
}
