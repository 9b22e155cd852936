import * as check from '../../core/check.js';
import { AGGREGATES, type TokenTerm } from './objective.js';
import type { Signal } from './signal.js';

/** How many groups have a sequence where `counts` is not 0. */
export function groupCount(counts: Signal = 1): Signal {
  return ['sum', ['where', ['groupSum', counts], ['div', 1, ['groupSum', 1]], 0]];
}

/** What a token's part of the term is divided by. */
export function denominator(
  { tokens: selected, aggregate = 'token-mean', maxLength }: TokenTerm,
  totals: Record<'tokens' | 'sequences', Signal>,
): Signal {
  const length: Signal = ['sequenceSum', selected === undefined ? 1 : ['where', selected, 1, 0]];
  const sequences: Signal = selected === undefined ? totals.sequences : ['sum', ['gt', length, 0]];
  switch (check.oneOf('aggregate', aggregate, AGGREGATES)) {
    case 'token-mean':
      return selected === undefined ? totals.tokens : ['sum', length];
    case 'sequence-mean':
      return ['mul', sequences, length];
    case 'sequence-sum':
      return sequences;
    case 'constant':
      return ['mul', sequences, check.finite("maxLength (for aggregate 'constant')", maxLength, 1)];
    case 'group-mean':
      return ['mul', groupCount(length), ['groupSum', length]];
    case 'sum':
      return 1;
  }
}
