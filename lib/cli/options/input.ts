import { type Command, InvalidArgumentError, Option } from 'commander';
import { INPUT_FORMATS } from '../../data/formats/format.js';
import { FORMATS_READ } from '../../data/formats/signatures.js';
import { DEFAULT_ORDER_WINDOW } from '../../data/tasks/prefix-order.js';
import { LAST_TURNS } from '../../data/tasks/task.js';
import * as parse from '../parsers.js';
import { described } from './described.js';

/** Where the rows are, and how their files are read. */
export function addSourceOptions(command: Command): Command {
  return command
    .optionsGroup('Input:')
    .requiredOption(
      '--data <path...>',
      `${FORMATS_READ}, plain, gzip or zstd; a folder, a glob, a hub data set's id, or - for stdin; may be repeated`,
      (path: string, earlier: string[] = []) => [...earlier, path],
    )
    .addOption(
      new Option('--input-format <name>', 'of --data (default: by its content)').choices(INPUT_FORMATS),
    )
    .option('--encoding <name>', 'of text that is not Unicode, such as windows-1252', encoding)
    .option(
      '--delimiter <character>',
      "between the cells of a CSV file, or 'tab' (default: by its header)",
      delimiter,
    )
    .addOption(
      new Option('--decimal-mark <mark>', 'of the numbers in a CSV file').choices(['comma', 'point']),
    );
}

export function addInputOptions(command: Command): Command {
  return addSourceOptions(command)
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
        "take every nth row, from the ith; 'auto' or 'auto/n' asks Slurm or Kubernetes",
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

/** For a job that generates from the rows. */
export function addTaskOptions(command: Command): Command {
  const lastTurn = 'what an assistant turn at the end of `messages` is (default: reference)';
  return command
    .optionsGroup('Input:')
    .addOption(new Option('--last-turn <role>', lastTurn).choices(LAST_TURNS))
    .option(
      '--order-window <n>',
      'tasks among which those with a shared prefix run together',
      parse.integer(1),
      DEFAULT_ORDER_WINDOW,
    );
}

function encoding(label: string): string {
  try {
    return new TextDecoder(label).encoding;
  } catch {
    throw new InvalidArgumentError('Expected an encoding such as windows-1252, macintosh, shift_jis or gbk.');
  }
}

function delimiter(text: string): string {
  if (text === 'tab' || text === '\\t') return '\t';
  if (/^[^"\r\n]$/u.test(text)) return text;
  throw new InvalidArgumentError("Expected one character, or 'tab'.");
}
