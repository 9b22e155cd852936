import { onTestFinished } from 'vitest';
import { type EnvironmentSource, findEnvironments } from '../../lib/envs/runtime/find.js';
import { openEnvironments } from '../../lib/envs/runtime/open.js';
import type { RewardOptions } from '../../lib/envs/runtime/runner.js';

/** Closed when the test ends. */
export async function openScorer(env: EnvironmentSource<never>, options?: RewardOptions) {
  const environments = await openEnvironments(await findEnvironments(env), options);
  onTestFinished(() => environments.close());
  return environments;
}
