import { stat } from 'node:fs/promises';
import type { Command } from 'commander';
import { caseName, targetName } from '../bench/case.js';
import type { BenchOptions } from '../bench/options.js';
import { CASE_FIELDS, COMPARISON_FIELDS, TARGET_FIELDS, TIMING_FIELDS } from '../bench/options.js';
import { planBench } from '../bench/plan.js';
import { benchDocument, omissionLines } from '../bench/report/sections.js';
import { runBench } from '../bench/run.js';
import { WrongResult } from '../bench/verify.js';
import { badOptions, invalid } from '../core/errors.js';
import { ifPresent } from '../core/files.js';
import { checkPagePath, writeOutput, writePage } from '../report/output-file.js';
import { renderText } from '../report/render/text.js';
import { printable } from '../text/printable.js';
import { tableText } from '../text/table.js';
import { addFlags } from './flags.js';
import { downloadDisplay } from './job-display.js';
import { StatusLine } from './status-line.js';

type Flags = BenchOptions & { list?: boolean; json?: boolean; save?: string; html?: string };

export function addBenchCommand(program: Command): void {
  const command = program.command('bench');
  addFlags(command, 'Cases (lists are separated by commas)', CASE_FIELDS);
  command.option('--list', 'show the cases, and run nothing');
  addFlags(command, 'Where', TARGET_FIELDS);
  addFlags(command, 'Timing', TIMING_FIELDS);
  addFlags(command, 'Comparing', COMPARISON_FIELDS)
    .optionsGroup('Output:')
    .option('--json', 'print the results as JSON')
    .option('--save <file>', 'also write that JSON to a file')
    .option('--html <file>', 'also write a page with a roofline and scaling plots')
    .action(async (flags: Flags) => {
      const isGiven = (name: keyof Flags) => command.getOptionValueSource(name) === 'cli';
      const conflict =
        (isGiven('maxRegression') && !isGiven('baseline') && '--max-regression needs --baseline') ||
        (isGiven('revision') && !isGiven('model') && '--revision needs --model') ||
        (isGiven('shape') && isGiven('model') && '--model cannot be used with --shape');
      if (conflict) throw badOptions(conflict);
      const line = new StatusLine();
      try {
        await (flags.list ? list : bench)(flags, line).finally(() => line.end());
      } catch (error) {
        if (!(error instanceof WrongResult)) throw error;
        fail(`wrong result: ${error.message}`);
        if (error.cause instanceof Error) console.error(error.cause.stack);
      }
    });
}

function fail(message: string): void {
  console.error(printable(`error: ${message}`));
  process.exitCode = 1;
}

async function list(flags: Flags, line: StatusLine): Promise<void> {
  const { groups, skipped } = await planBench(flags, downloadDisplay(line));
  line.end();
  const cases = groups.flat().map((each) => ({ case: caseName(each.case), targets: each.targets }));
  const rows = cases.map((each) => [each.case, each.targets.map(targetName).join(' ')]);
  const text = [tableText({ rows }), ...omissionLines('Skipped', skipped)].join('\n\n');
  process.stdout.write(`${flags.json ? JSON.stringify({ cases, skipped }) : text}\n`);
}

async function bench(flags: Flags, line: StatusLine): Promise<void> {
  const { html, save } = flags;
  if (html !== undefined) await checkPagePath('--html', html);
  if (save !== undefined && (/^$|\/$/.test(save) || (await ifPresent(save, stat))?.isFile() === false))
    throw invalid('--save', 'the path of a file, such as before.json', save);

  const status = { label: 'bench', share: 0, detail: '' };
  const report = await runBench(flags, {
    onDownload: downloadDisplay(line),
    onGroup(name, done, total) {
      Object.assign(status, { share: done / total, detail: `${done + 1} of ${total}: ${name}` });
      if (done === 0) line.show(() => status);
    },
  });
  line.end();
  const json = `${JSON.stringify(report)}\n`;
  process.stdout.write(flags.json ? json : `${renderText(benchDocument(report))}\n`);
  if (save !== undefined) await writeOutput(save, json);
  if (html !== undefined) {
    await writePage(html, benchDocument(report));
    console.error(printable(`Wrote ${html}`));
  }
  const regressed = report.comparison?.changes.filter(({ verdict }) => verdict === 'regressed') ?? [];
  if (regressed.length > 0) fail(`regressed: ${regressed.map(({ name }) => name).join(', ')}`);
}
