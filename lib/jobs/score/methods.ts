// The estimators that a rollout refuses and a log can feed.
import * as advantages from '../../advantages/index.js';
import * as check from '../../core/check.js';
import type { AdvantageOptions } from '../../rollout/advantage.js';
import type { Batch } from './batch.js';

/** Lists that a scored row holds, one entry for each token. 'behavior' is --behavior-model's logprobs, else the log's. */
export const TOKEN_INPUTS = ['logprobs', 'entropy', 'ref_logprobs', 'behavior', 'logged_values'] as const;

export interface Method {
  /** It takes statistics over all the rows of the run. */
  isOfRun?: boolean;
  /** It makes rewards of its own. */
  isLabelFree?: boolean;
  needs?: readonly ('tokens' | 'turns' | 'parts' | 'answers' | (typeof TOKEN_INPUTS)[number])[];
  /** Columns of the input, with a number for each row or a list for its tokens. */
  columns?: readonly string[];
  /** One advantage for each row, or one for each token of each. */
  run(batch: Batch, options: AdvantageOptions): Float32Array | Float32Array[];
}

const ofRun = (estimate: (input: Batch['grouped'], options: object) => Float32Array): Method => ({
  isOfRun: true,
  run: (batch, options) => estimate(batch.grouped, options),
});

/** For the methods that only give rewards, which their papers then train on with GRPO. */
export function thenGrpo(
  traits: Omit<Method, 'run'>,
  reward: (batch: Batch, options: object) => Float32Array,
): Method {
  return {
    ...traits,
    run(batch, options) {
      const rewards = reward(batch, options).map((value, i) =>
        Number.isNaN(batch.rewards[i]) ? NaN : value,
      );
      return advantages.grpo({ rewards, groups: batch.groups });
    },
  };
}

function penalised(batch: Batch, options: object): Float32Array {
  const [logprobs, refLogprobs] = [batch.perToken('logprobs'), batch.perToken('ref_logprobs')];
  return advantages.klInReward(
    { ...batch.packed, rewards: batch.tokenRewards, logprobs, refLogprobs },
    options,
  );
}

/** From rewards for each token. A row without tokens keeps its own. */
export function rowSums(batch: Batch, rewards: Float32Array): Float32Array {
  return Float32Array.from(batch.split(rewards), (row, i) =>
    batch.rows[i].mask?.includes(1) ? row.reduce((sum, reward) => sum + reward, 0) : batch.rewards[i],
  );
}

/** For the methods that take rewards for each token, from which `klCoefficient` takes the log-ratio to the reference. */
function ofReturns(
  { needs = [], ...traits }: Omit<Method, 'run'>,
  estimate: (
    input: Batch['packed'] & { rewards: Float32Array },
    batch: Batch,
    options: object,
  ) => Float32Array,
) {
  return ({ klCoefficient: coefficient = 0 }: AdvantageOptions): Method => ({
    ...traits,
    needs: ['tokens', ...needs, ...(check.finite('klCoefficient', coefficient as number, 0) > 0 ? KL : [])],
    run(batch, { klCoefficient, ...options }) {
      const rewards = klCoefficient ? penalised(batch, { coefficient }) : batch.tokenRewards;
      return batch.split(estimate({ ...batch.packed, rewards }, batch, options));
    },
  });
}

const KL = ['logprobs', 'ref_logprobs'] as const;
const votes = ({ answers, groups }: Batch) => ({ answers, groups });
const VOTING = { isLabelFree: true, needs: ['answers'] } as const;
const tokens = (batch: Batch) => ({ ...batch.grouped, ...batch.packed });
const budgeted = (batch: Batch) => ({
  ...batch.grouped,
  lengths: batch.lengths,
  budgets: batch.perRow('budget'),
});

/** A function where the options decide what the method needs. It gives undefined to leave it to a rollout's. */
export const METHODS: Record<string, Method | ((options: AdvantageOptions) => Method | undefined)> = {
  litePpo: ofRun(advantages.litePpo),
  gpg: ofRun(advantages.gpg),
  bnpo: ofRun(advantages.bnpo),
  gdpo: ({ batchNormalize, weights }) =>
    batchNormalize === false
      ? undefined
      : {
          isOfRun: true,
          needs: ['parts'],
          run: (batch, options) =>
            advantages.gdpo(
              { groups: batch.groups, parts: batch.parts(Object.keys(weights ?? {})) },
              options,
            ),
        },
  copo: {
    isOfRun: true,
    needs: ['answers'],
    run: (batch, options) => advantages.copo({ ...batch.grouped, ...votes(batch) }, options).advantages,
  },
  reinforcePlusPlusBaseline: {
    isOfRun: true,
    needs: ['tokens'],
    run: (batch, options) =>
      advantages.reinforcePlusPlusBaseline({ ...batch.grouped, lengths: batch.lengths }, options),
  },
  aepoAgentic: {
    isOfRun: true,
    needs: ['tokens', 'entropy'],
    run: (batch, options) =>
      batch.split(advantages.aepoAgentic({ ...tokens(batch), entropy: batch.perToken('entropy') }, options)),
  },
  hapoTokenRedistributed: {
    isOfRun: true,
    needs: ['tokens', 'logprobs', 'entropy', 'behavior'],
    run(batch, options) {
      const [logprobs, entropy, oldLogprobs] = ['logprobs', 'entropy', 'behavior'].map((name) =>
        batch.perToken(name),
      );
      return batch.split(
        advantages.hapoTokenRedistributed({ ...tokens(batch), logprobs, entropy, oldLogprobs }, options),
      );
    },
  },
  empg: { isOfRun: true, needs: ['tokens', 'turns', 'entropy'], run: empg },

  reinforcePlusPlus: ofReturns({ isOfRun: true }, (input, _, options) =>
    advantages.reinforcePlusPlus(input, options),
  ),
  gae: (given) =>
    ofReturns(
      { isOfRun: given.whiten !== false, needs: ['logged_values'] },
      (input, batch, options) =>
        advantages.gae({ ...input, values: batch.perToken('logged_values') }, options).advantages,
    )(given),
  vTrace: ofReturns({ needs: ['logged_values', 'logprobs', 'behavior'] }, (input, batch, options) => {
    const [values, logprobs, behaviorLogprobs] = ['logged_values', 'logprobs', 'behavior'].map((name) =>
      batch.perToken(name),
    );
    return advantages.vTrace({ ...input, values, logprobs, behaviorLogprobs }, options).advantages;
  }),
  remax: ofReturns({ columns: ['greedy_reward'] }, (input, batch, options) =>
    advantages.remax({ ...input, greedyRewards: batch.perRow('greedy_reward') }, options),
  ),
  klInReward: thenGrpo({ needs: ['tokens', ...KL] }, (batch, options) =>
    rowSums(batch, penalised(batch, options)),
  ),

  majorityVote: thenGrpo(VOTING, (batch, options) => advantages.majorityVote(votes(batch), options)),
  empo: thenGrpo(VOTING, (batch, options) => advantages.empo(votes(batch), options)),
  coReward: thenGrpo({ ...VOTING, columns: ['paraphrased'] }, (batch, options) =>
    advantages.coReward(
      { ...votes(batch), paraphrased: Uint8Array.from(batch.perRow('paraphrased')) },
      options,
    ),
  ),
  seedGrpo: {
    needs: ['tokens', 'answers', 'logprobs'],
    run: (batch, options) =>
      advantages.seedGrpo(
        { ...tokens(batch), ...votes(batch), logprobs: batch.perToken('logprobs') },
        options,
      ),
  },
  aer: thenGrpo({ isLabelFree: true, columns: ['candidates', 'rank'] }, (batch, options) => {
    const candidates = batch
      .perRow('candidates')
      .map((count, i) => (Number.isNaN(batch.rewards[i]) ? 1 : count));
    return advantages.aer({ candidates, ranks: batch.perRow('rank') }, options);
  }),

  hbpo: {
    needs: ['tokens'],
    columns: ['budget'],
    run: (batch, options) => advantages.hbpo(budgeted(batch), options),
  },
  hbpoReward: thenGrpo({ needs: ['tokens'], columns: ['budget'] }, (batch, options) =>
    advantages.hbpoReward(budgeted(batch), options),
  ),
  aspo: {
    needs: ['tokens'],
    columns: ['code_position'],
    run: (batch, options) =>
      advantages.aspo(
        { ...batch.grouped, lengths: batch.lengths, codePositions: batch.perRow('code_position') },
        options,
      ),
  },
  hicra: {
    needs: ['tokens'],
    columns: ['planning'],
    run: (batch, options) =>
      batch.split(
        advantages.hicra(
          { ...tokens(batch), planning: Uint8Array.from(batch.perToken('planning')) },
          options,
        ),
      ),
  },
  attentionCredit: {
    needs: ['tokens'],
    columns: ['attention'],
    run: (batch, options) =>
      batch.split(
        advantages.attentionCredit({ ...tokens(batch), scores: batch.perToken('attention') }, options),
      ),
  },
  rlPlus: {
    needs: ['tokens', 'logprobs'],
    columns: ['external'],
    run(batch, options) {
      const input = {
        logprobs: batch.perToken('logprobs'),
        external: Uint8Array.from(batch.perToken('external')),
      };
      return batch.split(advantages.rlPlus({ ...tokens(batch), ...input }, options));
    },
  },
};

/** A step is a turn, and its entropy the mean over the turn's tokens. */
function empg(batch: Batch, options: AdvantageOptions): Float32Array[] {
  const { mask } = batch.packed;
  const perToken = batch.perToken('entropy');
  const offsets = new Int32Array(batch.rows.length + 1);
  const steps = batch.rows.flatMap(({ turnStarts }, i) => {
    const bounds = [0, ...(turnStarts?.slice(1) ?? [])].map((start) => batch.offsets[i] + start);
    const own = bounds
      .map((start, turn) => ({ start, end: bounds[turn + 1] ?? batch.offsets[i + 1] }))
      .filter(({ start, end }) => mask.subarray(start, end).includes(1));
    offsets[i + 1] = offsets[i] + own.length;
    return own;
  });
  const entropy = Float64Array.from(steps, ({ start, end }) => {
    const counted = perToken.subarray(start, end).filter((_, t) => mask[start + t]);
    return counted.reduce((sum, nats) => sum + nats, 0) / counted.length;
  });
  const perStep = advantages.empg({ ...batch.grouped, offsets, entropy }, options);
  const spread = new Float32Array(mask.length);
  for (const [i, { start, end }] of steps.entries()) spread.fill(perStep[i], start, end);
  return batch.split(spread.map((value, t) => (mask[t] ? value : 0)));
}
