// From rows to episodes, which may be interleaved, shuffled, or marked only by their last steps.
import { Groups } from '../../advantages/math/groups.js';
import { tabulate, type Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import type { Log, Warn } from './log.js';
import type { LogRole } from './roles.js';

const ENDS = ['done', 'terminated', 'truncated'] as const;
export const EPISODE_ROLES: LogRole[] = ['episode', 'env', 'step', ...ENDS];

/** Episodes are numbered in the order of their first rows. */
export class Episodes {
  readonly count: number;

  constructor(
    /** False when each row is an episode of its own. */
    readonly hasSteps: boolean,
    /** The log's rows, episode by episode and step by step. */
    readonly rows: Int32Array,
    readonly offsets: Int32Array,
    /** For each episode: nonzero if it was cut short, so that the state after it still has a value. */
    readonly isCut = new Uint8Array(offsets.length - 1),
  ) {
    this.count = offsets.length - 1;
  }

  static ofSingleRows(rows: Int32Array): Episodes {
    return new Episodes(false, rows, countUp(rows.length + 1));
  }

  /** From the order of the log to that of `rows`. */
  pack(perRow: Vector): Vector {
    return tabulate(this.rows.length, (at) => perRow[this.rows[at]]);
  }

  firstOf(perRow: Vector): Vector {
    return tabulate(this.count, (episode) => perRow[this.rows[this.offsets[episode]]]);
  }

  lastOf(perRow: Vector): Vector {
    return tabulate(this.count, (episode) => perRow[this.rows[this.offsets[episode + 1] - 1]]);
  }

  lengths(): Vector {
    return tabulate(this.count, (episode) => this.offsets[episode + 1] - this.offsets[episode]);
  }
}

export function countUp(length: number): Int32Array {
  return new Int32Array(length).map((_, i) => i);
}

export function hasSteps(log: Log): boolean {
  return log.has('episode') || ENDS.some((role) => log.has(role));
}

export async function arrangeSteps(log: Log, warn: Warn): Promise<Episodes> {
  if (log.options.skipBadRows) {
    const message = '--skip-bad-rows is not for the steps of episodes: a missing step would change a return';
    throw new CoppiceError('INVALID_ARGUMENT', message);
  }
  const [done, terminated, truncated] = await Promise.all(ENDS.map((role) => log.sparse(role)));
  for (const [role, flags] of [
    ['done', done],
    ['terminated', terminated],
  ] as const) {
    if (!flags?.includes(0) || !flags.includes(NaN)) continue;
    warn(`'${log.used[role]}' is false in some rows and empty in others, which count as false too`);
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
  if (!fault) return new Episodes(true, rows, offsets, isCut);
  const remedy = `if '${log.used.episode}' is used again for later episodes, pass --map env=${log.used.episode}`;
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
