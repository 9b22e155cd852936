import { finder } from '../../data/columns.js';
import type { Row } from '../../text/record.js';
import { LOG_NAMES } from './roles.js';

const { reward, episode, done, terminated, propensity } = LOG_NAMES;
const REWARD = finder(reward, false);
const MARKS = finder([...episode, ...done, ...terminated, ...propensity], false);

/** For a job that needs text and got a row without any: where a log of steps or of a bandit should go. */
export function controlLogHint(row: Row): string {
  if (REWARD(row).length === 0 || MARKS(row).length === 0) return '';
  return (
    '. For logged steps or bandit rounds, `coppice returns` adds returns, GAE, V-trace and trajectory weights, ' +
    'and `coppice evaluate` gives off-policy estimates'
  );
}
