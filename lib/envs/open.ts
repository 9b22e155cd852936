import { CoppiceError, invalid } from '../errors.js';
import type { RewardInput } from './define.js';
import type { Found } from './find.js';
import { type Host, openHost, type RewardOptions } from './host.js';
import { failure, type Verdict, weightedSum, withSteps } from './verdict.js';

/** The environments of a rollout, loaded and ready. */
export interface OpenEnvironments {
  /** The one with `reset` or `step`, if there is one. */
  interactive: Host | undefined;
  /** Rejects only if a module has changed. Once `signal` has aborted, the verdict means nothing. */
  score(input: RewardInput<unknown>, signal?: AbortSignal): Promise<Verdict>;
  close(): Promise<void>;
}

const isInteractive = ({ traits: { has } }: Host): boolean => has.reset || has.step;

export async function openEnvironments(
  found: readonly Found[],
  options: RewardOptions = {},
  /** Whether quick built-in rewards go to the workers many at a time. */
  batches = false,
): Promise<OpenEnvironments> {
  const hosts: Host[] = [];
  const close = async () => void (await Promise.all(hosts.map((host) => host.close())));
  try {
    for (const each of found) hosts.push(await openHost(each, options, batches));
    const names = found.filter((_, i) => isInteractive(hosts[i])).map(({ name }) => `'${name}'`);
    if (names.length > 1) {
      const problem = `${names.join(' and ')} have reset or step, and only one of the environments may`;
      throw new CoppiceError('INVALID_ENVIRONMENT', problem);
    }
    // The rewards of its steps are recorded one by one, and must add up to its share.
    const weighted = found.find(({ weight }, i) => weight !== 1 && hosts[i].traits.has.step);
    if (weighted) throw invalid(`the weight of '${weighted.name}'`, '1, since it has steps', weighted.weight);
  } catch (error) {
    await close();
    throw error;
  }

  return {
    interactive: hosts.find(isInteractive),
    async score(input, signal) {
      const verdicts = await Promise.all(hosts.map((host) => score(host, input, signal)));
      if (found.length === 1 && found[0].weight === 1) return verdicts[0];
      return weightedSum(found.map(({ name, weight }, i) => ({ name, weight, verdict: verdicts[i] })));
    },
    close,
  };
}

async function score(host: Host, input: RewardInput<unknown>, signal?: AbortSignal): Promise<Verdict> {
  const { has } = host.traits;
  // The state is the interactive environment's own, and may hold what cannot leave this thread.
  const own = isInteractive(host) ? input : { ...input, state: undefined };
  const outcome = has.reward ? await host.call('reward', own, signal) : undefined;
  if (outcome && 'error' in outcome) return failure(outcome.error);
  return outcome && !has.step
    ? { ...outcome.value, error: null }
    : withSteps(input.turns ?? [], outcome?.value);
}
