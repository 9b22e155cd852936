// `coppice evaluate` and `coppice returns`.
import type { Command } from 'commander';
import type { Evaluation } from '../jobs/offline/evaluate.js';
import { EVALUATE_FIELDS, RETURNS_FIELDS } from '../jobs/offline/options.js';
import type { ReturnsSummary } from '../jobs/offline/returns.js';
import type { LogMap } from '../jobs/offline/roles.js';
import { count, percent, plural } from '../text/format.js';
import { sameName } from '../text/names.js';
import { printable } from '../text/printable.js';
import { labelledText, tableText } from '../text/table.js';
import { addJobFlags, withFlagNames } from './flags.js';

export function addEvaluateCommand(program: Command): void {
  addJobFlags(program.command('evaluate'), { ...EVALUATE_FIELDS, Output: {} }).action(async (flags) => {
    const { evaluate } = await import('../jobs/offline/evaluate.js');
    await printResult((warn) => evaluate(flags, warn), flags.json, evaluationText);
  });
}

export function addReturnsCommand(program: Command): void {
  addJobFlags(program.command('returns'), RETURNS_FIELDS).action(async (flags) => {
    const { addReturns } = await import('../jobs/offline/returns.js');
    await printResult((warn) => addReturns(flags, warn), flags.json, returnsText);
  });
}

/** Warnings go to stderr as they come, and into the JSON too. */
async function printResult<Result>(
  job: (warn: (message: string) => void) => Promise<Result>,
  isJson: boolean | undefined,
  toText: (result: Result) => string,
): Promise<void> {
  const warnings: string[] = [];
  const result = await job((message) => {
    warnings.push(withFlagNames(message));
    console.error(`warning: ${printable(withFlagNames(message))}`);
  });
  process.stdout.write(`${isJson ? JSON.stringify({ ...result, warnings }) : toText(result)}\n`);
}

const fiveDigits = (value: number) => (Number.isFinite(value) ? String(Number(value.toPrecision(5))) : '?');

/** So that a column taken for the wrong thing shows. */
function columnsText(columns: LogMap): string {
  return Object.entries(columns)
    .map(([role, name]) => (sameName(role, name) ? name : `${role}=${name}`))
    .join(', ');
}

function evaluationText(result: Evaluation): string {
  const { episodes, steps, groups, weights, tq, saco, distinctPairs = 0 } = result;
  const size =
    steps === null ? plural(episodes, 'row') : `${plural(episodes, 'episode')}, ${plural(steps, 'step')}`;
  const largest = weights && `the largest ${percent(weights.largestShare)} of their sum`;
  const facts = labelledText([
    ['Data', groups === null ? size : `${size} in ${plural(groups, 'group')}`],
    ['Left out', result.rowsLeftOut > 0 && plural(result.rowsLeftOut, 'row')],
    ['Columns', columnsText(result.columns)],
    ['Weights', !!weights && `mean ${fiveDigits(weights.mean)}, ${largest}`],
    ['TQ', tq !== undefined && fiveDigits(tq)],
    ['SACo', saco !== undefined && `${fiveDigits(saco)} (${plural(distinctPairs, 'distinct pair')})`],
  ]);
  const header = ['Estimator', 'Value', 'Std. error', '95% interval', 'ESS'];
  const rows = Object.entries(result.estimates).map(([name, { value, stderr, interval, ess }]) => [
    name,
    fiveDigits(value),
    fiveDigits(stderr),
    interval?.map(fiveDigits).join(' to ') ?? 'none',
    ess < 100 ? ess.toFixed(1) : count(ess),
  ]);
  return `${facts}\n\n${tableText({ header, rows }, '  ')}`;
}

function returnsText({ rows, out, episodes, cutShort, advantage, ...result }: ReturnsSummary): string {
  return labelledText([
    ['Wrote', `${plural(rows, 'row')} to ${out}`],
    ['Episodes', `${count(episodes)}${cutShort > 0 ? `, ${count(cutShort)} cut short` : ''}`],
    ['Mean return', fiveDigits(result.meanReturn)],
    ['Columns', columnsText(result.columns)],
    ['Advantage', advantage !== 'none' && advantage],
    ['Added', result.added.join(', ')],
  ]);
}
