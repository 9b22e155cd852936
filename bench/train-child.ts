// A Learner in a process of its own. The first line of JSON sets it up, and each later one is a whole GRPO step.
import { createInterface } from 'node:readline';
import type { Workload } from '../lib/bench/workloads/workload.js';
import { type Episode, Learner, objectives, rollout, strategies } from '../lib/index.js';
import { timed } from './measure.js';

export interface Setup extends Workload {
  model: string;
  threads: number;
  rank: number;
  alpha: number;
  learningRate: number;
  /** The folder through which the warmed-up adapter gets to TRL. */
  adapter: string;
}

export interface Ready {
  parameters: number;
  /** One of each prompt, under the saved adapter. */
  samples: { prompt: number[]; completion: number[]; logprobs: number[] }[];
}

/** Lists have an entry for each episode. */
export interface Step {
  seconds: number;
  samplingSeconds: number;
  prompts: number[][];
  completions: number[][];
  advantages: number[];
  hasMoved: boolean;
  backwardTokens?: number;
}

/** Differs between any two samples, so that each has a gradient. */
const scatter = (tokens: ArrayLike<number>) =>
  (Array.from(tokens).reduce((sum, token, at) => sum + (at + 1) * token, 0) % 10007) / 10007;

async function sample(learner: Learner, { prompts, n, newTokens, temperature, topP }: Workload) {
  const episodes: Episode[] = [];
  for await (const group of rollout({
    policy: learner,
    tasks: prompts.map((prompt, id) => ({ id, prompt })),
    env: { reward: ({ tokens }) => scatter(tokens) },
    strategy: strategies.group({ n }),
    sampling: { maxTokens: newTokens, ignoreEos: true, temperature, topP, seed: 0 },
    step: learner.steps,
  })) {
    episodes.push(...group.episodes);
  }
  return episodes;
}

async function step(learner: Learner, workload: Workload): Promise<Step> {
  await learner.engine.clearCache();
  const sampling = await timed(() => sample(learner, workload));
  const episodes = sampling.result;
  const { seconds, result } = await timed(() => learner.step(episodes, objectives.grpo()));
  return {
    seconds: sampling.seconds + seconds,
    samplingSeconds: sampling.seconds,
    prompts: episodes.map(({ promptIds }) => Array.from(promptIds ?? [])),
    completions: episodes.map(({ completionIds }) => Array.from(completionIds)),
    advantages: episodes.map(({ advantage }) => advantage ?? 0),
    hasMoved: result.skipped === null && result.gradientNorm > 0,
    backwardTokens: result.backwardTokens,
  };
}

/** A small step also moves the adapter from 0, so that the logprobs depend on it. */
async function warmUp(learner: Learner, setup: Setup): Promise<Ready> {
  await step(learner, { ...setup, prompts: setup.prompts.slice(0, 1), n: 4, newTokens: 8 });
  await learner.save(setup.adapter, { optimizer: false });
  const samples = (await sample(learner, { ...setup, n: 1 })).map((episode) => ({
    prompt: Array.from(episode.promptIds ?? []),
    completion: Array.from(episode.completionIds),
    logprobs: Array.from(episode.logprobs ?? []),
  }));
  const { gradients } = await learner.gradients([{ promptIds: [0], completionIds: [0] }], objectives.sft());
  return { samples, parameters: Object.values(gradients).reduce((sum, { data }) => sum + data.length, 0) };
}

let running: { learner: Learner; setup: Setup } | undefined;
for await (const line of createInterface(process.stdin)) {
  if (running) {
    console.log(JSON.stringify(await step(running.learner, running.setup)));
    continue;
  }
  const setup: Setup = JSON.parse(line);
  const { model, threads, rank, alpha, learningRate } = setup;
  running = { setup, learner: await Learner.load(model, { threads, rank, alpha, learningRate, seed: 0 }) };
  console.log(JSON.stringify(await warmUp(running.learner, setup)));
}
await running?.learner.close();
