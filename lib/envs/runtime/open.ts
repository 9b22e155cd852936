import { CoppiceError, invalid } from '../../core/errors.js';
import type { GroupInput, RewardInput } from '../define.js';
import type { FoundEnvironment } from './find.js';
import { failedReward, type RewardResult, weightedSum, withGroup, withSteps } from './reward-result.js';
import { type EnvironmentRunner, openRunner, type RewardOptions } from './runner.js';

type Input = RewardInput<unknown>;

/** An episode that awaits its group's reward, with each environment's result on it alone. */
export interface GroupMember {
  input: Input;
  results: RewardResult[];
}

/** The environments of a rollout, loaded and ready. */
export type OpenEnvironments = Awaited<ReturnType<typeof openEnvironments>>;

const isInteractive = ({ info: { has } }: EnvironmentRunner): boolean => has.reset || has.step;

export async function openEnvironments(
  found: readonly FoundEnvironment[],
  options: RewardOptions = {},
  /** Whether quick built-in rewards go to the workers many at a time. */
  batches = false,
) {
  const runners: EnvironmentRunner[] = [];
  const close = async () => void (await Promise.all(runners.map((runner) => runner.close())));
  try {
    for (const each of found) runners.push(await openRunner(each, options, batches));
    const names = found.filter((_, i) => isInteractive(runners[i])).map(({ name }) => `'${name}'`);
    if (names.length > 1) {
      const problem = `${names.join(' and ')} have reset or step, and only one of the environments may`;
      throw new CoppiceError('INVALID_ENVIRONMENT', problem);
    }
    // The rewards of its steps are recorded one by one, and must add up to its share.
    const weighted = found.find(({ weight }, i) => weight !== 1 && runners[i].info.has.step);
    if (weighted) throw invalid(`the weight of '${weighted.name}'`, '1, since it has steps', weighted.weight);
  } catch (error) {
    await close();
    throw error;
  }

  const total = (results: readonly RewardResult[]): RewardResult =>
    found.length === 1 && found[0].weight === 1
      ? results[0]
      : weightedSum(found.map(({ name, weight }, i) => ({ name, weight, result: results[i] })));

  async function scoreGroup(members: readonly GroupMember[], signal?: AbortSignal): Promise<RewardResult[]> {
    if (members.length === 0) return [];
    const episodes = members.map(({ input, results }) => ({ ...input, reward: total(results).reward }));
    const alone = (index: number) => members.map(({ results }) => results[index]);
    const byRunner = await Promise.all(
      runners.map((each, i) => scoreTogether(each, episodes, alone(i), signal)),
    );
    return members.map((_, i) => total(byRunner.map((results) => results[i])));
  }

  const seesGroups = runners.some(({ info }) => info.has.rewardGroup);
  return {
    /** The one with `reset` or `step`, if there is one. */
    interactive: runners.find(isInteractive),
    info: runners.map(({ info }) => info),
    readsTranscript: runners.some(({ info }) => info.readsTranscript),
    /** Rejects only if a module has changed. Once `signal` has aborted, the result means nothing. */
    async score(input: Input, signal?: AbortSignal): Promise<RewardResult & { groupMember?: GroupMember }> {
      const results = await Promise.all(runners.map((runner) => scoreAlone(runner, input, signal)));
      return seesGroups ? { ...total(results), groupMember: { input, results } } : total(results);
    },
    /** Present if one has `rewardGroup`. `score` then gives a `groupMember`, and this the whole results. */
    scoreGroup: seesGroups ? scoreGroup : undefined,
    close,
  };
}

/** The state is the interactive environment's own, and may hold what cannot leave this thread. */
function shownTo<Shown extends Input>(runner: EnvironmentRunner, input: Shown): Shown {
  return isInteractive(runner) ? input : { ...input, state: undefined };
}

async function scoreAlone(
  runner: EnvironmentRunner,
  input: Input,
  signal?: AbortSignal,
): Promise<RewardResult> {
  const { has } = runner.info;
  const outcome = has.reward ? await runner.call('reward', shownTo(runner, input), signal) : undefined;
  if (outcome && 'error' in outcome) return failedReward(outcome.error);
  if (has.step) return withSteps(input.turns ?? [], outcome?.value);
  return { reward: null, rewardParts: null, ...outcome?.value, error: null };
}

async function scoreTogether(
  runner: EnvironmentRunner,
  episodes: GroupInput<unknown>['episodes'],
  alone: RewardResult[],
  signal?: AbortSignal,
): Promise<RewardResult[]> {
  const { has } = runner.info;
  if (!has.rewardGroup) return alone;
  const [{ task, answer, prompt }] = episodes;
  const input = { task, answer, prompt, episodes: episodes.map((episode) => shownTo(runner, episode)) };
  const outcome = await runner.call('rewardGroup', input, signal);
  return alone.map((own, i) => {
    const result = 'error' in outcome ? failedReward(outcome.error) : outcome.value[i];
    return has.reward || has.step ? withGroup(own, result) : result;
  });
}
