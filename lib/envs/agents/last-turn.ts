import type { Environment, InteractiveEnvironment } from '../define.js';

/** A turn that still calls a tool was cut off by a limit. It is no answer, whatever its arguments hold. */
export function lastTurnScoredBy(scorer: Environment<unknown>): InteractiveEnvironment<unknown>['reward'] {
  return (input) => (input.turns.at(-1)?.toolCalls.length ? 0 : scorer.reward(input));
}

/** The version of an environment that another built-in scores: it rises when either does. */
export function versionWith(own: number, scorer: { builtIn: { version: number } }): number {
  return own + scorer.builtIn.version;
}
