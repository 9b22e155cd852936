import type { Command } from 'commander';
import type { ReturnsOptions } from '../jobs/offline/returns.js';
import { ADVANTAGES, BASELINES, BOOTSTRAPS, WEIGHTS } from '../jobs/offline/step-columns.js';
import { count, plural } from '../text/format.js';
import { labelledText } from '../text/table.js';
import { described } from './options/described.js';
import {
  addLogOptions,
  choice,
  columnsText,
  type LogFlags,
  names,
  positive,
  share,
  withLog,
} from './options/log.js';

export function addReturnsCommand(program: Command): void {
  const weights = (text: string, earlier: string[]) => names(text, earlier).map(choice(WEIGHTS));
  const command = program.command('returns');
  addLogOptions(command)
    .optionsGroup('Advantages:')
    .option(
      '--advantage <name>',
      `${ADVANTAGES.join(', ')} (default: gae if the steps have values)`,
      choice(ADVANTAGES),
    )
    .option('--gamma <g>', 'the discount of each step', share, 1)
    .option('--lambda <l>', 'the decay of the trace', share, 1)
    .option('--whiten', "standardise gae's advantages over all steps", false)
    .option('--clip-value <c>', "vTrace's largest ratio in the value targets", positive, 1)
    .option('--clip-policy <c>', "vTrace's largest ratio in the advantages", positive, 1)
    .option(
      '--bootstrap <how>',
      `after an episode that is cut short without a next_value: ${BOOTSTRAPS.join(' or ')}`,
      choice(BOOTSTRAPS),
      BOOTSTRAPS[0],
    )
    .optionsGroup('Trajectory weights:')
    .addOption(described('--weights <names>', `of ${WEIGHTS.join(', ')}`, weights, [], 'none'))
    .option('--temperature <t>', 'of rw and aw', positive, 0.1)
    .option(
      '--baseline <role>',
      `of aw and aLol: ${BASELINES.join(', ')} (default: the first there is)`,
      choice(BASELINES),
    )
    .optionsGroup('Output:')
    .requiredOption('--out <file>', 'a .parquet, .csv, .jsonl or .jsonl.gz file, which is replaced')
    .option('--json', 'print the summary as JSON')
    .action(async (flags: LogFlags & ReturnsOptions & { out: string }) => {
      const { addReturns } = await import('../jobs/offline/returns.js');
      const { tableWriter } = await import('../jobs/offline/table-file.js');
      const write = await tableWriter(flags.out, flags.data);
      const result = await withLog(flags, (source, warn) => addReturns(source, flags, write, warn));
      const text = labelledText([
        ['Wrote', `${plural(result.rows, 'row')} to ${flags.out}`],
        [
          'Episodes',
          `${count(result.episodes)}${result.cutShort > 0 ? `, ${count(result.cutShort)} cut short` : ''}`,
        ],
        ['Mean return', String(Number(result.meanReturn.toPrecision(5)))],
        ['Columns', columnsText(result.columns)],
        ['Advantage', result.advantage !== 'none' && result.advantage],
        ['Added', result.added.join(', ')],
      ]);
      process.stdout.write(`${flags.json ? JSON.stringify({ ...result, out: flags.out }) : text}\n`);
    });
}
