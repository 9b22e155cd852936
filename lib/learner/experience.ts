// What a learner reads of an episode.

import type { Rated } from '../advantages/episodes.js';
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import { groupBy } from '../core/lists.js';
import type { TokenIds } from '../core/policy.js';
import * as s from '../core/schema.js';
import { temperatureSchema } from '../kernels/sampling-options.js';
import type { ModelSpec } from '../model/config.js';

type PerToken = ArrayLike<number> | null;
type ForEstimators = Pick<
  Rated,
  'sample' | 'parent' | 'forkAt' | 'turns' | 'progress' | 'rewardParts' | 'estimate'
>;

/** Per-token lists align with the completion. */
interface Records extends Partial<ForEstimators> {
  /** 1 at the tokens to train on. Default: all. */
  lossMask?: PerToken;
  /** Under the policy that sampled it. Default: the step's `oldPolicy` gives them. */
  logprobs?: PerToken;
  samplingLogprobs?: PerToken;
  entropy?: PerToken;
  /** -1 marks a demonstration. */
  versions?: PerToken;
  /** What it is trained at, and its logprobs are at: the first of these three that it has. */
  temperatures?: PerToken;
  temperature?: number | null;
  sampling?: { temperature?: number };
  /** Default: the episodes with its prompt. */
  group?: string;
  reward?: number | null;
  advantage?: number | null;
  tokenAdvantages?: PerToken;
  /** One with an error is left out. */
  error?: string | null;
}

export interface Experience extends Records {
  promptIds: TokenIds | null;
  completionIds: TokenIds;
}

/** A rollout's episode or the like, or a completion from `generate`. */
export type Trainable = Experience | (Records & { promptTokens: TokenIds; tokens: TokenIds });

/** A copy, with the defaults filled in. */
export interface CheckedEpisode extends Rated {
  /** Among the episodes as they were given. */
  index: number;
  /** Prompt and completion. Null if there is nothing to train on. */
  sequence: Int32Array | null;
  group: string;
  samplingLogprobs: Float32Array | null;
  versions: Float32Array | null;
  /** It has a reward, or a rollout failed to give it one. */
  isJudged: boolean;
  /** It has no `reward` field at all, like the halves of a listed pair. */
  omitsReward: boolean;
  /** Null if it names none. */
  temperatures: Float32Array | null;
}

/** NaN and infinity pass, and skip the step. */
const anyNumber = s.nullish(
  s.custom<number>('a number or null', (value) => typeof value === 'number'),
  null,
);
const scalars = s.shape({ reward: anyNumber, advantage: anyNumber });

export function checkEpisodes(given: readonly Trainable[], spec: ModelSpec): CheckedEpisode[] {
  if (!Array.isArray(given)) throw invalid('episodes', 'an array of episodes', given);
  return Array.from(given, (episode, i) => checkEpisode(episode, i, spec));
}

export function splitByGroup(episodes: readonly CheckedEpisode[]): CheckedEpisode[][] {
  return [...groupBy(episodes, ({ group }) => group).values()];
}

function checkEpisode(episode: Trainable, index: number, spec: ModelSpec): CheckedEpisode {
  const name = `episodes[${index}]`;
  const { reward, advantage } = s.parse(name, scalars, episode, { qualified: true });
  const ids =
    'completionIds' in episode ? episode : { promptIds: episode.promptTokens, completionIds: episode.tokens };
  const completionIds = check.tokenIds(`${name}.completionIds`, ids.completionIds, spec.vocabSize);
  const { length } = completionIds;

  const perToken = (field: keyof Records) => {
    const values = episode[field];
    if (values == null) return null;
    if (!(check.isList(values) && values.length === length))
      throw invalid(`${name}.${field}`, `one value for each of ${length} tokens`, values);
    if (Array.isArray(values) && field !== 'lossMask') {
      const gap = values.findIndex((value) => typeof value !== 'number'); // a null would turn into 0
      if (gap >= 0) throw invalid(`${name}.${field}[${gap}]`, 'a number', values[gap]);
    }
    return Float32Array.from(values as ArrayLike<number>);
  };
  const temperature = episode.temperature ?? episode.sampling?.temperature;
  let temperatures = perToken('temperatures');
  if (temperature !== undefined)
    temperatures ??= new Float32Array(length).fill(
      s.parse(`${name}.temperature`, temperatureSchema, temperature),
    );
  for (const value of new Set(temperatures)) s.parse(`${name}.temperatures`, temperatureSchema, value);
  const givenMask = perToken('lossMask');
  const lossMask = new Uint8Array(length).map((_, t) => Number(givenMask?.[t] !== 0));
  const hasFailed = episode.error != null;
  // The prompt of an episode that is left out has not been checked.
  const promptKey = episode.group == null && check.isList(ids.promptIds) && ids.promptIds.join();
  const { sample = index, parent = null, forkAt = null, turns = null, rewardParts = null } = episode;

  return {
    ...{ index, completionIds, lossMask, temperatures, advantage },
    ...{ sample, parent, forkAt, turns, progress: episode.progress },
    sequence:
      !hasFailed && lossMask.includes(1) ? joinPrompt(name, ids.promptIds, completionIds, spec) : null,
    group: episode.group == null ? `prompt ${promptKey}` : `group ${episode.group}`,
    logprobs: perToken('logprobs'),
    samplingLogprobs: perToken('samplingLogprobs'),
    entropy: perToken('entropy'),
    versions: perToken('versions'),
    tokenAdvantages: perToken('tokenAdvantages'),
    // Marking an episode as failed is no change of its group's rewards.
    ...(hasFailed
      ? { reward: null, rewardParts: reward === null ? rewardParts : null }
      : { reward, rewardParts, estimate: episode.estimate }),
    isJudged: reward !== null || episode.estimate?.reward === null,
    omitsReward: episode.reward === undefined,
  };
}

function joinPrompt(name: string, promptIds: unknown, completion: Int32Array, spec: ModelSpec): Int32Array {
  const prompt = check.tokenIds(`${name}.promptIds`, promptIds, spec.vocabSize);
  if (prompt.length === 0) throw invalid(`${name}.promptIds`, 'at least one token', prompt);
  const length = prompt.length + completion.length;
  if (length > spec.contextLength) {
    const limit = `the model's context length (${spec.contextLength})`;
    throw new CoppiceError('CONTEXT_LENGTH', `${name} has ${length} tokens, more than ${limit}`);
  }
  const sequence = new Int32Array(length);
  sequence.set(prompt);
  sequence.set(completion, prompt.length);
  return sequence;
}
