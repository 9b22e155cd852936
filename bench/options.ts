// The flags of the benchmarks that run beside peers.
import { accessSync, constants, readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { dirname } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import * as parse from '../lib/cli/parsers.js';
import { messageOf } from '../lib/core/errors.js';
import { bestOf, type Failure, labelOf, type Named, type Standing } from './contest.js';
import { describeMachine } from './measure.js';

export interface CommonOptions {
  model: string;
  rounds: number;
  threads: number;
  json?: boolean;
  save?: string;
}

export interface Result<Row extends Standing = Standing> {
  name: string;
  measurements: Row[];
  failures: Failure[];
}

/** What --json prints and --save writes. */
export type Report<R extends Result = Result> = CommonOptions & { machine: string; results: R[] };

export const listOf = (choices: string[]) => (text: string) => {
  const names = text === 'none' ? [] : [...new Set(text.split(','))];
  if (names.every((name) => choices.includes(name))) return names;
  throw new InvalidArgumentError(`Expected some of ${choices.join(',')}, or none.`);
};

function parser<T>(use: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return use(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  };
}

export const savedReport = parser((path): Report => {
  const report = JSON.parse(readFileSync(path, 'utf8'));
  if (!Array.isArray(report?.results)) throw new Error('Expected a file that --save wrote.');
  return report;
});

const writable = parser((path) => {
  accessSync(dirname(path), constants.W_OK);
  return path;
});

export interface PeerOptions {
  filter?: RegExp;
  bestOf?: Report;
}

export const PEER_FLAGS = [
  new Option('--filter <regex>', 'only the peers whose name and settings match').argParser(
    parser((text) => new RegExp(text)),
  ),
  new Option('--best-of <file>', 'each peer only in its fastest settings, in a trial with --save').argParser(
    savedReport,
  ),
];

export function choosePeers<T extends Named>(peers: T[], workload: string, options: PeerOptions): T[] {
  const trial = options.bestOf?.results.find(({ name }) => name === workload)?.measurements;
  return bestOf(
    peers.filter((peer) => options.filter?.test(labelOf(peer)) ?? true),
    trial,
  );
}

export function benchCommand(name: string, flags: Option[] = []): Command {
  const command = new Command(name)
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
    .option('--model <id>', 'hub id or folder', 'HuggingFaceTB/SmolLM2-135M-Instruct')
    .option('--rounds <count>', 'timed runs of each system', parse.integer(1), 3)
    .option('--threads <count>', 'for every system', parse.integer(1), availableParallelism())
    .option('--json', 'print JSON instead of tables')
    .option('--save <file>', 'write the JSON there too', writable);
  for (const flag of flags) command.addOption(flag);
  return command;
}

/** Prints and saves each result as it comes. `about` goes into the JSON. */
export function reporter(options: CommonOptions, about: object) {
  const { model, threads, rounds, json, save } = options;
  const report: Report = { machine: describeMachine(), model, threads, rounds, ...about, results: [] };
  const text = () => JSON.stringify(report, null, 2);
  if (json) process.on('exit', () => console.log(text()));
  else
    console.log(
      `${model} on ${report.machine}\n${threads} threads; median (range) of ${rounds} interleaved rounds`,
    );
  return async (result: Result, tables: string) => {
    const failures = result.failures.map(({ label, error }) => `${label} FAILED: ${error}`);
    if (failures.length > 0) process.exitCode = 1;
    if (!json) console.log(['', tables, ...failures].join('\n\n').slice(1));
    report.results.push(result);
    if (save) await writeFile(save, `${text()}\n`);
  };
}
