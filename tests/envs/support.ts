import { onTestFinished } from 'vitest';
import type { BuiltIn } from '../../lib/envs/built-in.js';
import { type EnvironmentSource, findEnvironments } from '../../lib/envs/runtime/find.js';
import { requireBuiltIn } from '../../lib/envs/runtime/load.js';
import { openEnvironments } from '../../lib/envs/runtime/open.js';
import type { RewardOptions } from '../../lib/envs/runtime/runner.js';

/** Closed when the test ends. */
export async function openScorer(env: EnvironmentSource<never>, options?: RewardOptions) {
  const environments = await openEnvironments(await findEnvironments(env), options);
  onTestFinished(() => environments.close());
  return environments;
}

/** A built-in's checks of a row and of its answer. */
export const checksOf = (name: string): Pick<BuiltIn, 'checkAnswer' | 'checkRow'> => requireBuiltIn(name);
