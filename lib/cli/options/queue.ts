import type { Command } from 'commander';
import { DEFAULT_WORKER_TIMEOUT } from '../../queue/options.js';
import * as parse from '../parsers.js';

/** The URL has no parser, since Commander would quote a bad one, password and all. */
export function addQueueOptions(command: Command): Command {
  return command
    .optionsGroup('Many machines:')
    .option(
      '--queue [url]',
      "leave the work to 'coppice worker's at this Redis URL (default: $COPPICE_QUEUE)",
    )
    .option(
      '--queue-timeout <seconds>',
      'the longest wait for Redis or workers (default: none)',
      parse.seconds,
    )
    .option(
      '--worker-timeout <seconds>',
      `the silence after which a worker counts as dead (default: ${DEFAULT_WORKER_TIMEOUT})`,
      parse.number('seconds, from 0.5 to 86400', (value) => value >= 0.5 && value <= 86_400),
    )
    .option('--mix-instruction-sets', 'take workers on any hardware, though their bits differ');
}
