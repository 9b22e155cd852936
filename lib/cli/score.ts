import type { Command } from 'commander';
import { runScore, SCORE_OPTIONS } from '../jobs/score/score.js';
import { addJobFlags, givenOptions } from './flags.js';
import { RUN_DISPLAY, showJob } from './job-display.js';

export function addScoreCommand(program: Command): Command {
  const display = { ...RUN_DISPLAY, label: 'score' };
  return addJobFlags(program.command('score'), SCORE_OPTIONS).action(({ json }, command) =>
    showJob((observer) => runScore(givenOptions(command), observer), display, json),
  );
}
