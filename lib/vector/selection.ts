// Checked copies of the two ways to name some of the environments.
import * as check from '../core/check.js';
import { invalid } from '../core/errors.js';

export type Mask = ArrayLike<number | boolean>;

export function checkMask(mask: unknown, count: number): Uint8Array {
  if (!check.isList(mask) || mask.length !== count) throw invalid('mask', `a list of ${count} flags`, mask);
  const copy = new Uint8Array(count);
  for (let env = 0; env < count; env++) {
    const flag = mask[env];
    if (flag === 1 || flag === true) copy[env] = 1;
    else if (flag !== 0 && flag !== false) throw invalid(`mask[${env}]`, '0, 1, true or false', flag);
  }
  return copy;
}

/** The environments that were sent an action, and not yet received. */
export class InFlight {
  size = 0;
  private readonly flags: Uint8Array;

  constructor(count: number) {
    this.flags = new Uint8Array(count);
  }

  /** Adds all of `ids` (by default, every environment) or none, and returns a copy of them. */
  add(ids: unknown): Int32Array {
    const { flags } = this;
    if (ids !== undefined && !check.isList(ids)) throw invalid('ids', 'a list of environment indices', ids);
    if (ids && ids.length > flags.length)
      throw invalid('ids', `at most ${flags.length} environment indices`, ids);
    const copy = new Int32Array(ids?.length ?? flags.length);
    for (let row = 0; row < copy.length; row++) {
      const env = ids ? ids[row] : row;
      if (typeof env !== 'number' || flags[env] !== 0) {
        this.remove(copy.subarray(0, row));
        check.integer(`ids[${row}]`, env, 0, flags.length - 1);
        throw invalid(`ids[${row}]`, 'an environment that is not in flight already', env);
      }
      copy[row] = env;
      flags[env] = 1;
      this.size++;
    }
    return copy;
  }

  remove(ids: Int32Array): void {
    for (const env of ids) this.flags[env] = 0;
    this.size -= ids.length;
  }

  clear(): void {
    this.flags.fill(0);
    this.size = 0;
  }
}
