import * as check from '../../core/check.js';
import { Random } from '../../core/random.js';

export interface TaskOptions {
  /** Default 0. */
  seed?: number;
  /** From 0 to 20, fractions included. Default 1. */
  difficulty?: number;
  /** Default 100. Infinity never ends. */
  count?: number;
}

export const TASK_DEFAULTS = { seed: 0, difficulty: 1, count: 100 };
export const MAX_DIFFICULTY = 20;

interface Problem {
  prompt: string;
  /** One that scores 1. */
  answer: string;
}

export type TaskGenerator<Fields> = (
  options?: TaskOptions,
) => Iterable<{ id: string; difficulty: number } & Fields>;

/** Each row has its own random stream, so it depends on no other row. The result can be iterated again. */
export function defineGenerator<Fields extends Problem>(
  name: string,
  make: (random: Random, difficulty: number) => Fields,
): TaskGenerator<Fields> {
  return (options = {}) => {
    const {
      seed = TASK_DEFAULTS.seed,
      difficulty = TASK_DEFAULTS.difficulty,
      count = TASK_DEFAULTS.count,
    } = check.options(name, options, ['seed', 'difficulty', 'count']);
    check.integer('seed', seed, 0);
    check.finite('difficulty', difficulty, 0, MAX_DIFFICULTY);
    if (count !== Infinity) check.integer('count', count, 0);
    return {
      *[Symbol.iterator]() {
        for (let i = 0; i < count; i++) {
          const id = `${name}-s${seed}-d${difficulty}-${i}`;
          yield { id, ...make(new Random(id), difficulty), difficulty };
        }
      },
    };
  };
}
