// `coppice evaluate`: what a policy would earn, from the log of another.
import { tq } from '../../advantages/methods/datasets.js';
import {
  ESTIMATORS,
  type Estimator,
  episodeSums,
  estimateValue,
  estimatorNamed,
  needsModel,
  type OffPolicyValue,
} from '../../advantages/off-policy/estimators.js';
import { noInterval } from '../../advantages/off-policy/interval.js';
import { weightStatistics, weightTransform } from '../../advantages/off-policy/weights.js';
import { CoppiceError } from '../../core/errors.js';
import type { DataSource } from '../../data/sources/source.js';
import { EPISODE_ROLES, hasSteps, usableEpisodes } from './episodes.js';
import { Log, type Warn, withSource } from './log.js';
import type { EvaluateOptions } from './options.js';
import { drawOf, logRatios, POLICY_ROLES, PropensityChecks, policyRoles } from './policies.js';
import type { LogMap, LogRole } from './roles.js';
import { distinctPairs } from './states.js';

/** The plain mean: the value of the policy that acted. */
const LOGGED = 'logged';
type Name = Estimator | typeof LOGGED;

export interface Evaluation {
  data: string;
  episodes: number;
  /** Null when each row is an episode. */
  steps: number | null;
  groups: number | null;
  rowsLeftOut: number;
  columns: LogMap;
  estimates: Partial<Record<Name, OffPolicyValue>>;
  /** Of whole episodes, before any clipping. */
  weights: { ess: number; mean: number; largestShare: number } | null;
  tq?: number;
  distinctPairs?: number;
  saco?: number;
}

const needsWeights = (name: Name) => name !== LOGGED && name !== 'direct';

export function evaluate(options: EvaluateOptions, warn: Warn): Promise<Evaluation> {
  return withSource(options, warn, (source) => evaluateSource(source, options, warn));
}

async function evaluateSource(source: DataSource, options: EvaluateOptions, warn: Warn): Promise<Evaluation> {
  const { gamma, weighting, randomReturn: random, expertReturn: expert } = options;
  const transform = weightTransform(options);
  const asked = (options.estimator ?? []).map((name) =>
    name === LOGGED ? name : estimatorNamed(name, options.clip, [LOGGED, ...ESTIMATORS]),
  );
  if ((random === undefined) !== (expert === undefined)) {
    throw new CoppiceError('INVALID_ARGUMENT', '`randomReturn` and `expertReturn` go together');
  }
  const modelRoles: LogRole[] = ['value', 'action_value'];
  const roles: LogRole[] = ['reward', 'group', ...modelRoles, ...POLICY_ROLES, ...EPISODE_ROLES];
  const checks = new PropensityChecks(drawOf(source.run));
  const log = new Log(source, options, warn, roles);
  await log.read((row) => checks.add(row));

  const names = asked.length > 0 ? asked : possibleEstimators(log);
  const hint = `For the mean return of the log itself, pass \`estimator: ${LOGGED}\``;
  const policies = names.some(needsWeights) ? policyRoles(log, hint) : [];
  // A column that the user names is taken on trust.
  if (policies[1] && !options.map[policies[1]]) checks.requirePropensities(source.name, policies[1]);
  const usesModel = names.some((name) => name !== LOGGED && needsModel(name));
  const model = modelRoles.filter((role) => usesModel && (role === 'value' || log.has(role)));
  const grouping: LogRole[] = log.has('group') ? ['group'] : [];
  const episodes = await usableEpisodes(log, [...policies, ...model, ...grouping]);

  const { offsets, count } = episodes;
  const [rewards, values, actionValues] = await Promise.all(
    ['reward' as const, ...model].map((role) => episodes.steps(role)),
  );
  const groups = log.has('group') ? await episodes.groups() : undefined;
  const logged = { offsets, rewards, values, actionValues, groups };
  const onPolicy = { ...logged, logRatios: new Float64Array(rewards.length) };
  const ratios = policies.length > 0 && (await logRatios(episodes, policies));
  const offPolicy = ratios && { ...logged, logRatios: ratios, lacksSupport: checks.isFiltered };
  const flaw = checks.flaw(log.used);

  const estimates: Evaluation['estimates'] = {};
  for (const name of names) {
    try {
      const estimate = estimateValue((needsWeights(name) && offPolicy) || onPolicy, {
        estimator: name === LOGGED ? 'ips' : name,
        gamma,
        weighting,
        transform: name === LOGGED ? weightTransform({}) : transform,
      });
      estimates[name] = flaw && needsWeights(name) ? { ...estimate, ...noInterval(flaw) } : estimate;
    } catch (error) {
      // Weights out of range may defeat one estimator and not the next.
      if (asked.length > 0 || !(error instanceof CoppiceError)) throw error;
      warn(`no ${name}: ${error.message}`);
    }
  }

  const weights = ratios ? weightStatistics(episodeSums(ratios, offsets)) : null;
  for (const reason of new Set(names.flatMap((name) => estimates[name]?.noInterval ?? []))) {
    const without = names.filter((name) => estimates[name]?.noInterval === reason);
    // `direct` never has one.
    if (without[0] !== 'direct') warn(`no interval for ${without.join(', ')}: ${reason}`);
  }
  const { cutShort: cut } = episodes;
  if (cut > 0) warn(`${cut} of ${count} episodes were cut short; only their logged rewards count`);

  const result: Evaluation = {
    data: source.name,
    episodes: count,
    steps: hasSteps(log) ? log.rows : null,
    groups: groups?.count ?? null,
    rowsLeftOut: log.rows + log.skipped - episodes.rows.length,
    columns: log.used,
    estimates,
    weights: weights && {
      ess: weights.ess,
      mean: Math.exp(weights.logMean),
      largestShare: weights.largestShare,
    },
  };
  if (random !== undefined && expert !== undefined) {
    result.tq = tq({ rewards: episodeSums(rewards, offsets) }, { random, expert });
  }
  if (options.referencePairs !== undefined) {
    result.distinctPairs = await distinctPairs(log);
    result.saco = result.distinctPairs / options.referencePairs;
  }
  return result;
}

/** A lone `value` is often the critic of the policy that acted: a sound baseline, but no estimate by itself. */
function possibleEstimators(log: Log): Name[] {
  const names: Name[] = [LOGGED, 'ips', 'snips'];
  if (log.has('value')) names.push('dr', 'sndr');
  if (log.has('value') && log.has('action_value')) names.push('direct');
  return names;
}
