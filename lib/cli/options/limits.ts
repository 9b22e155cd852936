import type { Command } from 'commander';
import { CoppiceError } from '../../core/errors.js';
import { DEFAULT_N } from '../../jobs/strategy.js';
import { DEFAULT_CONCURRENCY, DEFAULT_MAX_FAILURES } from '../../rollout/run-tasks.js';
import * as parse from '../parsers.js';

/** For a job that generates. */
export function addLimitOptions(command: Command): Command {
  return command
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
    .option('--max-n <n>', 'the largest --n', parse.integer(1), 4096);
}

export function checkGroupSize({ n = DEFAULT_N, maxN }: { n?: number; maxN: number }, flag = '--n'): void {
  if (n > maxN)
    throw new CoppiceError('LIMIT_EXCEEDED', `${flag}: expected at most ${maxN} (--max-n), got ${n}`);
}
