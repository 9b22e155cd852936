// From rows to episodes, which may be interleaved, shuffled, or marked only by their last steps.
import { Groups } from '../../advantages/math/groups.js';
import { tabulate, type Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import type { Log } from './log.js';
import type { LogRole } from './roles.js';

const ENDS = ['done', 'terminated', 'truncated'] as const;
export const EPISODE_ROLES: LogRole[] = ['episode', 'env', 'step', ...ENDS];

/** Episodes are numbered in the order of their first rows. */
export class Episodes {
  readonly count: number;

  constructor(
    readonly log: Log,
    /** The log's rows, episode by episode and step by step. */
    readonly rows: Int32Array,
    readonly offsets: Int32Array,
    /** For each episode: nonzero if it was cut short, so that the state after it still has a value. */
    readonly isCut = new Uint8Array(offsets.length - 1),
  ) {
    this.count = offsets.length - 1;
  }

  get cutShort(): number {
    return this.isCut.reduce((sum, flag) => sum + flag, 0);
  }

  /** A column that `usableEpisodes` has checked, in the order of `rows`. */
  async steps(role: LogRole): Promise<Vector> {
    const perRow = (await this.log.sparse(role)) as Vector;
    return tabulate(this.rows.length, (at) => perRow[this.rows[at]]);
  }

  async groups(): Promise<Groups> {
    return Groups.of(this.atFirstSteps((await this.log.sparse('group')) as Vector));
  }

  atFirstSteps(perRow: Vector): Vector {
    return tabulate(this.count, (episode) => perRow[this.rows[this.offsets[episode]]]);
  }

  atLastSteps(perRow: Vector): Vector {
    return tabulate(this.count, (episode) => perRow[this.rows[this.offsets[episode + 1] - 1]]);
  }

  lengths(): Vector {
    return tabulate(this.count, (episode) => this.offsets[episode + 1] - this.offsets[episode]);
  }
}

function countUp(length: number): Int32Array {
  return new Int32Array(length).map((_, i) => i);
}

/** False where each row is an episode of its own. */
export function hasSteps(log: Log): boolean {
  return log.has('episode') || ENDS.some((role) => log.has(role));
}

/**
 * Every step needs a reward and all of `roles`. A row that stands alone is left out if it has no reward; in a
 * run, where a failure leaves nulls, or with `skipBadRows`, also if it lacks another.
 */
export async function usableEpisodes(log: Log, roles: LogRole[]): Promise<Episodes> {
  if (hasSteps(log)) {
    for (const role of ['reward' as const, ...roles]) await log.complete(role);
    return arrangeSteps(log);
  }
  if (log.has('step'))
    log.warn('the rows have a step, but no episode or done, so each row counts as an episode');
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
    log.warn(`${log.rows - rows.length} of ${log.rows} rows lack ${lack}, and do not count`);
  if (log.skipped > 0) log.warn(`skipped ${log.skipped} malformed rows`);
  return new Episodes(log, rows, countUp(rows.length + 1));
}

async function arrangeSteps(log: Log): Promise<Episodes> {
  if (log.options.skipBadRows) {
    const message = '`skipBadRows` is not for the steps of episodes: a missing step would change a return';
    throw new CoppiceError('INVALID_ARGUMENT', message);
  }
  const [done, terminated, truncated] = await Promise.all(ENDS.map((role) => log.sparse(role)));
  for (const [role, flags] of [
    ['done', done],
    ['terminated', terminated],
  ] as const) {
    if (!flags?.includes(0) || !flags.includes(NaN)) continue;
    log.warn(`'${log.used[role]}' is false in some rows and empty in others, which count as false too`);
  }
  const ends = (row: number) => done?.[row] === 1 || terminated?.[row] === 1 || truncated?.[row] === 1;
  const isCutAt = (row: number) => {
    if (terminated) return terminated[row] !== 1;
    return truncated?.[row] === 1 || (done !== undefined && done[row] !== 1);
  };

  const envs = log.has('env') ? Groups.of(await log.complete('env')) : Groups.whole(log.rows);
  const isNamed = log.has('episode');
  const groups = isNamed ? envs.splitBy(await log.complete('episode')) : splitAtEnds(envs, ends);
  const steps = isNamed && log.has('step') ? await log.complete('step') : undefined;

  const rows = new Int32Array(log.rows);
  const offsets = new Int32Array(groups.count + 1);
  const isCut = new Uint8Array(groups.count);
  let fault: [row: number, message: string] | undefined;
  groups.forEach(new Float64Array(log.rows), (members, episode) => {
    if (steps) members.sort((a, b) => steps[a] - steps[b] || a - b);
    for (let t = 1; t < members.length; t++) {
      const [previous, row] = [members[t - 1], members[t]];
      if (steps && steps[row] === steps[previous])
        fault ??= [row, `its episode has step ${steps[row]} twice`];
      else if (ends(previous)) fault ??= [row, 'its episode has ended in an earlier step'];
    }
    rows.set(members, offsets[episode]);
    offsets[episode + 1] = offsets[episode] + members.length;
    isCut[episode] = Number(isCutAt(members[members.length - 1]));
  });
  if (!fault) return new Episodes(log, rows, offsets, isCut);
  const remedy = `if '${log.used.episode}' is used again for later episodes, pass \`map: env=${log.used.episode}\``;
  throw await log.errorAt(fault[0], `${fault[1]}; ${remedy}`);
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
