// The episodes of a log that can be used, with the columns that a job needs of them.
import { Groups } from '../../advantages/math/groups.js';
import type { Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import { arrangeSteps, countUp, Episodes, hasSteps } from './episodes.js';
import type { Log, Warn } from './log.js';
import type { LogRole } from './roles.js';

const TARGET: LogRole[] = ['logprob', 'probability'];
const BEHAVIOR: LogRole[] = ['sampling_logprob', 'behavior_logprob', 'logged_logprob', 'propensity'];
export const POLICY_ROLES = [...TARGET, ...BEHAVIOR];

/**
 * Every step needs a reward and all of `roles`. A row that stands alone is left out if it has no reward; in a
 * run, where a failure leaves nulls, or with `skipBadRows`, also if it lacks another.
 */
export async function usableEpisodes(log: Log, roles: LogRole[], warn: Warn): Promise<Episodes> {
  if (hasSteps(log)) {
    for (const role of ['reward' as const, ...roles]) await log.complete(role);
    return arrangeSteps(log, warn);
  }
  if (log.has('step')) warn('the rows have a step, but no episode or done, so each row counts as an episode');
  const rewards = await log.complete('reward', () => false);
  const isLenient = log.source.run !== undefined || log.options.skipBadRows;
  const columns = [rewards];
  for (const role of roles) {
    columns.push(await log.complete(role, (row) => !isLenient && !Number.isNaN(rewards[row])));
  }
  const rows = countUp(log.rows).filter((row) => columns.every((column) => !Number.isNaN(column[row])));
  const names = ['reward' as const, ...(isLenient ? roles : [])].map((role) => `'${log.used[role]}'`);
  const lack = `a usable ${names.join(' or ')}`;
  if (rows.length === 0)
    throw new CoppiceError('INVALID_INPUT', `every row of ${log.source.name} lacks ${lack}`);
  if (rows.length < log.rows)
    warn(`${log.rows - rows.length} of ${log.rows} rows lack ${lack}, and do not count`);
  if (log.skipped > 0) warn(`skipped ${log.skipped} malformed rows`);
  return Episodes.ofSingleRows(rows);
}

/** Of a role that `usableEpisodes` was given. */
export async function column(log: Log, role: LogRole): Promise<Vector> {
  return (await log.sparse(role)) as Vector;
}

export async function groupsOf(log: Log, episodes: Episodes): Promise<Groups> {
  return Groups.of(episodes.firstOf(await column(log, 'group')));
}

/** The columns with the logprobs of the policy to evaluate, and of the one that acted. */
export function policyRoles(log: Log, alternative: string): [target: LogRole, behavior: LogRole] {
  const [target, behavior] = [log.firstOf(...TARGET), log.firstOf(...BEHAVIOR)];
  if (target && behavior) return [target, behavior];
  const { name, run } = log.source;
  let message = log.missing('logprob', 'probability').message;
  if (!behavior) {
    const remedy = run
      ? 'Score it again with `coppice score --model NEW`, and with --behavior-model if it holds no logprobs'
      : log.missing('behavior_logprob', 'propensity').message;
    message = `${name} has no propensities, so what another policy would earn cannot be told from it. ${remedy}`;
  } else if (run) message = `${name} has no logprobs of a policy to evaluate. Score it again with --model`;
  throw new CoppiceError('INVALID_INPUT', `${message}. ${alternative}`);
}

/** For each step, in the order of `episodes`. */
export async function logRatios(log: Log, episodes: Episodes, roles: LogRole[], warn: Warn): Promise<Vector> {
  const logprobs = [];
  for (const role of roles) {
    const values = episodes.pack(await column(log, role));
    if (values.every((value) => value >= 0 && value <= 1) && values.some((value) => value > 0)) {
      const other = TARGET.includes(role) ? 'probability' : 'propensity';
      warn(
        `'${log.used[role]}' is read as logprobs, but lies between 0 and 1; ` +
          `if it holds probabilities, pass --map ${other}=${log.used[role]}`,
      );
    }
    logprobs.push(values);
  }
  const [target, behavior] = logprobs;
  return target.map((logprob, at) => logprob - behavior[at]);
}
