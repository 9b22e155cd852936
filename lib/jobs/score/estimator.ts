// Which estimator a scoring job applies, when, and whether the data can feed it.

import * as check from '../../core/check.js';
import { CoppiceError } from '../../core/errors.js';
import { cellNamed } from '../../data/columns.js';
import { floatsIn, itemIn } from '../../data/logs/cells.js';
import type { LoggedSample, ScoreColumn } from '../../data/logs/sample.js';
import type { NewRow } from '../../data/run/columns.js';
import {
  type AdvantageOptions,
  DEFAULT_ADVANTAGE,
  ESTIMATOR_NAMES,
  estimatorOf,
} from '../../rollout/advantage.js';
import type { Episode } from '../../rollout/episode.js';
import { toRow } from '../episode-row.js';
import { answerIn, Batch, type Evidence } from './batch.js';
import { METHODS, type Method, TOKEN_INPUTS } from './methods.js';

export interface AdvantageFlags {
  advantage: string;
  advantageOptions: AdvantageOptions;
  /** From an environment or from the log. Default true. */
  hasRewards?: boolean;
}

/** A sample on its way to a row. */
export interface Scored extends Episode {
  logged: LoggedSample;
  extra: Record<ScoreColumn, unknown>;
}

export type Need = NonNullable<Method['needs']>[number] | 'rewards';

export interface ScoreEstimator {
  needs: readonly Need[];
  /** Input columns that every row must have. */
  columns: readonly string[];
  /** Set if the advantages wait for the whole run. */
  ofRun: Method | undefined;
  ofGroup(samples: readonly Scored[], seed: () => number): readonly Episode[];
}

/** What those of a rollout's estimators need that read more than rewards. */
const ROLLOUT_NEEDS: [Need[], string[]][] = [
  [['tokens'], ['opo', 'grpoLead', 'hapoToken', 'apoAsymmetric', 'dapoOverlong', 'gigpo']],
  [['tokens'], ['treeGrpo', 'treePo', 'treeRl', 'segmentPo', 'segmentPoChain']],
  [
    ['tokens', 'logprobs'],
    ['xrpo', 'drpo'],
  ],
  [['tokens', 'entropy'], ['gtpoTrajectory']],
];

const REMEDIES: Partial<Record<Need, string>> = {
  rewards: 'rewards: give --env, or a column named reward (--map reward=COLUMN)',
  tokens: 'token ids: give --model, or a column named completion_ids',
  logprobs: "the policy's logprobs: give --model",
  entropy: "the policy's entropy: give --model",
  ref_logprobs: 'a reference model: give --ref-model',
  behavior: "the behaviour policy's logprobs: give --behavior-model, or a column named logprobs",
  logged_values: "a critic's value for each token: give a column named values (--map values=COLUMN)",
};

/** Checks the name and the options at once, and not at the first group. */
export function scoreEstimator({
  advantage,
  advantageOptions: options,
  hasRewards = true,
}: AdvantageFlags): ScoreEstimator {
  const entry = Object.hasOwn(METHODS, advantage) ? METHODS[advantage] : undefined;
  const method = typeof entry === 'function' ? entry(options) : entry;
  if (!method) return ofRollout(advantage, options, hasRewards);
  method.run(new Batch([]), options);

  const { needs = [], columns = [], isOfRun, isLabelFree } = method;
  return {
    needs: isLabelFree ? needs : ['rewards', ...needs],
    columns,
    ofRun: isOfRun ? method : undefined,
    ofGroup: (samples) => (isOfRun ? samples : applyMethod(method, samples, options)),
  };
}

/** The samples of a task are adjacent. */
export function applyMethod(method: Method, samples: readonly Scored[], options: AdvantageOptions): Scored[] {
  const { columns = [], isLabelFree } = method;
  const rows = samples.map((sample) => {
    const evidence = evidenceOf(Object.assign(toRow(sample), sample.extra), method);
    for (const name of columns) evidence.cells = { ...evidence.cells, [name]: inputOf(sample.logged, name) };
    return isLabelFree ? { ...evidence, reward: sample.finishReason === 'error' ? null : 0 } : evidence;
  });
  const result = method.run(new Batch(rows), options);
  return samples.map((sample, i) =>
    Array.isArray(result) ? { ...sample, tokenAdvantages: result[i] } : { ...sample, advantage: result[i] },
  );
}

function ofRollout(name: string, options: AdvantageOptions, hasRewards: boolean): ScoreEstimator {
  check.oneOf('--advantage', name, [...new Set([...ESTIMATOR_NAMES, ...Object.keys(METHODS)])]);
  if (name === 'brpo') throw refusal(name, 'needs the cuts of a live rollout, which rows do not record');
  const estimate = estimatorOf(name, options, true);
  const needs = ROLLOUT_NEEDS.find(([, names]) => names.includes(name))?.[0] ?? [];
  const isOptional = name === DEFAULT_ADVANTAGE && Object.keys(options).length === 0;
  return {
    needs: isOptional ? [] : ['rewards', ...needs],
    columns: [],
    ofRun: undefined,
    ofGroup(samples, seed) {
      if (!hasRewards) return samples;
      if (needs.length < 2) return estimate(samples, name === 'balancedDrop' ? seed() : 0);
      // An error row has no logprobs, and no reward either, so it takes no part.
      const zeros = ({ lossMask }: Episode) => new Float32Array(lossMask.length);
      const filled = samples.map((each) =>
        each.reward === null ? { ...each, logprobs: zeros(each), entropy: zeros(each) } : each,
      );
      return estimate(filled, 0).map(({ advantage, tokenAdvantages }, i) => ({
        ...samples[i],
        advantage,
        tokenAdvantages,
      }));
    },
  };
}

export function checkNeeds(
  name: string,
  { needs }: Pick<ScoreEstimator, 'needs'>,
  has: Partial<Record<Need, boolean>>,
): void {
  const lacking = needs.find((need) => has[need] === false);
  if (lacking) throw refusal(name, `needs ${REMEDIES[lacking]}`);
}

/** Throws INVALID_INPUT naming the field. */
export function inputOf({ task, item }: Pick<LoggedSample, 'task' | 'item'>, name: string): number[] {
  const whole = cellNamed(task, name);
  const cell =
    item !== undefined && Array.isArray(whole?.value) ? itemIn(whole, item, whole.value.length) : whole;
  if (cell) return floatsIn(cell);
  throw new CoppiceError('INVALID_INPUT', `--advantage needs a value in the column '${name}'`);
}

/** The columns of a stored row that `evidenceOf` reads. */
export function columnsFor({ needs = [] }: Method): string[] {
  const others: Partial<Record<Need, string[]>> = {
    tokens: ['loss_mask'],
    parts: ['reward_parts'],
    answers: ['text'],
    behavior: ['sampling_logprobs', 'behavior_logprobs', 'logged_logprobs'],
  };
  return ['task_id', 'sample', 'reward', ...needs.flatMap((need) => others[need] ?? need)];
}

export function evidenceOf(row: NewRow, { needs = [] }: Method): Evidence {
  const evidence: Evidence = {
    taskId: row.task_id as string,
    sample: row.sample as number,
    reward: row.reward as number | null,
  };
  if (needs.includes('tokens')) evidence.mask = Uint8Array.from(row.loss_mask as number[]);
  if (needs.includes('parts')) evidence.parts = row.reward_parts as Evidence['parts'];
  if (needs.includes('answers')) evidence.answer = answerIn(row.text as string);
  if (needs.includes('turns'))
    evidence.turnStarts = (row.turns as { start: number }[] | null)?.map(({ start }) => start);
  for (const name of TOKEN_INPUTS.filter((name) => needs.includes(name))) {
    // Where filters or penalties changed the draw, only the sampler's own are its probabilities.
    const behavior = row.sampling_logprobs ?? row.behavior_logprobs ?? row.logged_logprobs;
    const values = (name === 'behavior' ? behavior : row[name]) as number[] | null;
    evidence.cells = { ...evidence.cells, [name]: values && Float32Array.from(values) };
  }
  return evidence;
}

function refusal(name: string, reason: string): CoppiceError {
  return new CoppiceError('INVALID_ARGUMENT', `--advantage: '${name}' ${reason}`);
}
