// States and actions, which are too large to keep, so they are read in a pass of their own.
import { createHash } from 'node:crypto';
import type { Vector } from '../../advantages/math/vector.js';
import { type Cell, cellNamed } from '../../data/columns.js';
import { holdsList } from '../../data/logs/cells.js';
import { badInput, type Row } from '../../text/record.js';
import type { Episodes } from './episodes.js';
import type { Log } from './log.js';
import { LOG_ROLES, numbersIn } from './roles.js';

/** A role's one cell, else its numbered columns, such as obs_0 and obs_1, else none. */
function cellsFinder(log: Log, role: 'state' | 'action'): (row: Row) => Cell[] {
  const columns = role === 'state' ? log.options.stateColumns : undefined;
  const find = log.finder(role);
  const numbered = new RegExp(`^(${LOG_ROLES[role].names.join('|')})[ _./[]?\\d+\\]?$`, 'i');
  const isAutomatic = log.options.map[role] === undefined && !log.source.run;
  let names = columns;
  return (row) => {
    const cell = columns ? undefined : find(row);
    if (cell) return [cell];
    names ??= Object.keys(row).filter((key) => isAutomatic && numbered.test(key.trim()));
    return names.map((name) => {
      const named = cellNamed(row, name);
      if (named) return named;
      throw badInput(`field '${name}': expected a value, got none`);
    });
  };
}

/** [episode, dimension], or undefined if the log has no states. */
export async function firstStates(episodes: Episodes): Promise<Vector | undefined> {
  const { log } = episodes;
  const find = cellsFinder(log, 'state');
  const episodeAt = episodes.placesIn(episodes.firstRows);
  let states: Vector | undefined;
  await log.revisit((row, index) => {
    if (episodeAt[index] < 0) return true;
    const cells = find(row);
    if (!states && cells.length === 0) return false;
    const state = cells.flatMap(numbersIn);
    log.used.state ??= cells.map(({ path }) => path.join('.')).join(' ');
    states ??= new Float64Array(episodes.count * state.length);
    const width = states.length / episodes.count;
    if (state.length !== width) throw badInput(`expected a state of ${width} numbers, got ${state.length}`);
    states.set(state, episodeAt[index] * width);
    return true;
  });
  return states;
}

/** Keeps a digest of each pair of a state and an action. */
export async function distinctPairs(log: Log): Promise<number> {
  const roles = ['state', 'action'] as const;
  const finders = roles.map((role) => cellsFinder(log, role));
  const digests = new Set<string>();
  const toValue = (cell: Cell) => (holdsList(cell) ? numbersIn(cell) : cell.value);
  let lacking = -1;
  await log.revisit((row) => {
    const pair = finders.map((find) => find(row).map(toValue));
    digests.add(createHash('sha256').update(JSON.stringify(pair)).digest().toString('latin1', 0, 12));
    lacking = pair.findIndex((values) => values.length === 0);
    return lacking < 0;
  });
  if (lacking >= 0) throw log.missing(roles[lacking]);
  return digests.size;
}
