// Advantages for the batch of a step: a rollout's estimators, those of `coppice score`, and those with state.
import type { Tracker } from '../advantages/index.js';
import * as advantages from '../advantages/index.js';
import * as check from '../core/check.js';
import { Batch } from '../jobs/score/batch.js';
import { applyMethod, type Need, type Scored, scoreEstimator } from '../jobs/score/estimator.js';
import { type Method, rowSums, thenGrpo } from '../jobs/score/methods.js';
import { type AdvantageOptions, estimatorOf } from '../rollout/advantage.js';
import type { Episode } from '../rollout/episode.js';
import type { TrainJob } from './options.js';

/** The episodes that are compared with each other. */
export interface Group {
  /** Names the task from step to step. */
  label: string;
  seed: number;
  samples: Scored[];
}

export interface TrainEstimator {
  needs: readonly Need[];
  /** Input columns that every row must have. */
  columns: readonly string[];
  /** The episodes of each group. It updates the tracker. */
  estimate(groups: readonly Group[], tracker: Tracker): (readonly Episode[])[];
}

/** The tracker, and each row's label in it. */
interface Memory {
  tracker: Tracker;
  groups: string[];
}

const OWN_METHODS: Record<string, (memory: Memory) => Method> = {
  reward: () => ({
    run({ rewards }, options) {
      const { baseline = 0 } = check.options('advantageOptions', options, ['baseline']);
      const subtracted = check.finite('baseline', baseline as number);
      return Float32Array.from(rewards, (reward) => (Number.isNaN(reward) ? 0 : reward - subtracted));
    },
  }),
  dcpo: (memory) => ({ run: ({ rewards }, options) => advantages.dcpo({ rewards, ...memory }, options) }),
  singleStream: (memory) => ({
    run: ({ rewards }, options) => advantages.singleStream({ rewards, ...memory }, options),
  }),
  riskPo: ({ tracker }) => ({
    run: ({ grouped }, options) => advantages.riskPo({ ...grouped, tracker }, options),
  }),
  hapoHistory: (memory) =>
    thenGrpo({ needs: ['tokens'] }, ({ rewards, lengths }, options) =>
      advantages.hapoHistory({ rewards, lengths, ...memory }, options),
    ),
  adaptiveKlInReward: ({ tracker }) =>
    thenGrpo({ needs: ['tokens', 'logprobs', 'ref_logprobs'] }, (batch, options) => {
      const [logprobs, refLogprobs] = [batch.perToken('logprobs'), batch.perToken('ref_logprobs')];
      const input = { ...batch.packed, rewards: batch.tokenRewards, logprobs, refLogprobs, tracker };
      return rowSums(batch, advantages.adaptiveKlInReward(input, options));
    }),
};

/** The papers' lengths are thousands of tokens, which a shorter limit would never reach. */
function lengthOptions({
  advantage,
  advantageOptions,
  maxTokens,
  maxEpisodeTokens,
}: TrainJob): AdvantageOptions {
  const { maxLength = maxEpisodeTokens ?? maxTokens } = advantageOptions;
  if (advantage === 'dapoOverlong') return { maxLength, buffer: Math.ceil(Number(maxLength) / 5) };
  return advantage === 'drpo' ? { maxLength } : {};
}

/** Checks the name and the options at once, and not at the first step. */
export function trainEstimator(job: TrainJob, isOnline: boolean): TrainEstimator {
  const { advantage } = job;
  const options = { ...lengthOptions(job), ...job.advantageOptions };
  const overBatch = (method: Method, groups: readonly Group[]) => {
    const samples = groups.flatMap(({ samples }, i) =>
      samples.map((each) => ({ ...each, taskId: String(i) })),
    );
    const all = applyMethod(method, samples, options);
    return groups.map(({ samples: { length } }) => all.splice(0, length));
  };

  if (Object.hasOwn(OWN_METHODS, advantage)) {
    const methodOf = OWN_METHODS[advantage];
    const probe = methodOf({ tracker: advantages.blocks.tracker(), groups: [] });
    probe.run(new Batch([]), options);
    return {
      needs: ['rewards', ...(probe.needs ?? [])],
      columns: [],
      estimate(groups, tracker) {
        const labels = groups.flatMap(({ label, samples }) => samples.map(() => label));
        return overBatch(methodOf({ tracker, groups: labels }), groups);
      },
    };
  }
  if (advantage === 'brpo' && isOnline) {
    const estimate = estimatorOf(advantage, options, true);
    return {
      needs: ['rewards'],
      columns: [],
      estimate: (groups) => groups.map(({ samples, seed }) => estimate(samples, seed)),
    };
  }
  const { needs, columns, ofRun, ofGroup } = scoreEstimator({ advantage, advantageOptions: options });
  return {
    // A scoring job may go without advantages, so the default estimator declares no needs.
    needs: needs.length === 0 && columns.length === 0 ? ['rewards'] : needs,
    columns,
    estimate: (groups) =>
      ofRun ? overBatch(ofRun, groups) : groups.map(({ samples, seed }) => ofGroup(samples, () => seed)),
  };
}
