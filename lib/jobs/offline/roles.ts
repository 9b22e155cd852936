// Which columns of a log of steps or bandit rounds hold what, and how each cell becomes one number.

import { sum } from '../../advantages/math/vector.js';
import { parseStepClass } from '../../advantages/step-classes.js';
import { badOptions } from '../../core/errors.js';
import { badCell, booleanIn, listIn, numberIn } from '../../data/cells.js';
import { type Cell, finder, NO_COLUMN } from '../../data/columns.js';
import { holdsList, optionalFloatIn } from '../../data/logs/cells.js';
import type { Manifest } from '../../data/run/manifest.js';
import { sameName } from '../../text/names.js';
import { badInput, type Row } from '../../text/record.js';

/** Text is a label. NaN stands for a cell that says it has no value. `findMask` gives the loss mask of its row. */
type CellReader = (cell: Cell, findMask: () => Cell | undefined) => number | string;

export function numbersIn(cell: Cell): number[] {
  const values = holdsList(cell) ? listIn(cell).flat(Infinity) : [cell.value];
  return values.map((value) => numberIn({ path: cell.path, value }));
}

const number: CellReader = optionalFloatIn;
const flag: CellReader = (cell) => (Number.isNaN(cell.value) ? NaN : Number(booleanIn(cell)));
const stepClass: CellReader = ({ path, value }) => parseStepClass(`field '${path.join('.')}'`, value);
const label: CellReader = ({ value }) =>
  typeof value === 'object' ? JSON.stringify(value) : String(value).trim();

function singleLogprob(cell: Cell): number {
  const { value } = cell;
  const isImpossible = typeof value === 'string' ? /^\s*-inf(inity)?\s*$/i.test(value) : value === -Infinity;
  return isImpossible ? -Infinity : optionalFloatIn(cell);
}

/** A list holds one for each token, or each dimension of an action, and is summed where the mask allows. */
const logprob: CellReader = (cell, findMask) => {
  if (!holdsList(cell)) return singleLogprob(cell);
  const list = listIn(cell);
  const maskCell = findMask();
  const mask = maskCell && numbersIn(maskCell);
  const counts = (at: number) => mask?.length !== list.length || mask[at] !== 0;
  return sum(list.map((value, at) => (counts(at) ? singleLogprob({ ...cell, value }) : 0)));
};

const logOfProbability: CellReader = (cell) => {
  const probability = optionalFloatIn(cell);
  if (probability < 0 || probability > 1) throw badCell(cell, 'a probability from 0 to 1');
  return Math.log(probability);
};

/** An action that was taken cannot have been impossible. */
function taken(read: CellReader): CellReader {
  return (cell, findMask) => {
    const value = read(cell, findMask);
    if (value === -Infinity) throw badCell(cell, 'a logged probability above 0');
    return value;
  };
}

const LOGPROB = ['logprob', 'logprobs', 'logp'];
const PROBABILITY = ['prob', 'probs', 'probability', 'probabilities'];
const BEHAVIOR = ['behavior', 'behaviour', 'logging'];
const prefixed = (names: string[], ...policies: string[]) =>
  policies.flatMap((policy) => names.map((name) => `${policy}_${name}`));
const withPlurals = (...names: string[]) => names.flatMap((name) => [name, `${name}s`]);

/** `inRun` is its one name in a run, whose other columns came from its input, where `value` could mean anything. */
const role = (read: CellReader, names: string[], inRun?: string) => ({ read, names, inRun });

export const LOG_ROLES = {
  reward: role(number, withPlurals('reward'), 'reward'),
  episode: role(label, ['episode', 'episode_id', 'episode_index', 'eps_id', 'trajectory_id', 'traj_id']),
  env: role(label, ['env', 'env_id', 'env_index']),
  step: role(number, ['step', 't', 'timestep', 'step_index']),
  done: role(flag, ['done', 'dones', 'is_done', 'is_last']),
  terminated: role(flag, [...withPlurals('terminated', 'termination', 'terminal'), 'is_terminal']),
  truncated: role(flag, withPlurals('truncated', 'truncation', 'timeout')),
  value: role(number, ['value', 'values', 'state_value']),
  next_value: role(number, ['next_value', 'next_values', 'bootstrap', 'bootstrap_value']),
  action_value: role(number, ['action_value', 'action_values', 'q_value', 'q']),
  logprob: role(logprob, [...LOGPROB, ...prefixed(LOGPROB, 'target')], 'logprobs'),
  probability: role(logOfProbability, [...prefixed(PROBABILITY, 'target'), ...PROBABILITY]),
  sampling_logprob: role(taken(logprob), prefixed(LOGPROB, 'sampling'), 'sampling_logprobs'),
  behavior_logprob: role(taken(logprob), prefixed(LOGPROB, ...BEHAVIOR, 'old'), 'behavior_logprobs'),
  logged_logprob: role(taken(logprob), prefixed(LOGPROB, 'logged'), 'logged_logprobs'),
  propensity: role(taken(logOfProbability), [
    ...['propensity', 'propensities', 'propensity_score', 'pscore'],
    ...prefixed(PROBABILITY, ...BEHAVIOR),
  ]),
  mask: role(number, ['loss_mask'], 'loss_mask'),
  group: role(label, ['group', 'group_id', 'prompt_id', 'task_id'], 'group'),
  state: role(number, ['state', 'states', 'obs', 'observation', 'observations']),
  action: role(number, withPlurals('action')),
  class: role(stepClass, ['class', 'action_mode', 'action_modes']),
};

export type LogRole = keyof typeof LOG_ROLES;

/** Column names to use in place of the usual ones. */
export type LogMap = Partial<Record<LogRole, string>>;

/** From ROLE=COLUMN pairs. A role may be called by any of its usual names. */
export function parseLogMap(text: string): LogMap {
  const roles = Object.keys(LOG_ROLES) as LogRole[];
  const pairs = text.split(',').map((pair) => {
    const [, name = '', column] = /^([^=]+)=\s*(\S.*?)\s*$/.exec(pair) ?? [];
    const isMeant = (role: LogRole) => [role, ...LOG_ROLES[role].names].some((each) => sameName(each, name));
    const role = roles.find(isMeant);
    if (role) return [role, column];
    throw badOptions(`Expected ROLE=COLUMN, where ROLE is one of ${roles.join(', ')}`);
  });
  return Object.fromEntries(pairs);
}

export function columnNames(role: LogRole, map: LogMap, run: Manifest | undefined): string[] {
  const mapped = map[role];
  if (mapped !== undefined) return mapped === NO_COLUMN ? [] : [mapped];
  // A rollout has one policy, so it has nothing to compare until it is scored.
  if (role === 'sampling_logprob' && run?.job === 'rollout') return [];
  // A column that was mapped to one role is no candidate for another, except to serve as a group.
  const claimed = Object.entries(map).flatMap(([other, name]) => (other === 'group' ? [] : name));
  const { names, inRun = [] } = LOG_ROLES[role];
  return (run ? [inRun].flat() : names).filter((name) => !claimed.some((other) => sameName(other, name)));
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
      throw badInput(
        `the ${role} could be '${found.join("' or '")}'; choose with \`map: ${role}=${found[0]}\``,
      );
    }
    const [cell] = cells;
    return typeof cell?.value === 'string' && cell.value.trim() === '' ? undefined : cell;
  };
}

/** For a job that needs text and got a row without any: where a log of steps or of a bandit should go. */
export function controlLogHint(row: Row): string {
  const has = (role: LogRole) => finder(LOG_ROLES[role].names)(row).length > 0;
  if (!has('reward') || !(['episode', 'done', 'terminated', 'propensity'] as const).some(has)) return '';
  return (
    '. For logged steps or bandit rounds, `coppice returns` adds returns, GAE, V-trace and trajectory weights, ' +
    'and `coppice evaluate` gives off-policy estimates'
  );
}
