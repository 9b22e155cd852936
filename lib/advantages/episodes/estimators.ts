// The estimators that a rollout or a learner can apply. Each sees one task's episodes and nothing else, so a row never
// depends on which tasks ran beside it, or on where a run was resumed.

import * as check from '../../core/check.js';
import { CoppiceError, invalid } from '../../core/errors.js';
import * as advantages from '../index.js';
import { GroupInputs } from './group-inputs.js';
import { type AdvantageOptions, estimateOf, type Rated } from './rated.js';
import * as treeMethods from './tree-methods.js';

export type { AdvantageOptions };

/** Fills in the advantages of one task's episodes. `seed` is the task's. */
type Estimator = <Episode extends Rated>(episodes: readonly Episode[], seed: number) => Episode[];

/** Gives one advantage for each episode, or one for each token of each. */
type Method = (group: GroupInputs, options: AdvantageOptions, seed: number) => Float32Array | Float32Array[];

function ofRewards(estimate: (input: GroupInputs['rows'], options: object) => Float32Array): Method {
  return (group, options) => estimate(group.rows, options);
}

function ofLogprobs(estimate: typeof advantages.xrpo | typeof advantages.drpo): Method {
  return (group, options) => estimate({ ...group.packed(), logprobs: group.perToken('logprobs') }, options);
}

/** For the methods that only change the rewards, which their papers then train on with GRPO or PPO. */
function thenGrpo(reshape: (group: GroupInputs, options: object) => Float32Array): Method {
  return (group, options) => advantages.grpo({ ...group.rows, rewards: reshape(group, options) });
}

const METHODS = {
  grpo: ofRewards(advantages.grpo),
  drGrpo: ofRewards(advantages.drGrpo),
  rloo: ofRewards(advantages.rloo),
  opo: ofRewards(advantages.opo),
  ngrpo: ofRewards(advantages.ngrpo),
  pshw: ofRewards(advantages.pshw),
  grpoLead: ofRewards(advantages.grpoLead),
  passAtK: ofRewards(advantages.passAtK),
  passAtKBest: ofRewards(advantages.passAtKBest),
  poppy: ofRewards(advantages.poppy),
  hapoToken: ofRewards(advantages.hapoToken),
  apoAsymmetric: ofRewards(advantages.apoAsymmetric),
  xrpo: ofLogprobs(advantages.xrpo),
  drpo: ofLogprobs(advantages.drpo),
  wco: thenGrpo((group, options) => advantages.wco({ parts: group.parts() }, options)),
  uwo: thenGrpo((group, options) => advantages.uwo({ parts: group.parts() }, options)),
  dapoOverlong: thenGrpo((group, options) => advantages.dapoOverlong(group.rows, options)),
  balancedDrop: (group, options, seed) =>
    advantages.balancedDrop(group.rows, { seed, ...options }).advantages,
  gdpo(group, options) {
    if (options.batchNormalize !== false)
      throw refusal('gdpo', `${NEEDS_BATCH}, unless batchNormalize is false`);
    // A group in which no reward had some part still has a column for it.
    const parts = group.parts(Object.keys(options.weights ?? {}));
    return advantages.gdpo({ ...group.rows, parts }, options);
  },
  gtpoTrajectory(group, options) {
    const input = { ...group.packed(), tokens: group.tokens(), entropy: group.perToken('entropy') };
    // Its loss is linear in both, so a row needs only their product.
    const { advantages: perToken, weights } = advantages.gtpoTrajectory(input, options);
    const products = perToken.map((advantage, t) => advantage * weights[t] + 0);
    return group.episodes.map((_, i) => products.slice(group.offsets[i], group.offsets[i + 1]));
  },
  ...treeMethods,
} satisfies Record<string, Method>;

export type AdvantageName = keyof typeof METHODS;
export const DEFAULT_ADVANTAGE = 'grpo';

const NEEDS_BATCH = 'takes statistics over the whole batch, so a row would depend on the tasks run beside it';

const REFUSALS: [reason: string, names: (keyof typeof advantages)[]][] = [
  [
    NEEDS_BATCH,
    [
      'litePpo',
      'gpg',
      'bnpo',
      'copo',
      'reinforcePlusPlus',
      'reinforcePlusPlusBaseline',
      'aepoAgentic',
      'empg',
      'hapoTokenRedistributed',
    ],
  ],
  [
    'keeps state from one training step to the next',
    [
      'dcpo',
      'riskPo',
      'hapoHistory',
      'singleStream',
      'singleStreamWarmUp',
      'singleStreamPriority',
      'adaptiveKlInReward',
    ],
  ],
  ['needs a measure of how episodes differ', ['polychromic']],
  ['needs a critic, a reference model or a greedy rollout', ['gae', 'vTrace', 'klInReward', 'remax']],
  ['needs the answers, parsed from the text', ['majorityVote', 'coReward', 'empo', 'seedGrpo', 'aer']],
  [
    'needs marks or budgets that a rollout does not record',
    ['hicra', 'attentionCredit', 'rlPlus', 'aspo', 'hbpo', 'hbpoReward'],
  ],
  [
    'weighs or measures a whole data set, as `coppice returns` does',
    ['rw', 'aw', 'aLol', 'sirius', 'tq', 'saco'],
  ],
  ['chooses rows and gives no advantages', ['dynamicSampling', 'restGrpo', 'pfPpo', 'pfPpoResample']],
];

/** Those that are refused too. */
export const ESTIMATOR_NAMES = [...Object.keys(METHODS), ...REFUSALS.flatMap(([, names]) => names)];

function refusal(name: string, reason: string): CoppiceError {
  const orScore = reason.startsWith(NEEDS_BATCH) ? ', or give the run to coppice score' : '';
  return new CoppiceError(
    'INVALID_ARGUMENT',
    `advantage: '${name}' ${reason}. Call advantages.${name} on the finished rows${orScore}`,
  );
}

/** Checks the name and the options at once, and not at the first group. */
export function episodeEstimator(name: string, options: AdvantageOptions): Estimator {
  const refused = REFUSALS.find(([, names]) => names.some((known) => known === name));
  if (refused) throw refusal(name, refused[0]);
  const method: Method = METHODS[check.oneOf('advantage', name, Object.keys(METHODS) as AdvantageName[])];
  check.options('advantageOptions', options, Object.keys(options ?? {}));
  method(new GroupInputs([]), options, 0);

  return (episodes, seed) => {
    const isLinked = name in treeMethods && episodes.some(({ parent }) => parent !== null);
    if (isLinked && new Set(episodes.map(({ sample }) => sample)).size < episodes.length)
      throw invalid(
        'episodes',
        `a group for each rollout of a task, since '${name}' follows their links`,
        'one for several',
      );
    const result = method(new GroupInputs(episodes), options, seed);
    const size = episodes.filter(({ reward }) => reward !== null).length;
    return episodes.map((episode, i) => {
      const rated = Array.isArray(result)
        ? {
            ...episode,
            advantage: null,
            tokenAdvantages: result[i].map((value, t) => (episode.lossMask[t] ? value : 0)),
          }
        : { ...episode, advantage: result[i], tokenAdvantages: null };
      return { ...rated, estimate: estimateOf(rated, { name, options, seed, size }) };
    });
  };
}
