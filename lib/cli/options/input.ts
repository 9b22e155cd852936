import type { Command } from 'commander';
import * as parse from '../parsers.js';
import { described } from './described.js';

export function addInputOptions(command: Command): Command {
  return command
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
    .option('--system <text|@file>', 'a system prompt for every task')
    .option(
      '--prompt-template <text|@file>',
      "makes the prompt from a row's columns, such as 'Q: {question}'",
    )
    .option('--few-shot <file>', 'examples to put before every prompt')
    .option('--shots <n>', 'how many of them, from the top (default: all)', parse.integer(0))
    .option('--no-chat', 'send text prompts as they are, without the chat template')
    .option(
      '--template-args <json>',
      'for the chat template, such as {"enable_thinking":false}',
      parse.jsonObject,
    )
    .option('--skip-bad-rows', 'count and skip malformed rows', false)
    .addOption(described('--max-row-size <size>', 'the largest input row', parse.size, 2 ** 26, '64M'));
}
