import type { Command } from 'commander';
import { badOptions } from '../core/errors.js';
import * as s from '../core/schema.js';
import { count, duration, percent, plural } from '../text/format.js';
import type { TrainProgress } from '../train/loop.js';
import type { Metrics } from '../train/metrics.js';
import { TRAIN_OPTIONS } from '../train/options.js';
import { runTrain, type TrainResult } from '../train/train.js';
import { applyConfig } from './config-file.js';
import { addJobFlags, givenOptions } from './flags.js';
import { type JobDisplay, resumedAfter, showJob } from './job-display.js';

export function addTrainCommand(program: Command): Command {
  const config = s.option(s.string, 'flags in JSON or YAML, which the command line overrides', {
    argument: 'file',
  });
  const groups = { ...TRAIN_OPTIONS, Training: { config, ...TRAIN_OPTIONS.Training } };
  const command = addJobFlags(program.command('train'), groups);
  for (const option of command.options) option.makeOptionMandatory(false); // a config file may give it
  return command.action(async () => {
    const options = await readTrainOptions(command);
    await showJob((observer) => runTrain(options, observer), DISPLAY, command.opts().json);
  });
}

/** Of a command that has parsed its arguments. */
export async function readTrainOptions(command: Command): Promise<Parameters<typeof runTrain>[0]> {
  const { config } = command.opts();
  if (config !== undefined) await applyConfig(command, config);
  const missing = ['model', 'data', 'out'].find((name) => command.getOptionValue(name) === undefined);
  if (missing) throw badOptions(`--${missing} is required, on the command line or in --config`);
  return givenOptions(command);
}

const shown = (value: number | undefined) =>
  Number.isFinite(value) ? value?.toFixed(3).replace('-0.000', '0.000') : undefined;
const labelled = (label: string, value: number | undefined) => shown(value) && `${label} ${shown(value)}`;

const DISPLAY: JobDisplay<TrainProgress, TrainResult> = {
  label: 'train',
  noun: 'step',
  progress: ({ state: { step, seconds, after, errors }, steps, latest, isEvaluating }) => ({
    done: step,
    total: steps,
    timed: step,
    seconds,
    details: [
      labelled('reward', latest.reward),
      labelled('loss', latest.loss),
      labelled('held out', after?.reward ?? after?.loss),
      errors > 0 && plural(errors, 'error'),
      isEvaluating && 'evaluating',
    ],
  }),
  summary(result) {
    const { steps, storedSteps, updates, heldOut, skippedUpdates, errors } = result;
    const change = (name: string, text: (metrics: Metrics) => string) =>
      heldOut?.before?.[name] !== undefined &&
      heldOut.after?.[name] !== undefined &&
      `${text(heldOut.before)} before, ${text(heldOut.after)} after`;
    const withError = ({ reward, reward_stderr: error }: Metrics) =>
      [reward, error].map(shown).filter(Boolean).join(' ± ');
    const rows: [string, string | false | undefined][] = [
      ['method', `${result.objective}, ${result.mode}`],
      ['tasks', `${count(result.tasks)}${heldOut ? `, and ${count(heldOut.tasks)} held out` : ''}`],
      ['steps', `${count(steps)}${resumedAfter(result, storedSteps)}, with ${plural(updates, 'update')}`],
      ['held-out reward', change('reward', withError)],
      ['held-out loss', change('loss', ({ loss }) => `${shown(loss)}`)],
      ['held-out accuracy', change('accuracy', ({ accuracy }) => percent(accuracy))],
      ['skipped updates', skippedUpdates > 0 && `${count(skippedUpdates)} (not finite)`],
      ['skipped rows', result.skippedRows > 0 && count(result.skippedRows)],
      ['errors', errors > 0 && `${plural(errors, 'episode')} left out`],
      ['first error', result.firstError?.split('\n', 1)[0]],
      ['time', duration(result.seconds)],
      ['seed', String(result.seed)],
      ['adapter', result.adapter ?? undefined],
      ['merged', result.merged ?? undefined],
    ];
    return { done: steps, total: result.totalSteps, rows };
  },
};
