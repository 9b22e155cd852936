// A 95% interval for a policy's value. The normal one fails when a log lacks the rare large weights, since it then
// shows neither their value nor their variance. But weights average 1, so what they lack of that is what the policy
// does outside the log. Each end of the interval gives that share the worst or the best reward.
import type { Groups } from '../math/groups.js';
import { moments, overall, studentQuantile } from '../math/statistics.js';
import type { Vector } from '../math/vector.js';
import { mean, selfNormalized, standardError, type Terms } from './estimate.js';
import { effectiveSize, weightStatistics } from './weights.js';

export type Interval =
  { interval: [low: number, high: number]; noInterval: null } | { interval: null; noInterval: string };

export const noInterval = (reason: string): Interval => ({ interval: null, noInterval: reason });

const FEWEST_DRAWS = 10;
/** From this effective number of draws on, the weights' own mean and variance can be believed. */
const MANY_DRAWS = 100;
/** Then the actions that the log lacks are taken to earn, on average, within this many deviations of the rest. */
const UNSEEN_DEVIATIONS = 2;
/** How far the weights' mean may be from 1, beside four standard errors. */
const TOLERANCE = { below: 0.05, above: 0.001 };
/** Weights whose effective number is a smaller share of the draws have a heavy tail. */
const HEAVY_TAIL = 0.25;

/** `terms` has one step for each episode, and the weights as they are. `returns` are the discounted rewards. */
export function valueInterval(
  terms: Terms,
  returns: Vector,
  groups: Groups | undefined,
  lacksSupport: boolean,
): Interval {
  const { baselines, residuals, logWeights } = terms;
  const draws = groups?.count ?? returns.length;
  const { logMean } = weightStatistics(logWeights);
  const shares = logWeights.map((logWeight) => Math.exp(logWeight - logMean) || 0);
  // The episodes of a group add their weights.
  const ess = effectiveSize(groups ? moments(shares, groups).sum : shares) + 1e-9 || 0;
  const average = Math.exp(logMean);
  const averageError = average * standardError(mean(shares).influences, groups);
  const allowed = 4 * averageError + (average < 1 ? TOLERANCE.below : TOLERANCE.above);
  if (ess < FEWEST_DRAWS)
    return noInterval(`the log is worth ${ess.toFixed(1)} independent draws, and one needs ${FEWEST_DRAWS}`);
  if (!(Math.abs(average - 1) <= allowed && average < Infinity)) {
    const cause = average < 1 ? 'the log lacks much of what the policy would do, or ' : '';
    return noInterval(
      `the weights average ${average.toPrecision(3)} and not 1: ${cause}the propensities are wrong`,
    );
  }
  const { min: least, max: most } = overall(returns);
  if (least === most) return noInterval('every return is the same, so the log shows nothing of their spread');

  // A bound that is reached once, as by a continuous reward, says little of the returns that the log lacks.
  const isBounded = [least, most].every((end) => returns.indexOf(end) !== returns.lastIndexOf(end));
  const isShort = (errors: number) => 1 - average > errors * averageError + TOLERANCE.above;
  if (!isBounded && (ess < MANY_DRAWS ? ess < HEAVY_TAIL * draws || isShort(2) : isShort(3))) {
    return noInterval(
      'the log may lack much of what the policy would do, and its returns show no bound on what that earns',
    );
  }

  const { min, max } = overall(residuals);
  const weighted = overall(residuals, shares);
  const isSteady = !lacksSupport && ess >= MANY_DRAWS && !isShort(2);
  const reach = isSteady ? UNSEEN_DEVIATIONS * Math.sqrt(weighted.squares / weighted.count) : Infinity;
  const t = studentQuantile(Math.floor(Math.min(draws, ess)) - 1);
  const normal = selfNormalized(terms);
  const normalReach = t * standardError(normal.influences, groups);

  const [low, high] = [-1, 1].map((side) => {
    const further = side < 0 ? Math.min : Math.max;
    const nearer = side < 0 ? Math.max : Math.min;
    const unseen = nearer(side < 0 ? min : max, weighted.mean + side * reach);
    const bounds = baselines.map(
      (start, row) => start + unseen + average * shares[row] * (residuals[row] - unseen),
    );
    const { value, influences } = mean(bounds);
    // A rare reward skews the mean, so one more draw, of typical weight, is put at the end of the returns' range.
    const gap = ((side < 0 ? least : most) - value) / (Math.min(draws, ess) + 1);
    const end = value + gap + side * t * Math.hypot(standardError(influences, groups), gap);
    return Math.min(Math.max(further(end, normal.value + side * normalReach), least), most);
  });
  return { interval: [low, high], noInterval: null };
}
