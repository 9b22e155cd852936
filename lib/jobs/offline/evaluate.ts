// `coppice evaluate`: what a policy would earn, from the log of another.
import { tq } from '../../advantages/methods/datasets.js';
import * as estimators from '../../advantages/off-policy/estimators.js';
import { noInterval } from '../../advantages/off-policy/interval.js';
import { weightStatistics, weightTransform } from '../../advantages/off-policy/weights.js';
import { badOptions, CoppiceError } from '../../core/errors.js';
import { EPISODE_ROLES, hasSteps, usableEpisodes } from './episodes.js';
import { type Log, type Warn, withLog } from './log.js';
import type { EvaluateOptions } from './options.js';
import { inferDraw, logRatios, POLICY_ROLES, PropensityChecks, policyRoles } from './policies.js';
import type { LogRole } from './roles.js';
import { distinctPairs } from './states.js';

/** The plain mean: the value of the policy that acted. */
const LOGGED = 'logged';
type Name = estimators.Estimator | typeof LOGGED;

export type Evaluation = Awaited<ReturnType<typeof evaluateLog>>;

const needsWeights = (name: Name) => name !== LOGGED && name !== 'direct';

export function evaluate(options: EvaluateOptions, warn: Warn): Promise<Evaluation> {
  return withLog(options, warn, (log) => evaluateLog(log, options));
}

async function evaluateLog(log: Log, options: EvaluateOptions) {
  const { source, warn } = log;
  const { gamma, weighting, randomReturn: random, expertReturn: expert, referencePairs } = options;
  const transform = weightTransform(options);
  const asked = (options.estimator ?? []).map((name) =>
    name === LOGGED ? name : estimators.parseEstimator(name, options.clip, LOGGED),
  );
  const hasScale = random !== undefined && expert !== undefined;
  if (!hasScale && (random ?? expert) !== undefined)
    throw badOptions('`randomReturn` and `expertReturn` go together');
  const modelRoles: LogRole[] = ['value', 'action_value'];
  const checks = new PropensityChecks(inferDraw(source.run));
  await log.read(['reward', 'group', ...modelRoles, ...POLICY_ROLES, ...EPISODE_ROLES], (row) =>
    checks.add(row),
  );

  const names = asked.length > 0 ? asked : possibleEstimators(log);
  const hint = `For the mean return of the log itself, pass \`estimator: ${LOGGED}\``;
  const policies = names.some(needsWeights) ? policyRoles(log, hint) : [];
  // A column that the user names is taken on trust.
  if (policies[1] && !options.map[policies[1]]) checks.requirePropensities(source.name, policies[1]);
  const usesModel = names.some((name) => name !== LOGGED && estimators.needsModel(name));
  const model = modelRoles.filter((role) => usesModel && (role === 'value' || log.has(role)));
  const grouping: LogRole[] = log.has('group') ? ['group'] : [];
  const episodes = usableEpisodes(log, [...policies, ...model, ...grouping]);

  const { offsets, count, cutShort } = episodes;
  const [rewards, values, actionValues] = ['reward' as const, ...model].map((role) => episodes.values(role));
  const groups = log.has('group') ? episodes.groups() : undefined;
  const onPolicy = { offsets, rewards, values, actionValues, groups, logRatios: rewards.map(() => 0) };
  const ratios = policies.length > 0 ? logRatios(episodes, policies) : null;
  const offPolicy = ratios && { ...onPolicy, logRatios: ratios, lacksSupport: checks.isFiltered };
  const flaw = checks.flaw(log.used);

  const estimates: Partial<Record<Name, estimators.OffPolicyValue>> = {};
  for (const name of names) {
    try {
      const estimate = estimators.estimateValue((needsWeights(name) && offPolicy) || onPolicy, {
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
  for (const reason of new Set(names.flatMap((name) => estimates[name]?.noInterval ?? []))) {
    const without = names.filter((name) => estimates[name]?.noInterval === reason);
    // `direct` never has one.
    if (without[0] !== 'direct') warn(`no interval for ${without.join(', ')}: ${reason}`);
  }
  if (cutShort > 0) warn(`${cutShort} of ${count} episodes were cut short; only their logged rewards count`);

  const weights = ratios && weightStatistics(estimators.episodeSums(ratios, offsets));
  const pairs = referencePairs && (await distinctPairs(log));
  return {
    data: source.name,
    episodes: count,
    steps: hasSteps(log) ? log.rows : null,
    groups: groups?.count ?? null,
    rowsLeftOut: log.rows + log.skipped - episodes.rows.length,
    columns: log.used,
    estimates,
    /** Of whole episodes, before any clipping. */
    weights: weights && {
      ess: weights.ess,
      mean: Math.exp(weights.logMean),
      largestShare: weights.largestShare,
    },
    ...(hasScale && { tq: tq({ rewards: estimators.episodeSums(rewards, offsets) }, { random, expert }) }),
    ...(pairs && { distinctPairs: pairs, saco: pairs / referencePairs }),
  };
}

/** A lone `value` is often the critic of the policy that acted: a sound baseline, but no estimate by itself. */
function possibleEstimators(log: Log): Name[] {
  const names: Name[] = [LOGGED, 'ips', 'snips'];
  if (log.has('value')) names.push('dr', 'sndr');
  if (log.has('value') && log.has('action_value')) names.push('direct');
  return names;
}
