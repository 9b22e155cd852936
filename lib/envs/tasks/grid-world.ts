import {
  AGENT,
  briefing,
  distancesFrom,
  FLOOR,
  findPositions,
  GOAL,
  type Grid,
  MOVES,
  type Move,
  moved,
  type Position,
  WALL,
  withSign,
} from '../agents/grid.js';
import { defineGenerator } from './generator.js';

const WALL_SHARE = 0.25;

/** Mazes for `gridWorld`, with sides of 3 + difficulty. The goal is at least side - 1 moves away. */
export const gridWorld = defineGenerator('grid-world', (random, difficulty) => {
  const side = random.round(3 + difficulty);
  const line = () =>
    Array.from({ length: side }, () => (random.uniform() < WALL_SHARE ? WALL : FLOOR)).join('');
  for (;;) {
    const goal = [random.integer(0, side - 1), random.integer(0, side - 1)] as const;
    const empty = withSign(Array.from({ length: side }, line), goal, GOAL);
    const distance = distancesFrom(empty, goal);
    const starts = findPositions(empty, FLOOR).filter(
      (at) => distance(at) >= side - 1 && distance(at) < Infinity,
    );
    if (starts.length === 0) continue;
    const start = random.pick(starts);
    const grid = withSign(empty, start, AGENT);
    return { prompt: briefing(grid), answer: shortestWay(grid, start, distance).join(' '), grid };
  }
});

function shortestWay(grid: Grid, from: Position, distance: (position: Position) => number): Move[] {
  for (const move of MOVES) {
    const next = moved(grid, from, move);
    if (next && distance(next) < distance(from)) return [move, ...shortestWay(grid, next, distance)];
  }
  return [];
}
