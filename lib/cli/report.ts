import { type Command, Option } from 'commander';
import { CoppiceError } from '../errors.js';
import { plural } from '../jobs/format.js';
import type { ReportOptions } from '../jobs/report/report-job.js';
import { printable } from '../jobs/report/wording.js';
import { PASSING_REWARD } from '../jobs/summary.js';
import * as parse from './parsers.js';

const PROGRESS_INTERVAL_MS = 5000;

interface Flags extends ReportOptions {
  html?: string;
  out?: string;
  json?: boolean;
  tokenizer?: string;
}

export function addReportCommand(program: Command): void {
  const anyNumber = parse.number('a number', () => true);
  program
    .command('report')
    .description('sum up a run or compare two, in the terminal or as one HTML page')
    .argument('<run>', 'a run folder, finished or not')
    .argument('[run2]', 'another, to compare with it task by task')
    .option('--html <file>', 'also write a self-contained page, with charts and samples')
    .addOption(new Option('--out <file>', 'the same as --html').conflicts('html'))
    .option('--json', 'print the figures as JSON')
    .option('--by <column>', 'break the figures down by a column of the run')
    .option('--pass-reward <r>', 'a sample passes with at least this reward', anyNumber, PASSING_REWARD)
    .addOption(
      new Option(
        '--vote <kind>',
        "how the majority vote reads answers (default: as the run's reward)",
      ).choices(['math', 'multiple-choice', 'text', 'none']),
    )
    .option('--vote-pattern <regex>', 'take the answer from its last match, or from its first group')
    .option('--tokenizer <model>', "hub id or folder, for the page's tokens (default: the run's model)")
    .option('--max-tasks <n>', 'tasks whose samples the page holds; 0 for none', parse.integer(0, 5000), 200)
    .action((run: string, run2: string | undefined, flags: Flags) =>
      report(run2 === undefined ? [run] : [run, run2], flags).catch((error) => {
        // It may quote a name from a run's files.
        if (error instanceof CoppiceError) error.message = printable(error.message);
        throw error;
      }),
    );
}

async function report(folders: string[], flags: Flags): Promise<void> {
  const { buildReport } = await import('../jobs/report/report-job.js');
  const { reportJson, reportText } = await import('../jobs/report/terminal.js');
  const tell = (message: string) => console.error(printable(message));
  const path = flags.html ?? flags.out;
  const page =
    path === undefined
      ? undefined
      : await (await import('../jobs/report/page/report-page.js')).preparePage({
          ...{ path, flag: flags.html === undefined ? '--out' : '--html', tokenizer: flags.tokenizer },
          onWarning: (message) => tell(`warning: ${message}`),
        });

  let [samples, toldAt] = [0, performance.now()];
  const built = await buildReport(folders, { ...flags, maxTasks: page ? flags.maxTasks : 0 }, (read) => {
    samples += read;
    if (performance.now() - toldAt < PROGRESS_INTERVAL_MS) return;
    toldAt = performance.now();
    tell(`report ${plural(samples, 'sample')} read`);
  });
  process.stdout.write(`${flags.json ? reportJson(built) : reportText(built)}\n`);
  await page?.write(built);
  if (page) tell(`Wrote ${path}`);
  else if (!flags.json) console.error('\nFor charts and samples, add --html report.html');
}
