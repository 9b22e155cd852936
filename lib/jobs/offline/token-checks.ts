// Ways in which two lists of token logprobs fail to give a true ratio. Their sums no longer show them.
import { isList } from '../../check.js';
import type { Row } from '../../text/record.js';
import type { Warn } from './log.js';
import type { LogMap } from './roles.js';

const BEHAVIOR_COLUMNS = ['behavior_logprobs', 'logged_logprobs'];
/** In nats a token: well above rounding, and below what any filter of the vocabulary does. */
const FILTERED = 1e-3;

/** For the columns of a run, wherever they are now. */
export class TokenChecks {
  private readonly counts = BEHAVIOR_COLUMNS.map((name) => ({ name, misaligned: 0, filtered: 0 }));

  add(row: Row): void {
    const { logprobs, sampling_logprobs: drawn, logged_logprobs: logged } = row;
    const isFiltered =
      Array.isArray(drawn) &&
      Array.isArray(logged) &&
      drawn.some((each, t) => Math.abs(each - logged[t]) > FILTERED);
    for (const count of this.counts) {
      const behavior = row[count.name];
      // A list of one may be the total.
      if (
        isList(logprobs) &&
        isList(behavior) &&
        behavior.length !== 1 &&
        behavior.length !== logprobs.length
      ) {
        count.misaligned++;
      }
      if (isFiltered) count.filtered++;
    }
  }

  report(used: LogMap, warn: Warn): void {
    const count = this.counts.find(({ name }) => name === (used.behavior_logprob ?? used.logged_logprob));
    if (count?.misaligned) {
      warn(
        `in ${count.misaligned} rows, ${count.name} and logprobs differ in length; their sums are compared, ` +
          'which is wrong if one lacks a token such as the EOS. `coppice score --behavior-model` aligns them',
      );
    }
    if (count?.filtered) {
      warn(
        `${count.filtered} rows were drawn greedily or through a filter, so ${count.name} are not their ` +
          'propensities; --map behavior_logprob=sampling_logprobs gives those',
      );
    }
  }
}
