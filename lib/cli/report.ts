import { type Command, Option } from 'commander';
import { CoppiceError } from '../core/errors.js';
import { PASSING_REWARD } from '../core/passing.js';
import type { ReportOptions } from '../report/report-job.js';
import type { TrainingReport } from '../report/training/summary.js';
import { plural } from '../text/format.js';
import { printable } from '../text/printable.js';
import * as parse from './parsers.js';

const PROGRESS_INTERVAL_MS = 5000;
const RUN_FLAGS = 'For run folders:';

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
    .argument('<run>', 'a run folder or a training folder, finished or not')
    .argument('[run2]', 'another of the same kind, to compare with it')
    .option('--html <file>', 'also write a self-contained page, with charts')
    .addOption(new Option('--out <file>', 'the same as --html').conflicts('html'))
    .option('--json', 'print the figures as JSON')
    .optionsGroup(RUN_FLAGS)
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
    .action((run: string, run2: string | undefined, flags: Flags, command: Command) =>
      report(run2 === undefined ? [run] : [run, run2], flags, command),
    );
}

const tell = (message: string) => console.error(printable(message));

function pageFlag({ html, out }: Flags) {
  const path = html ?? out;
  return path === undefined ? undefined : { path, flag: html === undefined ? '--out' : '--html' };
}

async function report(folders: string[], flags: Flags, command: Command): Promise<void> {
  const { trainingReport } = await import('../report/training/summary.js');
  const training = await trainingReport(folders);
  if (!training) return reportRuns(folders, flags);
  for (const option of command.options) {
    if (
      option.helpGroupHeading === RUN_FLAGS &&
      command.getOptionValueSource(option.attributeName()) === 'cli'
    )
      throw new CoppiceError(
        'INVALID_ARGUMENT',
        `${option.long} is for run folders, and ${folders[0]} is a training folder`,
      );
  }
  return reportTraining(training, flags);
}

async function reportTraining(training: TrainingReport, flags: Flags): Promise<void> {
  const { checkPagePath, writePage } = await import('../report/page-file.js');
  const { reportJson } = await import('../report/terminal.js');
  const { trainingText } = await import('../report/training/terminal.js');
  const page = pageFlag(flags);
  if (page) await checkPagePath(page.flag, page.path);
  process.stdout.write(`${flags.json ? reportJson(training) : trainingText(training)}\n`);
  if (page) {
    const { trainingPage } = await import('../report/training/page.js');
    await writePage(page.path, await trainingPage(training));
    tell(`Wrote ${page.path}`);
  } else if (!flags.json) console.error('\nFor the curves, add --html report.html');
}

async function reportRuns(folders: string[], flags: Flags): Promise<void> {
  const { buildReport } = await import('../report/report-job.js');
  const { reportJson, reportText } = await import('../report/terminal.js');
  const file = pageFlag(flags);
  const page =
    file &&
    (await (
      await import('../report/page/report-page.js')
    ).preparePage({
      ...file,
      tokenizer: flags.tokenizer,
      onWarning: (message) => tell(`warning: ${message}`),
    }));

  let [samples, toldAt] = [0, performance.now()];
  const built = await buildReport(folders, { ...flags, maxTasks: page ? flags.maxTasks : 0 }, (read) => {
    samples += read;
    if (performance.now() - toldAt < PROGRESS_INTERVAL_MS) return;
    toldAt = performance.now();
    tell(`report ${plural(samples, 'sample')} read`);
  });
  process.stdout.write(`${flags.json ? reportJson(built) : reportText(built)}\n`);
  await page?.write(built);
  if (file) tell(`Wrote ${file.path}`);
  else if (!flags.json) console.error('\nFor charts and samples, add --html report.html');
}
