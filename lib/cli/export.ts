import type { Command } from 'commander';
import type { ExportResult } from '../jobs/export/export.js';
import { EXPORT_FIELDS, type ExportJob } from '../jobs/export/options.js';
import { explained, type Outcomes } from '../jobs/export/tally.js';
import { count, plural } from '../text/format.js';
import { addJobFlags, withFlagNames } from './flags.js';
import { catchInterruption } from './interruption.js';
import { write } from './stdout.js';

export function addExportCommand(program: Command): void {
  const command = program.command('export').argument('<run...>', 'folders made by rollout or score');
  addJobFlags(command, EXPORT_FIELDS).action(run);
}

async function run(runs: string[], flags: Omit<ExportJob, 'runs'> & { json?: boolean }): Promise<void> {
  const { runExportJob } = await import('../jobs/export/export.js');
  let interruption: AbortSignal | undefined;
  try {
    const onWarning = (message: string) => console.error(`warning: ${withFlagNames(message)}`);
    const onWrite = () => (interruption = catchInterruption());
    const result = await runExportJob({ ...flags, runs }, { onWarning, onWrite, print: write });
    // Without --out, standard output holds the rows.
    const stream = flags.json && result.out !== null ? process.stdout : process.stderr;
    stream.write(`${flags.json ? JSON.stringify(result) : summaryText(result)}\n`);
  } catch (error) {
    if (!interruption?.aborted) throw error;
    process.exitCode = 128 + interruption.reason;
  }
}

function summaryText({ as, out, form, rows, groups, samples }: ExportResult): string {
  const width = count(samples.read).length;
  const lines = (noun: string, { read, kept, dropped }: Outcomes) => [
    `  kept ${count(kept)} of ${plural(read, noun)}${kept < read ? '; left out:' : ''}`,
    ...explained(dropped).map(
      ({ count: n, why }) => `    ${count(n).padStart(width)}  ${withFlagNames(why)}`,
    ),
  ];
  const title = `Exported ${plural(rows, `${as} row`)} of ${form}${out === null ? '' : ` to ${out}`}`;
  return [title, ...lines('group', groups), ...lines('sample', samples)].join('\n');
}
