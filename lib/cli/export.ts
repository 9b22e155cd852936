import { type Command, InvalidArgumentError, Option } from 'commander';
import type { ExportResult } from '../jobs/export/export-job.js';
import { type ExportJob, LAYOUTS } from '../jobs/export/options.js';
import { explained, type Fate } from '../jobs/export/tally.js';
import { count, plural } from '../text/format.js';
import { catchInterruption } from './interruption.js';
import * as parse from './parsers.js';
import { write } from './stdout.js';

const anyNumber = parse.number('a number', () => true);
const share = parse.number('a share from 0 to 1', (value) => value >= 0 && value <= 1);
const positive = parse.integer(1);
const countOrAll = (text: string) =>
  text === 'all'
    ? Infinity
    : parse.number("a count of at least 1, or 'all'", (n) => Number.isInteger(n) && n >= 1)(text);

function columns(text: string, earlier: string[] = []): string[] {
  const names = text.split(',').map((name) => name.trim());
  if (names.includes('')) throw new InvalidArgumentError('Expected column names separated by commas.');
  return [...earlier, ...names];
}

export function addExportCommand(program: Command): void {
  program
    .command('export')
    .argument('<run...>', 'folders made by rollout or score')
    .optionsGroup('Output:')
    .addOption(new Option('--as <layout>', 'the kind of data').choices(LAYOUTS).makeOptionMandatory())
    .option('--out <file>', '.jsonl, .jsonl.gz or .parquet (default: JSONL on standard output)')
    .option('--keep <columns>', 'more columns of the run', columns)
    .option('--tokenized', "sft: the run's own ids, as input_ids, completion_mask and labels")
    .option('--chat', 'write prompts of text as user messages (default: as in the run)')
    .option('--no-chat', 'write prompts of one user message as text')
    .option('--tokenizer <model>', "to check the prompts against their ids (default: the run's)")
    .option('--no-tokenizer', "take the input's prompts unchecked")
    .option('--json', 'print the summary as JSON')
    .optionsGroup('Groups:')
    .option('--pool', 'make one group of the same task in several runs')
    .option('--reward-field <column>', 'in place of reward, such as logged_reward or reward_parts.correct')
    .option('--pass-reward <r>', 'the least reward that passes (default: 1)', anyNumber)
    .option('--min-pass-rate <share>', 'leave out tasks that pass less often', share)
    .option('--max-pass-rate <share>', 'leave out tasks that pass more often', share)
    .option('--best <k>', "sft: samples from each group, or 'all' (default: 1)", countOrAll)
    .option('--pairs <k>', "dpo: pairs from each group, or 'all' (default: 1)", countOrAll)
    .option(
      '--min-margin <r>',
      'dpo: between the two rewards',
      parse.number('a number of at least 0', (r) => r >= 0),
    )
    .optionsGroup('Samples:')
    .option('--min-reward <r>', 'of an sft sample, or of the chosen one in a pair', anyNumber)
    .option('--max-prompt-tokens <n>', 'leave out longer prompts', positive)
    .option('--min-completion-tokens <n>', 'leave out shorter completions', positive)
    .option('--max-completion-tokens <n>', 'leave out longer completions', positive)
    .option('--max-length <n>', 'in tokens, of prompt and completion together', positive)
    .option('--max-chars <n>', 'of what the policy wrote; needs no ids', positive)
    .option('--keep-truncated', 'samples that a length limit cut off')
    .option('--keep-errors', 'sft: samples that failed, or whose reward did')
    .option('--keep-unscored', 'sft: samples without a reward')
    .option('--keep-duplicates', 'samples that repeat another of their group')
    .optionsGroup('--as verl:')
    .option(
      '--data-source <name>',
      "picks verl's reward function (default: the input's column, else its name)",
    )
    .option('--ability <name>', "(default: the input's column, else the environment's name)")
    .option('--ground-truth <column>', "a kept column, or 'none' (default: the answer)")
    .action(run);
}

async function run(runs: string[], flags: Omit<ExportJob, 'runs'> & { json?: boolean }): Promise<void> {
  const { runExportJob } = await import('../jobs/export/export-job.js');
  let interruption: AbortSignal | undefined;
  try {
    const result = await runExportJob(
      { ...flags, runs },
      {
        onWarning: (message) => console.error(`warning: ${message}`),
        print: write,
        onWrite: () => (interruption = catchInterruption()),
      },
    );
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
  const lines = (noun: string, { read, kept, dropped }: Fate) => [
    `  kept ${count(kept)} of ${plural(read, noun)}${kept < read ? '; left out:' : ''}`,
    ...explained(dropped).map(({ count: n, why }) => `    ${count(n).padStart(width)}  ${why}`),
  ];
  const title = `Exported ${plural(rows, `${as} row`)} of ${form}${out === null ? '' : ` to ${out}`}`;
  return [title, ...lines('group', groups), ...lines('sample', samples)].join('\n');
}
