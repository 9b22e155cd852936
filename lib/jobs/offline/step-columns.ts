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
import { BASELINES, type ReturnsOptions } from './options.js';
import { logRatios } from './policies.js';
import type { LogRole } from './roles.js';
import { firstStates } from './states.js';

export interface StepColumn {
  name: string;
  kind: 'int' | 'float';
  values: ArrayLike<number>;
}

const floats = (name: string, values: ArrayLike<number>): StepColumn => ({ name, kind: 'float', values });

export class StepColumns {
  private readonly sequences: Sequences;

  constructor(
    private readonly episodes: Episodes,
    /** Of each step. */
    private readonly rewards: Vector,
    private readonly options: ReturnsOptions,
  ) {
    this.sequences = new Sequences(episodes.offsets);
  }

  returns(): StepColumn[] {
    const { sequences, rewards } = this;
    const { ids } = sequences.rows;
    return [
      { name: 'episode_number', kind: 'int', values: ids },
      { name: 'step_number', kind: 'int', values: ids.map((episode, at) => at - sequences.offsets[episode]) },
      floats('episode_return', sequences.spread(episodeSums(rewards, sequences.offsets))),
      floats('return_to_go', scan(rewards, this.options.gamma, sequences)),
    ];
  }

  /** V-trace, given the columns of the two policies, and otherwise GAE. */
  async advantages(policies: LogRole[]): Promise<StepColumn[]> {
    const { episodes, rewards } = this;
    const { gamma, lambda, whiten, clipValue, clipPolicy } = this.options;
    const values = await episodes.steps('value');
    const bootstrap = await this.bootstrap(values);
    const critic = { offsets: episodes.offsets, rewards, values, bootstrap };
    let result: ReturnType<typeof gae>;
    if (policies.length === 0) result = gae(critic, { gamma, lambda, whiten });
    else {
      // Only the difference matters, and a ratio of 0 needs a finite logarithm.
      const logprobs = (await logRatios(episodes, policies)).map((x) => Math.max(x, -1e30));
      const behaviorLogprobs = new Float64Array(logprobs.length);
      result = vTrace({ ...critic, logprobs, behaviorLogprobs }, { gamma, lambda, clipValue, clipPolicy });
    }
    return [floats('advantage', result.advantages), floats('value_target', result.returns)];
  }

  /** The value of the state after each episode. */
  private async bootstrap(values: Vector): Promise<Vector> {
    const { episodes } = this;
    const given = await episodes.log.sparse('next_value');
    const next = given && episodes.atLastSteps(given);
    const standsIn = this.options.bootstrap === 'last-value';
    let guesses = 0;
    const bootstrap = tabulate(episodes.count, (episode) => {
      if (!episodes.isCut[episode]) return 0;
      if (next && !Number.isNaN(next[episode])) return next[episode];
      guesses++;
      return standsIn ? values[episodes.offsets[episode + 1] - 1] : 0;
    });
    if (guesses > 0 && standsIn) {
      episodes.log.warn(
        `${guesses} of ${episodes.count} episodes were cut short and have no next_value; ` +
          'the value of their last step stands in for it (see `bootstrap`)',
      );
    }
    return bootstrap;
  }

  async weights(name: ReturnsOptions['weights'][number]): Promise<StepColumn> {
    const column = `weight_${name.toLowerCase()}`;
    if (name === 'sirius') {
      const kinds = await this.episodes.steps('class');
      return floats(column, sirius({ classes: Array.from(kinds, (kind) => STEP_CLASSES[kind]) }));
    }
    const shares = this.sequences.spread(await this.stepShares(name));
    // Again in float64: samplers refuse probabilities whose sum is off by float32's rounding.
    const total = shares.reduce((sum, share) => sum + share, 0);
    const probabilities = shares.map((share) => share / total);
    return floats(column, probabilities);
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
    const { episodes } = this;
    const { log } = episodes;
    const { baseline } = this.options;
    const allowed = BASELINES.filter(
      (each) => (baseline ?? each) === each && (name === 'aw' || each !== 'state'),
    );
    const states = allowed.includes('state') && (await firstStates(episodes));
    if (states) return { firstStates: states };
    const role = allowed.find((each) => log.has(each));
    if (role) {
      const isUsed = new Uint8Array(log.rows);
      for (const offset of episodes.offsets.subarray(0, -1)) isUsed[episodes.rows[offset]] = 1;
      const values = episodes.atFirstSteps(await log.complete(role, (row) => isUsed[row] === 1));
      return role === 'value' ? { values } : { groups: (await episodes.groups()).ids };
    }
    const reason =
      allowed.length > 0 ? log.missing(allowed[0], ...allowed.slice(1)).message : 'a value or a group';
    throw new CoppiceError('INVALID_INPUT', `\`weights: ${name}\` needs a baseline: ${reason}`);
  }
}
