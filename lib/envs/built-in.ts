import type { Environment } from './define.js';
import { checkMathAnswer, math } from './math/reward.js';

export interface BuiltIn {
  environment: Environment<unknown>;
  /** Raise it when a verdict changes, so that no run is resumed under other rules. */
  version: number;
  /** What was expected, if no completion could be scored against this answer. */
  checkAnswer(answer: unknown): string | undefined;
}

export const BUILT_INS: ReadonlyMap<string, BuiltIn> = new Map([
  ['math', { environment: math, version: 2, checkAnswer: checkMathAnswer }],
]);
