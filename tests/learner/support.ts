import { onTestFinished } from 'vitest';
import {
  type Episode,
  type Experience,
  Learner,
  type LearnerOptions,
  objectives,
  rollout,
  type Strategy,
} from '../../lib/index.js';
import { fixture } from '../model/support.js';

export const ids = (length: number, salt: number) =>
  Array.from({ length }, (_, i) => 5 + ((i * 37 + salt * 101 + i * i * salt) % 270));

/** Closed when the test ends. */
export async function openLearner(
  model: Parameters<typeof Learner.load>[0],
  options: LearnerOptions = {},
): Promise<Learner> {
  const learner = await Learner.load(model, options);
  onTestFinished(() => learner.close());
  return learner;
}

/** One step has moved its up matrices from 0, where the down matrices would have no gradient. */
export async function warmLearner(family: string, options: LearnerOptions = {}): Promise<Learner> {
  const learner = await openLearner(fixture(family), { rank: 3, seed: 1, learningRate: 1e-3, ...options });
  await learner.step([{ promptIds: ids(3, 1), completionIds: ids(9, 2) }], objectives.sft(), {
    learningRate: 0.03,
  });
  return learner;
}

/** Two prompts with a common start, and a third. Rewards vary with the tokens. */
export async function sampleEpisodes(
  learner: Learner,
  strategy: Strategy,
  temperature = 0.8,
): Promise<Episode[]> {
  const shared = ids(71, 3);
  const prompts = [[...shared, ...ids(6, 4)], [...shared, ...ids(19, 5)], ids(1, 6)];
  const groups = rollout({
    policy: learner,
    tasks: prompts.map((prompt, id) => ({ id, prompt })),
    env: { reward: ({ tokens }) => (tokens.reduce((sum, id) => sum + id, 0) % 7) / 6 },
    strategy,
    sampling: { maxTokens: 21, temperature, topK: 3, seed: 0 },
  });
  const episodes: Episode[] = [];
  for await (const group of groups) episodes.push(...group.episodes);
  return episodes.sort((a, b) => a.taskId.localeCompare(b.taskId) || a.sample - b.sample);
}

/** Without what the sampler found, which would let the learner leave work out. */
export const unversioned = (episodes: readonly Experience[]) =>
  episodes.map((episode) => ({ ...episode, versions: null }));

type Tensors = Record<string, { data: ArrayLike<number> }>;

/** The largest of any tensor: the norm of the difference over that of what was expected. NaN if anything is. */
export function relativeError(actual: Tensors, expected: Tensors): number {
  const errors = [...new Set([...Object.keys(actual), ...Object.keys(expected)])].map((name) => {
    const wanted = Array.from(expected[name].data);
    const norm = (values: number[]) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
    return norm(wanted.map((value, i) => actual[name].data[i] - value)) / norm(wanted);
  });
  return Math.max(...errors);
}
