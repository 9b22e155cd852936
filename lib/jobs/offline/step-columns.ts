// The columns that `coppice returns` adds. Each has an entry for every step, in the order of the episodes.
import { scan } from '../../advantages/blocks/normalize.js';
import { Sequences } from '../../advantages/math/sequences.js';
import { tabulate, type Vector } from '../../advantages/math/vector.js';
import { aLol, aw, rw, sirius } from '../../advantages/methods/datasets.js';
import { gae, vTrace } from '../../advantages/methods/returns.js';
import { episodeSums } from '../../advantages/off-policy/estimators.js';
import { STEP_CLASSES } from '../../advantages/step-classes.js';
import { CoppiceError } from '../../core/errors.js';
import type { Episodes } from './episodes.js';
import type { Log, Warn } from './log.js';
import type { LogRole } from './roles.js';
import { column, groupsOf, logRatios } from './sample.js';
import { firstStates } from './states.js';

export const ADVANTAGES = ['gae', 'vTrace', 'none'] as const;
export const WEIGHTS = ['rw', 'aw', 'aLol', 'sirius'] as const;
export const BASELINES = ['state', 'value', 'group'] as const;
export const BOOTSTRAPS = ['last-value', 'zero'] as const;

export interface StepOptions {
  gamma: number;
  lambda: number;
  whiten: boolean;
  clipValue: number;
  clipPolicy: number;
  bootstrap: (typeof BOOTSTRAPS)[number];
  weights: (typeof WEIGHTS)[number][];
  temperature: number;
  baseline?: (typeof BASELINES)[number];
  stateColumns?: string[];
}

export interface StepColumn {
  name: string;
  kind: 'int' | 'float';
  values: ArrayLike<number>;
}

export class StepColumns {
  private readonly sequences: Sequences;

  constructor(
    private readonly log: Log,
    private readonly episodes: Episodes,
    /** Of each step. */
    private readonly rewards: Vector,
    private readonly options: StepOptions,
    private readonly warn: Warn,
  ) {
    this.sequences = new Sequences(episodes.offsets);
  }

  returns(): StepColumn[] {
    const { sequences, rewards } = this;
    const { ids } = sequences.rows;
    return [
      { name: 'episode_number', kind: 'int', values: ids },
      { name: 'step_number', kind: 'int', values: ids.map((episode, at) => at - sequences.offsets[episode]) },
      {
        name: 'episode_return',
        kind: 'float',
        values: sequences.spread(episodeSums(rewards, sequences.offsets)),
      },
      { name: 'return_to_go', kind: 'float', values: scan(rewards, this.options.gamma, sequences) },
    ];
  }

  /** V-trace, given the columns of the two policies, and otherwise GAE. */
  async advantages(policies: LogRole[]): Promise<StepColumn[]> {
    const { log, episodes, rewards } = this;
    const { gamma, lambda, whiten, clipValue, clipPolicy } = this.options;
    const values = await column(log, 'value');
    const bootstrap = await this.bootstrap(values);
    const critic = { offsets: episodes.offsets, rewards, values: episodes.pack(values), bootstrap };
    let result: ReturnType<typeof gae>;
    if (policies.length === 0) result = gae(critic, { gamma, lambda, whiten });
    else {
      // Only the difference matters, and a ratio of 0 needs a finite logarithm.
      const logprobs = (await logRatios(log, episodes, policies, this.warn)).map((x) => Math.max(x, -1e30));
      const behaviorLogprobs = new Float64Array(logprobs.length);
      result = vTrace({ ...critic, logprobs, behaviorLogprobs }, { gamma, lambda, clipValue, clipPolicy });
    }
    return [
      { name: 'advantage', kind: 'float', values: result.advantages },
      { name: 'value_target', kind: 'float', values: result.returns },
    ];
  }

  /** The value of the state after each episode. */
  private async bootstrap(values: Vector): Promise<Vector> {
    const { episodes } = this;
    const given = await this.log.sparse('next_value');
    const next = given && episodes.lastOf(given);
    const last = this.options.bootstrap === 'zero' ? undefined : episodes.lastOf(values);
    let guesses = 0;
    const bootstrap = tabulate(episodes.count, (episode) => {
      if (!episodes.isCut[episode]) return 0;
      if (next && !Number.isNaN(next[episode])) return next[episode];
      guesses++;
      return last?.[episode] ?? 0;
    });
    if (guesses > 0 && last) {
      this.warn(
        `${guesses} of ${episodes.count} episodes were cut short and have no next_value; ` +
          'the value of their last step stands in for it (see --bootstrap)',
      );
    }
    return bootstrap;
  }

  async weights(name: (typeof WEIGHTS)[number]): Promise<StepColumn> {
    const described = { name: `weight_${name.toLowerCase()}`, kind: 'float' } as const;
    if (name === 'sirius') {
      const kinds = this.episodes.pack(await column(this.log, 'class'));
      return { ...described, values: sirius({ classes: Array.from(kinds, (kind) => STEP_CLASSES[kind]) }) };
    }
    const shares = this.sequences.spread(await this.stepShares(name));
    // Again in float64: samplers refuse probabilities whose sum is off by float32's rounding.
    const total = shares.reduce((sum, share) => sum + share, 0);
    return { ...described, values: shares.map((share) => share / total) };
  }

  /** For each episode: the probability of each one of its steps. */
  private async stepShares(name: 'rw' | 'aw' | 'aLol'): Promise<Float32Array> {
    const { temperature } = this.options;
    const rewards = episodeSums(this.rewards, this.episodes.offsets);
    const lengths = this.episodes.lengths();
    if (name === 'rw') return rw({ rewards, lengths }, { temperature });
    const baseline = await this.baseline(name);
    if (name === 'aw') return aw({ rewards, lengths, ...baseline }, { temperature });
    // A critic predicts the discounted return.
    const toGo = scan(this.rewards, this.options.gamma, this.sequences);
    const discounted = rewards.map((_, episode) => toGo[this.episodes.offsets[episode]]);
    return aLol({ rewards: discounted, ...baseline }).map((share, episode) => share / lengths[episode]);
  }

  private async baseline(name: 'aw' | 'aLol') {
    const { log, episodes } = this;
    const { baseline, stateColumns } = this.options;
    const allowed = BASELINES.filter(
      (each) => (baseline ?? each) === each && (name === 'aw' || each !== 'state'),
    );
    const states = allowed.includes('state') && (await firstStates(log, episodes, stateColumns));
    if (states) return { firstStates: states };
    const role = allowed.find((each) => log.has(each));
    if (role) {
      const isUsed = new Uint8Array(log.rows);
      for (const offset of episodes.offsets.subarray(0, -1)) isUsed[episodes.rows[offset]] = 1;
      const values = episodes.firstOf(await log.complete(role, (row) => isUsed[row] === 1));
      return role === 'value' ? { values } : { groups: (await groupsOf(log, episodes)).ids };
    }
    const reason =
      allowed.length > 0 ? log.missing(allowed[0], ...allowed.slice(1)).message : 'a value or a group';
    throw new CoppiceError('INVALID_INPUT', `--weights ${name} needs a baseline: ${reason}`);
  }
}
