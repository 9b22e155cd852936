import { stat } from 'node:fs/promises';
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { BenchOptions } from '../bench/bench-job.js';
import { NAMED_SHAPES } from '../bench/shapes.js';
import { WrongResult } from '../bench/verify.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import { printable } from '../text/printable.js';
import { downloadDisplay } from './job-display.js';
import { described } from './options/described.js';
import * as parse from './parsers.js';
import { StatusLine } from './status-line.js';

const MAX_SIZE = 2 ** 20;

interface Flags extends BenchOptions {
  list?: boolean;
  json?: boolean;
  save?: string;
  html?: string;
}

/** Separated by commas, each once. */
function listOf<T>(parseOne: (text: string) => T): (text: string) => T[] {
  return (text) => {
    const values = text.split(',').map((part) => parseOne(part.trim()));
    return [...new Map(values.map((value) => [String(value), value])).values()];
  };
}

function choicesOf(...choices: string[]) {
  return listOf((text) => {
    if (choices.includes(text)) return text;
    throw new InvalidArgumentError(`Expected some of ${choices.join(', ')}, separated by commas.`);
  });
}

const size = parse.integer(1, MAX_SIZE);

function weightShape(text: string): number[] {
  const sides = text.split('x');
  if (sides.length === 2) return sides.map(size);
  throw new InvalidArgumentError('Expected INPUTSxOUTPUTS, such as 576x3072.');
}

/** A bare number from 1 up could be meant either way. */
function regressionLimit(text: string): number {
  const what = 'a percentage such as 10%, or a fraction below 1 such as 0.1';
  if (text.endsWith('%')) return parse.number(what, (value) => value >= 0)(text.slice(0, -1)) / 100;
  return parse.number(what, (value) => value >= 0 && value < 1)(text);
}

export function addBenchCommand(program: Command): void {
  const listed = <T>(flags: string, help: string, parser: (text: string) => T[], usual: T[]) =>
    described(flags, help, parser, usual, usual.join(','));
  program
    .command('bench')
    .optionsGroup('Cases (lists are separated by commas):')
    .option('--list', 'show the cases, and run nothing')
    .addOption(
      described('--filter <regex>', 'only the cases that match; may be repeated', parse.repeated, [], 'all'),
    )
    .option(
      '--shape <name>',
      `of random weights: ${Object.keys(NAMED_SHAPES).join(', ')}, or as in 135M,layers=4`,
      '135M',
    )
    .addOption(
      new Option('--model <id>', 'a hub id or a folder, in place of random weights').conflicts('shape'),
    )
    .option('--revision <name>', 'a branch, tag or commit on the hub')
    .option(
      '--dtypes <list>',
      "of f32, bf16, f16, int8 (default: each case's usual ones)",
      choicesOf('f32', 'bf16', 'f16', 'int8'),
    )
    .addOption(listed('--rows <list>', 'of the matrix product', listOf(size), [1, 4, 16, 64, 256]))
    .option(
      '--matmul <list>',
      "its weights, as INPUTSxOUTPUTS (default: the MLP's first)",
      listOf(weightShape),
    )
    .option('--batch <n>', 'sequences in attention, and rows in sampling', parse.integer(1, 4096), 64)
    .addOption(listed('--context <list>', 'positions in attention', listOf(size), [288, 2080]))
    .option('--shrink <factor>', 'divides the losses and the workloads; 1 is their full size', size, 4)
    .optionsGroup('Where:')
    .addOption(listed('--device <list>', 'of cpu, cuda', choicesOf('cpu', 'cuda'), ['cpu']))
    .option('--isa <list>', "instruction sets, or 'all' (default: the fastest)", listOf(String))
    .option(
      '--threads <list>',
      'default: 1 and all cores; for workloads, all cores',
      listOf(parse.integer(1, 256)),
    )
    .optionsGroup('Timing:')
    .option('--rounds <n>', 'default: 9, and 3 for headLoss and workloads', parse.integer(1, 10_000))
    .option('--sample-time <seconds>', 'the least that a kernel runs for in a round', parse.seconds, 0.01)
    .option(
      '--rotate <size>',
      'of copies of the inputs (default: twice the last-level cache, at least 128M)',
      parse.size,
    )
    .optionsGroup('Comparing:')
    .option('--kernel <module>', 'check your kernels, and race them against ours')
    .option('--baseline <file>', 'exit 1 if a case has regressed since this --json or --save')
    .addOption(described('--max-regression <limit>', 'as 10% or 0.1', regressionLimit, 0.1, '10%'))
    .optionsGroup('Output:')
    .option('--json', 'print the results as JSON')
    .option('--save <file>', 'also write that JSON to a file')
    .option('--html <file>', 'also write a page with a roofline and scaling plots')
    .action(async (flags: Flags, command: Command) => {
      const line = new StatusLine();
      try {
        if (flags.baseline === undefined && command.getOptionValueSource('maxRegression') === 'cli')
          throw new CoppiceError('INVALID_ARGUMENT', '--max-regression needs --baseline');
        if (flags.model === undefined && flags.revision !== undefined)
          throw new CoppiceError('INVALID_ARGUMENT', '--revision needs --model');
        await (flags.list ? list : bench)(flags, line).finally(() => line.end());
      } catch (error) {
        if (!(error instanceof WrongResult)) throw error;
        console.error(`error: wrong result: ${printable(error.message)}`);
        if (error.cause instanceof Error) console.error(error.cause.stack);
        process.exitCode = 1;
      }
    });
}

async function list(flags: Flags, line: StatusLine): Promise<void> {
  const { planBench } = await import('../bench/bench-job.js');
  const { planJson, planText } = await import('../bench/terminal.js');
  const plan = await planBench(flags, { onDownload: downloadDisplay(line) });
  line.end();
  process.stdout.write(`${flags.json ? planJson(plan) : planText(plan)}\n`);
}

async function bench(flags: Flags, line: StatusLine): Promise<void> {
  const { MIN_ROUNDS } = await import('../bench/baseline.js');
  const { runBench } = await import('../bench/bench-job.js');
  const { reportText } = await import('../bench/terminal.js');
  const { checkPagePath, writePage } = await import('../report/page-file.js');
  const { html, save, baseline, rounds = MIN_ROUNDS } = flags;
  if (baseline !== undefined && rounds < MIN_ROUNDS)
    throw invalid('--rounds', `at least ${MIN_ROUNDS}, to tell a regression from noise`, rounds);
  if (html !== undefined) await checkPagePath('--html', html);
  if (save !== undefined && (/^$|\/$/.test(save) || (await ifPresent(save, stat))?.isFile() === false))
    throw invalid('--save', 'the path of a file, such as before.json', save);

  const status = { label: 'bench', share: 0, detail: '' };
  const report = await runBench(flags, {
    onDownload: downloadDisplay(line),
    onRace(name, done, total) {
      Object.assign(status, { share: done / total, detail: `${done + 1} of ${total}: ${name}` });
      if (done === 0) line.show(() => status);
    },
  });
  line.end();
  const json = `${JSON.stringify(report)}\n`;
  process.stdout.write(flags.json ? json : `${reportText(report)}\n`);
  if (save !== undefined) await writePage(save, json);
  if (html !== undefined) {
    const { benchPage } = await import('../bench/page/page.js');
    await writePage(html, await benchPage(report));
    console.error(`Wrote ${html}`);
  }
  const regressed = report.comparison?.changes.filter(({ verdict }) => verdict === 'regressed') ?? [];
  if (regressed.length === 0) return;
  console.error(printable(`error: regressed: ${regressed.map(({ name }) => name).join(', ')}`));
  process.exitCode = 1;
}
