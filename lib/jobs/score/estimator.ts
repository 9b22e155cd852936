// What scored samples give an estimator, and whether the data can feed it.
import {
  type AdvantageOptions,
  checkNeeds as checkEach,
  createEstimator,
  type Estimator,
  isDefaultAdvantage,
  type Need,
  refusal,
  type Sample,
} from '../../advantages/estimator.js';
import { readNumbers } from '../../data/logs/cells.js';
import type { LoggedSample, ScoreColumn } from '../../data/logs/sample.js';
import { afterReasoning } from '../../envs/reasoning.js';
import { markedLatex } from '../../envs/rewards/math/final-latex.js';
import { givenNumber, soleNumber } from '../../envs/rewards/math/final-number.js';
import { normalize } from '../../envs/rewards/math/latex.js';
import { plainText } from '../../envs/rewards/math/quantity.js';
import type { Episode } from '../../rollout/episode.js';

/** A sample on its way to a row. */
export interface Scored extends Episode {
  logged: LoggedSample;
  extra: Record<ScoreColumn, unknown>;
}

type Choice = { advantage: string; advantageOptions: AdvantageOptions };

const REMEDIES: Partial<Record<Need, string>> = {
  rewards: 'give `env`, or a column named reward (`map: reward=COLUMN`)',
  tokens: 'give `model`, or a column named completion_ids',
  logprobs: 'give `model`',
  entropy: 'give `model`',
  ref_logprobs: 'give `refModel`',
  behavior: 'give `behaviorModel`, or a column named logprobs',
  logged_values: 'give a column named values (`map: values=COLUMN`)',
  cuts: 'rows do not record them',
  tracker: 'coppice train applies it',
};

export function checkNeeds(estimator: Estimator, has: Partial<Record<Need, boolean>>): void {
  checkEach(estimator, (need) => (has[need] === false ? REMEDIES[need] : undefined));
}

/** `isOptional`: the job goes without advantages if it has no rewards. */
export function scoreEstimator({ advantage, advantageOptions }: Choice): Estimator & { isOptional: boolean } {
  const estimator = createEstimator(advantage, advantageOptions);
  checkNeeds(estimator, { tracker: false, cuts: false });
  if (estimator.scope === 'batch' && estimator.columns.length > 0)
    throw refusal(advantage, 'needs columns of the input over the whole run, which has only the stored rows');
  return { ...estimator, isOptional: isDefaultAdvantage(advantage, advantageOptions) };
}

type Source = Sample & {
  text: string;
  finishReason: string | null;
  samplingLogprobs: unknown;
  extra: Record<string, unknown>;
  logged?: LoggedSample;
};

/** Only what the estimator needs, since a whole run's samples may be in memory. */
export function toSample(source: Source, { needs, columns: inputColumns }: Estimator): Sample {
  const { taskId, sample, parent, forkAt, lossMask, completionIds, logprobs, entropy, extra, logged } =
    source;
  // Where filters or penalties changed the draw, only the sampler's own are its probabilities.
  const behavior = source.samplingLogprobs ?? extra.behavior_logprobs ?? extra.logged_logprobs;
  const lists = { behavior, ref_logprobs: extra.ref_logprobs, logged_values: extra.logged_values };
  const columns: Sample['columns'] = {};
  for (const need of needs) {
    const list = lists[need as keyof typeof lists] as ArrayLike<number> | null | undefined;
    if (list) columns[need] = Float32Array.from(list);
  }
  if (logged) for (const name of inputColumns) columns[name] = readNumbers(logged, name);
  const ownReward = source.finishReason === 'error' ? null : 0;
  return {
    ...{ taskId, sample, parent, forkAt, lossMask, completionIds, logprobs, entropy, columns },
    ...{ turns: source.turns, progress: source.progress, rewardParts: source.rewardParts },
    reward: needs.includes('rewards') ? source.reward : ownReward,
    answer: needs.includes('answers') ? answerLabel(source.text) : undefined,
  };
}

/** A label that equal final answers share: 0.5 and 1/2 do. Empty when the text states none. */
export function answerLabel(completion: string): string {
  const text = afterReasoning({ text: completion });
  const stated = markedLatex(text, true);
  const number = stated?.within === 'box' ? soleNumber(plainText(stated.latex)) : givenNumber(text);
  if (!number) return stated ? normalize(stated.latex).replace(/\s/g, '') : '';
  let [a, b] = [number.numerator, number.denominator];
  while (b !== 0n) [a, b] = [b, a % b];
  const divisor = a < 0n === number.denominator < 0n ? a : -a;
  return `${number.numerator / divisor}/${number.denominator / divisor}`;
}
