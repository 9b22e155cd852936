// What the task generators share: their options, and a random stream for each row.

import { Random } from '../../core/random.js';
import * as s from '../../core/schema.js';

export const TASK_FIELDS = {
  /** Default 100. Infinity never ends. */
  count: s.option(s.integer(0), 'how many rows', { default: 100 }),
  /** From 0 to 20, fractions included. Default 1. */
  difficulty: s.option(s.number(0, 20), 'from 0 to 20, fractions included', { default: 1, argument: 'd' }),
  /** Default 0. */
  seed: s.option(s.integer(0), 'the same seed gives the same rows', { default: 0 }),
};

export type TaskOptions = s.InputOf<typeof TASK_FIELDS>;

type Rows<Fields> = Iterable<{ id: string; difficulty: number } & Fields>;

/** Each row has its own random stream, and an `answer` that scores 1. The result can be iterated again. */
export function defineGenerator<Fields extends { prompt: string; answer: string }>(
  name: string,
  make: (random: Random, difficulty: number) => Fields,
): (options?: TaskOptions) => Rows<Fields> {
  return (options = {}) => {
    const isEndless = options?.count === Infinity;
    const given = isEndless ? { ...options, count: 0 } : options;
    const { seed, difficulty, count } = s.parse(name, s.options(TASK_FIELDS), given);
    return {
      *[Symbol.iterator]() {
        for (let i = 0; isEndless || i < count; i++) {
          const id = `${name}-s${seed}-d${difficulty}-${i}`;
          yield { id, ...make(new Random(id), difficulty), difficulty };
        }
      },
    };
  };
}
