import { type Command, Option } from 'commander';
import { ESTIMATORS, WEIGHTINGS } from '../advantages/off-policy/estimators.js';
import type { EvaluateOptions, Evaluation } from '../jobs/offline/evaluate.js';
import { count, percent, plural } from '../text/format.js';
import { labelledText, tableText } from '../text/table.js';
import { described } from './options/described.js';
import { addLogOptions, columnsText, type LogFlags, names, positive, share, withLog } from './options/log.js';
import * as parse from './parsers.js';

export function addEvaluateCommand(program: Command): void {
  const anyNumber = parse.number('a number', () => true);
  const command = program.command('evaluate');
  addLogOptions(command)
    .option('--skip-bad-rows', 'count and skip malformed rows, unless they are steps of episodes', false)
    .optionsGroup('Estimators:')
    .addOption(
      described(
        '--estimator <names>',
        `of logged, ${ESTIMATORS.join(', ')}`,
        names,
        [],
        'all that the columns allow',
      ),
    )
    .option('--clip <c>', 'use min(w, c) for a weight w', positive)
    .option('--switch <c>', 'use 0 for a weight above c', positive)
    .option('--shrinkage <c>', 'use c w / (w^2 + c)', positive)
    .option('--sub-gaussian <c>', 'use w / (1 - c + c w)', share)
    .option('--gamma <g>', 'the discount of each step', share, 1)
    .addOption(
      new Option('--weighting <how>', 'of the steps of an episode')
        .choices(WEIGHTINGS)
        .default(WEIGHTINGS[0]),
    )
    .optionsGroup('Measures of the data set:')
    .option('--random-return <r>', "a random policy's mean return, for TQ", anyNumber)
    .option('--expert-return <r>', "an expert's mean return, for TQ", anyNumber)
    .option(
      '--reference-pairs <n>',
      'distinct state-action pairs of a reference set, for SACo',
      parse.integer(1),
    )
    .optionsGroup('Output:')
    .option('--json', 'print the result as JSON')
    .action(async (flags: LogFlags & EvaluateOptions) => {
      const { evaluate } = await import('../jobs/offline/evaluate.js');
      const result = await withLog(flags, (source, warn) => evaluate(source, flags, warn));
      process.stdout.write(`${flags.json ? JSON.stringify(result) : evaluationText(result)}\n`);
    });
}

const figure = (value: number) => (Number.isFinite(value) ? String(Number(value.toPrecision(5))) : '?');

function evaluationText({ episodes, steps, groups, weights, estimates, ...rest }: Evaluation): string {
  const size =
    steps === null ? plural(episodes, 'row') : `${plural(episodes, 'episode')}, ${plural(steps, 'step')}`;
  const facts = labelledText([
    ['Data', groups === null ? size : `${size} in ${plural(groups, 'group')}`],
    ['Left out', rest.rowsLeftOut > 0 && plural(rest.rowsLeftOut, 'row')],
    ['Columns', columnsText(rest.columns)],
    [
      'Weights',
      !!weights && `mean ${figure(weights.mean)}, the largest ${percent(weights.largestShare)} of their sum`,
    ],
    ['TQ', rest.tq !== undefined && figure(rest.tq)],
    [
      'SACo',
      rest.saco !== undefined && `${figure(rest.saco)} (${plural(rest.distinctPairs ?? 0, 'distinct pair')})`,
    ],
  ]);
  const rows = [
    ['Estimator', 'Value', 'Std. error', '95% interval', 'ESS'],
    ...Object.entries(estimates).map(([name, { value, stderr, interval, ess }]) => [
      name,
      figure(value),
      figure(stderr),
      interval?.map(figure).join(' to ') ?? 'none',
      ess < 100 ? ess.toFixed(1) : count(ess),
    ]),
  ];
  return `${facts}\n\n${tableText({ rows }, '  ')}`;
}
