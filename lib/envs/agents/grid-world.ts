// A walk through a maze, one move a turn.

import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import { asMessages, type InteractiveEnvironment } from '../define.js';
import { afterReasoning } from '../reasoning.js';
import { findProblem } from '../rows.js';
import { briefing, type Move, moved, type Position, picture, readMaze } from './maze.js';

const GRID_WORLD = {
  /** 'progress', the default, pays each move the share of the way that it gains or loses. 'goal' pays on arrival. */
  rewards: s.optional(s.oneOf(['progress', 'goal']), 'progress'),
  /** Taken off for a turn that names no move or a blocked one. Default 0.1. */
  penalty: s.optional(s.nonNegative, 0.1),
  /** Turns beyond those of the shortest way, after which the episode is cut short. Default 8. */
  spareTurns: s.optional(s.integer(0), 8),
};

export type GridWorldOptions = s.InputOf<typeof GRID_WORLD>;

/** A walk to the goal of the row's `grid`, one move a turn. Without penalties, arriving adds up to 1. */
export const gridWorld: Factory<GridWorldOptions, InteractiveEnvironment<unknown, Position>> = defineBuiltIn({
  name: 'grid-world',
  version: 2,
  options: GRID_WORLD,
  create: ({ rewards, penalty, spareTurns }) => ({
    maxTurns: s.INT32_MAX, // each maze sets its own
    reset({ task, prompt }) {
      const { grid, start } = readMaze(task);
      return { state: start, messages: asMessages(prompt ?? briefing(grid)) };
    },
    step({ task, state, turn, text, startsInReasoning }) {
      const { grid, start, distance } = readMaze(task);
      const worth = (at: Position) =>
        rewards === 'goal' ? Number(distance(at) === 0) : 1 - distance(at) / distance(start);
      const move = lastMove(afterReasoning({ text, startsInReasoning }));
      const next = move && moved(grid, state, move);
      const position = next ?? state;
      const done = distance(position) === 0;
      const content = done ? 'You reached the goal.' : `${outcome(move, next)}\n\n${picture(grid, position)}`;
      return {
        state: position,
        messages: [{ role: 'user', content }],
        reward: next ? worth(next) - worth(state) : 0 - penalty,
        done,
        truncated: !done && turn + 1 >= distance(start) + spareTurns,
      };
    },
  }),
  checkRow: (row) => findProblem(() => readMaze(row)),
});

/** The last, so that the policy may think aloud first. */
function lastMove(text: string): Move | undefined {
  return text
    .toLowerCase()
    .match(/\b(?:up|down|left|right)\b/g)
    ?.at(-1) as Move | undefined;
}

function outcome(move: Move | undefined, next: Position | undefined): string {
  if (!move) return 'That is not a move. Reply with up, down, left or right.';
  return next ? `You moved ${move}.` : `You cannot move ${move}.`;
}
