// A Learner in a process of its own. Argument: the checkout. The first request sets it up, and each later one is a GRPO step.
import { timed } from '../../lib/bench/harness.js';
import type { Workload } from '../../lib/bench/workloads/workload.js';
import type { Episode, Learner } from '../../lib/index.js';
import { answerRequests, importBuild } from './child.js';

export interface Setup extends Workload {
  model: string;
  threads: number;
  rank: number;
  alpha: number;
  learningRate: number;
  /** The folder through which the warmed-up adapter gets to TRL. */
  adapter: string;
}

export type Ready = Awaited<ReturnType<typeof warmUp>>;
export type Step = Awaited<ReturnType<typeof step>>;

const coppice = await importBuild(process.argv[2]);

/** Differs between any two samples, so that each has a gradient. */
const scatter = (tokens: ArrayLike<number>) =>
  (Array.from(tokens).reduce((sum, token, at) => sum + (at + 1) * token, 0) % 10007) / 10007;

/** In the order of the prompts, whichever finishes first. */
async function sample(learner: Learner, { prompts, n, newTokens, temperature, topP }: Workload) {
  const groups = coppice.rollout({
    policy: learner,
    tasks: prompts.map((prompt, id) => ({ id, prompt })),
    env: { reward: ({ tokens }) => scatter(tokens) },
    strategy: coppice.strategies.group({ n }),
    sampling: { maxTokens: newTokens, ignoreEos: true, temperature, topP, seed: 0 },
    step: learner.steps,
  });
  const episodes: Episode[] = [];
  for await (const group of groups) episodes.push(...group.episodes);
  return episodes.sort((a, b) => Number(a.taskId) - Number(b.taskId));
}

/** Lists have an entry for each episode. TRL's steps have no `exact`. */
async function step(learner: Learner, workload: Workload) {
  await learner.engine.clearCache();
  const { seconds: samplingSeconds, result: episodes } = await timed(() => sample(learner, workload));
  const { seconds, result } = await timed(() => learner.step(episodes, coppice.objectives.grpo()));
  const { loss, gradientNorm, backwardTokens } = result;
  return {
    seconds: samplingSeconds + seconds,
    samplingSeconds,
    prompts: episodes.map(({ promptIds }) => Array.from(promptIds ?? [])),
    completions: episodes.map(({ completionIds }) => Array.from(completionIds)),
    advantages: episodes.map(({ advantage }) => advantage ?? 0),
    hasMoved: result.skipped === null && gradientNorm > 0,
    backwardTokens,
    exact: { loss, gradientNorm, logprobs: episodes.map(({ logprobs }) => Array.from(logprobs ?? [])) },
  };
}

/** A small step also moves the adapter from 0, so that the logprobs of the `samples`, one a prompt, depend on it. */
async function warmUp(learner: Learner, setup: Setup) {
  await step(learner, { ...setup, prompts: setup.prompts.slice(0, 1), n: 4, newTokens: 8 });
  await learner.save(setup.adapter, { optimizer: false });
  const samples = (await sample(learner, { ...setup, n: 1 })).map((episode) => ({
    prompt: Array.from(episode.promptIds ?? []),
    completion: Array.from(episode.completionIds),
    logprobs: Array.from(episode.logprobs ?? []),
  }));
  const { gradients } = await learner.gradients(
    [{ promptIds: [0], completionIds: [0] }],
    coppice.objectives.sft(),
  );
  return { samples, parameters: Object.values(gradients).reduce((sum, { data }) => sum + data.length, 0) };
}

let learner: Learner | undefined;
await answerRequests(async (setup: Setup) => {
  if (learner) return step(learner, setup);
  const { model, threads, rank, alpha, learningRate } = setup;
  learner = await coppice.Learner.load(model, { threads, rank, alpha, learningRate, seed: 0 });
  return warmUp(learner, setup);
});
await learner?.close();
