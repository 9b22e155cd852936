// States and actions, which are too large to keep, so they are read in a pass of their own.
import { createHash } from 'node:crypto';
import type { Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import { type Cell, cellNamed } from '../../data/columns.js';
import { holdsList } from '../../data/logs/cells.js';
import { atPlace, type Row } from '../../text/record.js';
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
      throw new CoppiceError('INVALID_INPUT', `field '${name}': expected a value, got none`);
    });
  };
}

/** [episode, dimension], or undefined if the log has no states. */
export async function firstStates(episodes: Episodes): Promise<Vector | undefined> {
  const { log } = episodes;
  const find = cellsFinder(log, 'state');
  const episodeAt = new Int32Array(log.rows).fill(-1);
  for (let episode = 0; episode < episodes.count; episode++) {
    episodeAt[episodes.rows[episodes.offsets[episode]]] = episode;
  }
  let states: Vector | undefined;
  let index = 0;
  for await (const records of log.again()) {
    for (const record of records) {
      const episode = episodeAt[index++];
      if (episode < 0) continue;
      const cells = atPlace(record, find);
      if (!states && cells.length === 0) return undefined;
      const state = atPlace(record, () => cells.flatMap(numbersIn));
      log.used.state ??= cells.map(({ path }) => path.join('.')).join(' ');
      states ??= new Float64Array(episodes.count * state.length);
      const width = states.length / episodes.count;
      if (state.length !== width) {
        const message = `${record.where}: expected a state of ${width} numbers, got ${state.length}`;
        throw new CoppiceError('INVALID_INPUT', message);
      }
      states.set(state, episode * width);
    }
  }
  return states;
}

/** Keeps a digest of each pair of a state and an action. */
export async function distinctPairs(log: Log): Promise<number> {
  const finders = { state: cellsFinder(log, 'state'), action: cellsFinder(log, 'action') };
  const digests = new Set<string>();
  for await (const records of log.again()) {
    for (const record of records) {
      const pair = (['state', 'action'] as const).map((role) => {
        const cells = atPlace(record, finders[role]);
        if (cells.length === 0) throw log.missing(role);
        return atPlace(record, () => cells.map((cell) => (holdsList(cell) ? numbersIn(cell) : cell.value)));
      });
      digests.add(createHash('sha256').update(JSON.stringify(pair)).digest().toString('latin1', 0, 12));
    }
  }
  return digests.size;
}
