import type { Command } from 'commander';
import { type MergeOptions, mergeAdapter, mergeFields, roundingWarning } from '../model/merge.js';
import { bytes, plural } from '../text/format.js';
import { addFlags } from './flags.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import { StatusLine } from './status-line.js';

export function addMergeCommand(program: Command): void {
  addFlags(program.command('merge'), 'Options', mergeFields)
    .option('--json', 'print the summary as JSON')
    .action(merge);
}

async function merge({ json, ...flags }: MergeOptions & { json?: boolean }): Promise<void> {
  const line = new StatusLine();
  const interruption = new AbortController();
  let progress: { share: number; detail: string } | undefined;
  try {
    const result = await mergeAdapter({
      ...flags,
      signal: interruption.signal,
      onDownload: downloadDisplay(line),
      onProgress(written, total) {
        const isFirst = !progress;
        progress = { share: written / total, detail: `${bytes(written)} of ${bytes(total)}` };
        if (!isFirst) return;
        line.show(() => ({ label: 'merge', share: 0, detail: '', ...progress }));
        // Until now there was no large file to remove, and a signal could end a download at once.
        const caught = catchInterruption();
        caught.addEventListener('abort', () => interruption.abort(caught.reason));
      },
    }).finally(() => line.end());
    const warning = roundingWarning(result);
    if (warning) console.error(`warning: ${warning}`);
    const { modules, model, out, dtype } = result;
    const summary = `Merged ${plural(modules, 'module')} into ${model}: ${bytes(result.bytes)} of ${dtype} in ${out}`;
    process.stdout.write(`${json ? JSON.stringify(result) : summary}\n`);
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    process.exitCode = 128 + interruption.signal.reason;
  }
}
