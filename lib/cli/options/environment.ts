import type { Command } from 'commander';
import { DEFAULT_ADVANTAGE } from '../../advantages/estimator.js';
import { builtInNames } from '../../envs/built-ins.js';
import * as parse from '../parsers.js';
import { described } from './described.js';

export function addEnvironmentOptions(command: Command): Command {
  return command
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
    );
}
