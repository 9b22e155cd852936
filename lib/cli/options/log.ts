// What `evaluate` and `returns` share: how a log is read.
import { type Command, InvalidArgumentError } from 'commander';
import { DataSource, type SourceOptions } from '../../data/sources/source.js';
import { LOG_NAMES, LOG_ROLES, type LogMap } from '../../jobs/offline/roles.js';
import { sameName } from '../../text/names.js';
import { printable } from '../../text/printable.js';
import * as parse from '../parsers.js';
import { described } from './described.js';
import { addSourceOptions } from './input.js';

export interface LogFlags extends Omit<SourceOptions, 'map' | 'maxRowBytes'> {
  data: string[];
  map: LogMap;
  maxRowSize: number;
  json?: boolean;
}

export const share = parse.number('a number from 0 to 1', (value) => value >= 0 && value <= 1);
export const positive = parse.number('a number above 0', (value) => value > 0);

export function names(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((name) => name.trim())];
}

/** In any letter case, with or without hyphens. */
export function choice<T extends string>(choices: readonly T[]): (text: string) => T {
  return (text) => {
    const chosen = choices.find((each) => sameName(each, text));
    if (chosen) return chosen;
    throw new InvalidArgumentError(`Expected one of ${choices.join(', ')}.`);
  };
}

/** A role may be called by any of its columns' usual names. */
function logMap(text: string, earlier: LogMap): LogMap {
  const map = { ...earlier };
  for (const pair of text.split(',')) {
    const [, name = '', column] = /^([^=]+)=\s*(\S.*?)\s*$/.exec(pair) ?? [];
    const role = LOG_ROLES.find((each) => [each, ...LOG_NAMES[each]].some((known) => sameName(known, name)));
    if (!role)
      throw new InvalidArgumentError(`Expected ROLE=COLUMN, where ROLE is one of ${LOG_ROLES.join(', ')}.`);
    map[role] = column;
  }
  return map;
}

export function addLogOptions(command: Command): Command {
  return addSourceOptions(command)
    .addOption(
      described('--map <pairs>', 'such as reward=click,propensity=p,value=none', logMap, {}, 'usual names'),
    )
    .option('--state-columns <names>', 'the columns that make up a state', names)
    .addOption(described('--max-row-size <size>', 'the largest input row', parse.size, 2 ** 26, '64M'));
}

export async function withLog<T>(
  flags: LogFlags,
  job: (source: DataSource, warn: (message: string) => void) => Promise<T>,
) {
  // The reward's column is how a CSV file's header is told from a title.
  const map = flags.map.reward === undefined ? {} : { reward: flags.map.reward };
  const warnings: string[] = [];
  const onWarning = (message: string) => {
    warnings.push(message);
    console.error(`warning: ${printable(message)}`);
  };
  const source = await DataSource.open(flags.data, {
    ...flags,
    map,
    maxRowBytes: flags.maxRowSize,
    onWarning,
  });
  try {
    const result = await job(source, onWarning);
    return { data: source.name, ...result, warnings };
  } finally {
    await source.close();
  }
}

/** For people, so that a column taken for the wrong thing shows. */
export function columnsText(columns: LogMap): string {
  return Object.entries(columns)
    .map(([role, name]) => (sameName(role, name) ? name : `${role}=${name}`))
    .join(', ');
}
