import type { Command } from 'commander';
import { ROLLOUT_OPTIONS, runRollout } from '../jobs/rollout.js';
import { addJobFlags, givenOptions } from './flags.js';
import { RUN_DISPLAY, showJob } from './job-display.js';

export function addRolloutCommand(program: Command): Command {
  const display = { ...RUN_DISPLAY, label: 'rollout' };
  return addJobFlags(program.command('rollout'), ROLLOUT_OPTIONS).action(({ json }, command) =>
    showJob((observer) => runRollout(givenOptions(command), observer), display, json),
  );
}
