import { onTestFinished } from 'vitest';
import { type Implementation, loadImplementation } from '../../lib/envs/built-in.js';
import { type EnvironmentSource, findEnvironments } from '../../lib/envs/runtime/find.js';
import { requireBuiltIn } from '../../lib/envs/runtime/load.js';
import { openEnvironments } from '../../lib/envs/runtime/open.js';
import type { RewardOptions } from '../../lib/envs/runtime/runner.js';
import { modelLoader } from '../../lib/rollout/model-loader.js';

/** Closed when the test ends. */
export async function openScorer(env: EnvironmentSource<never>, options?: RewardOptions) {
  const environments = await openEnvironments(await findEnvironments(env, modelLoader), options);
  onTestFinished(() => environments.close());
  return environments;
}

/** A built-in's checks of a row. Once they are loaded, its methods give no promise unless they must wait. */
export async function loadChecks(name: string): Promise<Pick<Implementation, 'checkAnswer' | 'checkRow'>> {
  return loadImplementation(requireBuiltIn(name));
}
