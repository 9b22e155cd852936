// Which columns of a log hold what.

import { CoppiceError } from '../../core/errors.js';
import { type Cell, finder, NO_COLUMN } from '../../data/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';

const LOGPROB = ['logprob', 'logprobs', 'logp'];
const PROBABILITY = ['prob', 'probs', 'probability', 'probabilities'];
const of = (policies: string[], names: string[]) =>
  policies.flatMap((policy) => names.map((name) => `${policy}_${name}`));

export const LOG_NAMES = {
  reward: ['reward', 'rewards'],
  episode: ['episode', 'episode_id', 'episode_index', 'eps_id', 'trajectory_id', 'traj_id'],
  env: ['env', 'env_id', 'env_index'],
  step: ['step', 't', 'timestep', 'step_index'],
  done: ['done', 'dones', 'is_done', 'is_last'],
  terminated: [
    'terminated',
    'terminateds',
    'termination',
    'terminations',
    'terminal',
    'terminals',
    'is_terminal',
  ],
  truncated: ['truncated', 'truncateds', 'truncation', 'truncations', 'timeout', 'timeouts'],
  value: ['value', 'values', 'state_value'],
  next_value: ['next_value', 'next_values', 'bootstrap', 'bootstrap_value'],
  action_value: ['action_value', 'action_values', 'q_value', 'q'],
  logprob: [...LOGPROB, ...of(['target'], LOGPROB)],
  probability: [...of(['target'], PROBABILITY), ...PROBABILITY],
  sampling_logprob: of(['sampling'], LOGPROB),
  behavior_logprob: of(['behavior', 'behaviour', 'logging', 'old'], LOGPROB),
  logged_logprob: of(['logged'], LOGPROB),
  propensity: [
    'propensity',
    'propensities',
    'propensity_score',
    'pscore',
    ...of(['behavior', 'behaviour', 'logging'], PROBABILITY),
  ],
  mask: ['loss_mask'],
  group: ['group', 'group_id', 'prompt_id', 'task_id'],
  state: ['state', 'states', 'obs', 'observation', 'observations'],
  action: ['action', 'actions'],
  class: ['class', 'action_mode', 'action_modes'],
};

export type LogRole = keyof typeof LOG_NAMES;
export const LOG_ROLES = Object.keys(LOG_NAMES) as LogRole[];

/** Column names to use in place of the usual ones. */
export type LogMap = Partial<Record<LogRole, string>>;

/** A run's other columns came from its input, where `value` or `done` could mean anything. */
const RUN_NAMES: LogMap = {
  reward: 'reward',
  logprob: 'logprobs',
  sampling_logprob: 'sampling_logprobs',
  behavior_logprob: 'behavior_logprobs',
  logged_logprob: 'logged_logprobs',
  mask: 'loss_mask',
  group: 'group',
};

export function namesOf(role: LogRole, map: LogMap, run: Manifest | undefined): string[] {
  const mapped = map[role];
  if (mapped !== undefined) return mapped === NO_COLUMN ? [] : [mapped];
  // A column that was mapped to one role is no candidate for another, except to serve as a group.
  const taken = Object.entries(map).flatMap(([other, name]) => (other === 'group' ? [] : name));
  // A rollout has one policy, so it has nothing to compare until it is scored.
  if (role === 'sampling_logprob' && run?.job === 'rollout') return [];
  const usual = run ? [RUN_NAMES[role] ?? []].flat() : LOG_NAMES[role];
  return usual.filter((name) => !taken.some((other) => sameName(other, name)));
}

/** Gives undefined for an empty cell, and throws when two columns could be meant. */
export function cellFinder(role: LogRole, names: string[]): (row: Row) => Cell | undefined {
  const find = finder(names, true);
  return (row) => {
    let cells = find(row);
    // Beside `target_prob`, a bare `probability` is something else.
    if (role === 'probability' && cells.length > 1 && /^\W*target/i.test(cells[0].path[0]))
      cells = cells.filter(({ path }) => /^\W*target/i.test(path[0]));
    // A part of a run has both `group` and `task_id`, and either will do.
    if (cells.length > 1 && role !== 'group') {
      const found = cells.map(({ path }) => path.join('.'));
      const message = `the ${role} could be '${found.join("' or '")}'; choose with --map ${role}=${found[0]}`;
      throw new CoppiceError('INVALID_INPUT', message);
    }
    const [cell] = cells;
    return typeof cell?.value === 'string' && cell.value.trim() === '' ? undefined : cell;
  };
}
