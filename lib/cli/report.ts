import { type Command, Option } from 'commander';
import { badOptions } from '../core/errors.js';
import { checkPagePath, writePage } from '../report/output-file.js';
import { renderJson, renderText } from '../report/render/text.js';
import { RUN_REPORT_FIELDS, type RunReportOptions } from '../report/run/options.js';
import { readTrainingRuns } from '../report/training/read.js';
import { trainingDocument } from '../report/training/sections.js';
import { plural } from '../text/format.js';
import { printable } from '../text/printable.js';
import { addFlags, withFlagNames } from './flags.js';

const PROGRESS_INTERVAL_MS = 5000;

type Flags = RunReportOptions & { html?: string; out?: string; json?: boolean };

export function addReportCommand(program: Command): void {
  const command = program
    .command('report')
    .argument('<run>', 'a run folder or a training folder, finished or not')
    .argument('[run2]', 'another of the same kind, to compare with it')
    .option('--html <file>', 'also write a self-contained page, with charts')
    .addOption(new Option('--out <file>', 'the same as --html').conflicts('html'))
    .option('--json', 'print the metrics as JSON');
  addFlags(command, 'For run folders', RUN_REPORT_FIELDS).action(() =>
    report(command.args, command.opts(), command),
  );
}

async function report(folders: string[], flags: Flags, command: Command): Promise<void> {
  const page = flags.html ?? flags.out;
  if (page !== undefined) await checkPagePath(flags.html === undefined ? '--out' : '--html', page);
  const training = await readTrainingRuns(folders);
  const runOnly = Object.keys(RUN_REPORT_FIELDS).find((name) => command.getOptionValueSource(name) === 'cli');
  if (training && runOnly)
    throw badOptions(`\`${runOnly}\` is for run folders, and ${folders[0]} is a training folder`);

  if (training) {
    const document = trainingDocument(training);
    print(flags.json ? renderJson(training) : renderText(document));
    if (page !== undefined) await writePage(page, document);
  } else await reportRuns(folders, flags, page);
  if (page !== undefined) console.error(printable(`Wrote ${page}`));
  else if (!flags.json)
    console.error(`\nFor ${training ? 'the curves' : 'charts and samples'}, add --html report.html`);
}

const print = (text: string) => process.stdout.write(`${text}\n`);

async function reportRuns(folders: string[], flags: Flags, page: string | undefined): Promise<void> {
  const { readRuns } = await import('../report/run/read.js');
  const { runDocument } = await import('../report/run/sections.js');
  const { locateTokenizer } = await import('../jobs/run-tokenizer.js');
  // At once, since a large run takes a while to read.
  const tokenizer =
    page && flags.tokenizer !== undefined ? await locateTokenizer(flags.tokenizer) : undefined;
  let [rows, shownAt] = [0, performance.now()];
  const report = await readRuns(folders, { ...flags, maxTasks: page ? flags.maxTasks : 0 }, (more) => {
    rows += more;
    if (performance.now() - shownAt < PROGRESS_INTERVAL_MS) return;
    shownAt = performance.now();
    console.error(`report ${plural(rows, 'sample')} read`);
  });
  print(flags.json ? renderJson(report) : renderText(runDocument(report)));
  if (!page) return;
  const samples = await (await import('../report/run/samples.js')).packSamples(report, tokenizer);
  const warnings = samples.warnings.map(withFlagNames);
  for (const warning of warnings) console.error(printable(`warning: ${warning}`));
  await writePage(page, runDocument(report, { ...samples, warnings }));
}
