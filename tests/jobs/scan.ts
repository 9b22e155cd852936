import { type RowChecks, scanTasks } from '../../lib/data/logs/scan.js';
import { openSource } from '../../lib/data/sources/options.js';
import { openPromptShape } from '../../lib/data/tasks/prompt-options.js';
import { parseOptions } from '../../lib/jobs/job.js';
import { ROLLOUT_OPTIONS, type RolloutOptions } from '../../lib/jobs/rollout.js';

export type InputOptions = RolloutOptions;

/** The tasks of a file, as a rollout reads them. */
export async function scanInput(given: Partial<InputOptions>, checks: RowChecks) {
  const options = parseOptions(ROLLOUT_OPTIONS, { out: '', ...given });
  const shape = await openPromptShape(options);
  return scanTasks(await openSource(options, {}), {
    ...options,
    ...checks,
    shape,
    keepsParts: true,
    onWarning() {},
  });
}
