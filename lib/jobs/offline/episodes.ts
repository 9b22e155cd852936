// From rows to episodes, which may be interleaved, shuffled, or marked only by their last steps.
import { Groups } from '../../advantages/math/groups.js';
import { indices, sum, tabulate, type Vector } from '../../advantages/math/vector.js';
import { badOptions } from '../../core/errors.js';
import { badInput } from '../../text/record.js';
import { type Log, RowError } from './log.js';
import type { LogRole } from './roles.js';

const ENDS = ['done', 'terminated', 'truncated'] as const;
export const EPISODE_ROLES: LogRole[] = ['episode', 'env', 'step', ...ENDS];

/** Episodes are numbered in the order of their first rows. */
export class Episodes {
  readonly count: number;
  readonly cutShort: number;
  readonly firstRows: Int32Array;

  constructor(
    readonly log: Log,
    /** The log's rows, episode by episode and step by step. */
    readonly rows: Int32Array,
    readonly offsets: Int32Array,
    /** For each episode: 1 if it was cut short, so that the state after it still has a value. */
    readonly isCut = new Uint8Array(offsets.length - 1),
  ) {
    this.count = isCut.length;
    this.cutShort = sum(isCut);
    this.firstRows = offsets.subarray(0, -1).map((at) => rows[at]);
  }

  /** A column that has been checked, at each step or at other rows. */
  values(role: LogRole, rows = this.rows): Vector {
    const perRow = this.log.sparse(role) as Vector;
    return tabulate(rows.length, (at) => perRow[rows[at]]);
  }

  groups(): Groups {
    return Groups.of(this.values('group', this.firstRows));
  }

  /** For each row of the log, its index in `rows`, or -1. */
  placesIn(rows: Int32Array): Int32Array {
    const places = new Int32Array(this.log.rows).fill(-1);
    for (let at = 0; at < rows.length; at++) places[rows[at]] = at;
    return places;
  }
}

/** False where each row is an episode of its own. */
export function hasSteps(log: Log): boolean {
  return log.has('episode') || ENDS.some((role) => log.has(role));
}

/**
 * Every step needs a reward and all of `roles`. A row that stands alone is left out if it has no reward; in a
 * run, where a failure leaves nulls, or with `skipBadRows`, also if it lacks another.
 */
export function usableEpisodes(log: Log, roles: LogRole[]): Episodes {
  if (hasSteps(log)) {
    for (const role of ['reward' as const, ...roles]) log.complete(role);
    return arrangeSteps(log);
  }
  if (log.has('step'))
    log.warn('the rows have a step, but no episode or done, so each row counts as an episode');
  const rewards = log.complete('reward', () => false);
  const isLenient = log.source.run !== undefined || log.options.skipBadRows;
  const isNeeded = (row: number) => !isLenient && !Number.isNaN(rewards[row]);
  const columns = [rewards, ...roles.map((role) => log.complete(role, isNeeded))];
  const rows = indices(log.rows).filter((row) => columns.every((column) => !Number.isNaN(column[row])));
  const names = ['reward' as const, ...(isLenient ? roles : [])].map((role) => `'${log.used[role]}'`);
  const lack = `a usable ${names.join(' or ')}`;
  if (rows.length === 0) throw badInput(`every row of ${log.source.name} lacks ${lack}`);
  if (rows.length < log.rows)
    log.warn(`${log.rows - rows.length} of ${log.rows} rows lack ${lack}, and do not count`);
  if (log.skipped > 0) log.warn(`skipped ${log.skipped} malformed rows`);
  return new Episodes(log, rows, indices(rows.length + 1));
}

function arrangeSteps(log: Log): Episodes {
  if (log.options.skipBadRows)
    throw badOptions('`skipBadRows` is not for the steps of episodes: a missing step would change a return');
  const [done, terminated, truncated] = ENDS.map((role) => log.sparse(role));
  for (const role of ['done', 'terminated'] as const) {
    const flags = log.sparse(role);
    if (!flags?.includes(0) || !flags.includes(NaN)) continue;
    log.warn(`'${log.used[role]}' is false in some rows and empty in others, which count as false too`);
  }
  const ends = (row: number) => done?.[row] === 1 || terminated?.[row] === 1 || truncated?.[row] === 1;
  const isCutAt = (row: number) => {
    if (terminated) return terminated[row] !== 1;
    return truncated?.[row] === 1 || (done !== undefined && done[row] !== 1);
  };

  const envs = log.has('env') ? Groups.of(log.complete('env')) : Groups.whole(log.rows);
  const isNamed = log.has('episode');
  const groups = isNamed ? envs.splitBy(log.complete('episode')) : splitAtEnds(envs, ends);
  const steps = isNamed && log.has('step') ? log.complete('step') : undefined;

  const rows = new Int32Array(log.rows);
  const offsets = new Int32Array(groups.count + 1);
  const isCut = new Uint8Array(groups.count);
  const remedy = `if '${log.used.episode}' is used again for later episodes, pass \`map: env=${log.used.episode}\``;
  groups.forEach(new Float64Array(log.rows), (members, episode) => {
    if (steps) members.sort((a, b) => steps[a] - steps[b] || a - b);
    for (let t = 1; t < members.length; t++) {
      const [previous, row] = [members[t - 1], members[t]];
      if (steps && steps[row] === steps[previous])
        throw new RowError(row, `its episode has step ${steps[row]} twice; ${remedy}`);
      if (ends(previous)) throw new RowError(row, `its episode has ended in an earlier step; ${remedy}`);
    }
    rows.set(members, offsets[episode]);
    offsets[episode + 1] = offsets[episode] + members.length;
    isCut[episode] = Number(isCutAt(members[members.length - 1]));
  });
  return new Episodes(log, rows, offsets, isCut);
}

/** Each environment's next step after an end begins a new episode. */
function splitAtEnds(envs: Groups, ends: (row: number) => boolean): Groups {
  const open = new Int32Array(envs.count).fill(-1);
  let count = 0;
  const ids = envs.ids.map((env, row) => {
    const episode = open[env] < 0 ? count++ : open[env];
    open[env] = ends(row) ? -1 : episode;
    return episode;
  });
  return new Groups(ids, count);
}
