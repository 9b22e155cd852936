// The columns that `coppice returns` adds. Each has an entry for every step, in the order of the episodes.
import { scan } from '../../advantages/blocks/normalize.js';
import { Sequences } from '../../advantages/math/sequences.js';
import { sum, tabulate, type Vector } from '../../advantages/math/vector.js';
import { aLol, aw, gae, rw, sirius, vTrace } from '../../advantages/methods/index.js';
import { episodeSums } from '../../advantages/off-policy/estimators.js';
import { STEP_CLASSES } from '../../advantages/step-classes.js';
import { badInput } from '../../text/record.js';
import type { Episodes } from './episodes.js';
import { BASELINES, type ReturnsOptions } from './options.js';
import { logRatios } from './policies.js';
import type { LogRole } from './roles.js';
import { firstStates } from './states.js';

export type StepColumns = Record<string, Int32Array | Float32Array | Vector>;
type Weight = ReturnsOptions['weights'][number];

export function returnColumns(episodes: Episodes, { gamma }: ReturnsOptions): StepColumns {
  const { offsets } = episodes;
  const [rewards, sequences] = [episodes.values('reward'), new Sequences(offsets)];
  return {
    episode_number: sequences.rows.ids,
    step_number: sequences.rows.ids.map((episode, at) => at - offsets[episode]),
    episode_return: sequences.spread(episodeSums(rewards, offsets)),
    return_to_go: scan(rewards, gamma, sequences),
  };
}

/** V-trace, given the columns of the two policies, and otherwise GAE. */
export function advantageColumns(
  episodes: Episodes,
  policies: LogRole[],
  options: ReturnsOptions,
): StepColumns {
  const { gamma, lambda, whiten, clipValue, clipPolicy } = options;
  const [rewards, values] = [episodes.values('reward'), episodes.values('value')];
  const bootstrap = valuesAfter(episodes, values, options.bootstrap === 'last-value');
  const critic = { offsets: episodes.offsets, rewards, values, bootstrap };
  // Only the difference matters, and a ratio of 0 needs a finite logarithm.
  const logprobs = policies.length > 0 && logRatios(episodes, policies).map((x) => Math.max(x, -1e30));
  const offPolicy = logprobs && { ...critic, logprobs, behaviorLogprobs: logprobs.map(() => 0) };
  const { advantages, returns } = offPolicy
    ? vTrace(offPolicy, { gamma, lambda, clipValue, clipPolicy })
    : gae(critic, { gamma, lambda, whiten });
  return { advantage: advantages, value_target: returns };
}

/** The value of the state after each episode. */
function valuesAfter(
  { log, rows, offsets, count, isCut }: Episodes,
  values: Vector,
  mayGuess: boolean,
): Vector {
  const given = log.sparse('next_value');
  let guesses = 0;
  const after = tabulate(count, (episode) => {
    const last = offsets[episode + 1] - 1;
    if (!isCut[episode]) return 0;
    if (given && !Number.isNaN(given[rows[last]])) return given[rows[last]];
    guesses++;
    return mayGuess ? values[last] : 0;
  });
  if (guesses > 0 && mayGuess) {
    const guess = 'the value of their last step stands in for it (see `bootstrap`)';
    log.warn(`${guesses} of ${count} episodes were cut short and have no next_value; ${guess}`);
  }
  return after;
}

export async function weightColumn(episodes: Episodes, name: Weight, options: ReturnsOptions) {
  if (name === 'sirius')
    return sirius({ classes: Array.from(episodes.values('class'), (kind) => STEP_CLASSES[kind]) });
  const shares = new Sequences(episodes.offsets).spread(await stepShares(episodes, name, options));
  // Again in float64: samplers refuse probabilities whose sum is off by float32's rounding.
  const total = sum(shares);
  return shares.map((share) => share / total);
}

/** For each episode: the probability of each one of its steps. */
async function stepShares(episodes: Episodes, name: Weight, options: ReturnsOptions): Promise<Float32Array> {
  const { offsets, count } = episodes;
  const { temperature, gamma } = options;
  const perStep = episodes.values('reward');
  const rewards = episodeSums(perStep, offsets);
  const lengths = tabulate(count, (episode) => offsets[episode + 1] - offsets[episode]);
  if (name === 'rw') return rw({ rewards, lengths }, { temperature });
  const baseline = await findBaseline(episodes, name, options);
  if (name === 'aw') return aw({ rewards, lengths, ...baseline }, { temperature });
  // A critic predicts the discounted return.
  const toGo = scan(perStep, gamma, new Sequences(offsets));
  const discounted = tabulate(count, (episode) => toGo[offsets[episode]]);
  return aLol({ rewards: discounted, ...baseline }).map((share, episode) => share / lengths[episode]);
}

async function findBaseline(episodes: Episodes, name: Weight, { baseline }: ReturnsOptions) {
  const { log, firstRows } = episodes;
  const allowed = (baseline ? [baseline] : BASELINES).filter((each) => name === 'aw' || each !== 'state');
  const states = allowed.includes('state') && (await firstStates(episodes));
  if (states) return { firstStates: states };
  const role = allowed.find((each) => log.has(each));
  if (!role) {
    const reason = allowed[0] ? log.missing(allowed[0], ...allowed.slice(1)).message : 'a value or a group';
    throw badInput(`\`weights: ${name}\` needs a baseline: ${reason}`);
  }
  const episodeAt = episodes.placesIn(firstRows);
  log.complete(role, (row) => episodeAt[row] >= 0);
  return role === 'value' ? { values: episodes.values(role, firstRows) } : { groups: episodes.groups().ids };
}
