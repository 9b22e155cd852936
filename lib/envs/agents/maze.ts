// A maze on a grid: moving in one, reading one from a row, and generating one.
import type { Random } from '../../core/random.js';
import { badField, rowField } from '../rows.js';

/** Lines of equal length, made of the four signs below. */
type Grid = readonly string[];
export type Position = readonly [row: number, column: number];

const [AGENT, GOAL, WALL, FLOOR] = 'AG#.';

const STEPS = { up: [-1, 0], down: [1, 0], left: [0, -1], right: [0, 1] } as const;
export type Move = keyof typeof STEPS;
const MOVES = Object.keys(STEPS) as Move[];

function findPositions(grid: Grid, sign: string): Position[] {
  return grid.flatMap((line, row) =>
    [...line].flatMap((cell, column) => (cell === sign ? [[row, column] as const] : [])),
  );
}

/** Undefined when a wall or the edge is in the way. */
export function moved(grid: Grid, [row, column]: Position, move: Move): Position | undefined {
  const next = [row + STEPS[move][0], column + STEPS[move][1]] as const;
  return (grid[next[0]]?.[next[1]] ?? WALL) === WALL ? undefined : next;
}

/** The fewest moves between `origin` and any position: Infinity where there is no way. */
function distancesFrom(grid: Grid, origin: Position): (position: Position) => number {
  const table = grid.map((line) => new Array<number>(line.length).fill(Infinity));
  const distance = ([row, column]: Position) => table[row][column];
  table[origin[0]][origin[1]] = 0;
  const queue = [origin];
  for (const position of queue) {
    for (const move of MOVES) {
      const next = moved(grid, position, move);
      if (!next || distance(next) < Infinity) continue;
      table[next[0]][next[1]] = distance(position) + 1;
      queue.push(next);
    }
  }
  return distance;
}

function withSign(grid: Grid, [row, column]: Position, sign: string): string[] {
  return grid.with(row, grid[row].slice(0, column) + sign + grid[row].slice(column + 1));
}

/** Spaces keep a tokenizer from merging cells. */
export function picture(grid: Grid, agent: Position): string {
  const empty = grid.map((line) => line.replace(AGENT, FLOOR));
  return withSign(empty, agent, AGENT)
    .map((line) => [...line].join(' '))
    .join('\n');
}

export function briefing(grid: Grid): string {
  return (
    `You are ${AGENT} on this map. Reach ${GOAL}. You cannot cross a wall (${WALL}) or leave the map.\n\n` +
    `${picture(grid, findPositions(grid, AGENT)[0])}\n\nReply with one move: up, down, left or right.`
  );
}

export function readMaze(row: unknown) {
  const grid = rowField(row, 'grid');
  const refuse = (expected: string) => badField("field 'grid'", expected, grid);
  const isLine = (line: unknown): line is string => typeof line === 'string' && /^[AG#.]+$/.test(line);
  if (!Array.isArray(grid) || !grid.every(isLine) || grid.some((line) => line.length !== grid[0].length)) {
    throw refuse("a list of lines of equal length, made of 'A', 'G', '#' and '.'");
  }
  const [starts, goals] = [findPositions(grid, AGENT), findPositions(grid, GOAL)];
  if (starts.length !== 1 || goals.length !== 1) throw refuse("one 'A' and one 'G'");
  const distance = distancesFrom(grid, goals[0]);
  if (distance(starts[0]) === Infinity) throw refuse("a way from 'A' to 'G'");
  return { grid, start: starts[0], distance };
}

const WALL_SHARE = 0.25;

/** With sides of 3 + difficulty. The goal is at least side - 1 moves away. */
export function generateMaze(
  random: Random,
  difficulty: number,
): { prompt: string; answer: string; grid: string[] } {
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
}

function shortestWay(grid: Grid, from: Position, distance: (position: Position) => number): Move[] {
  for (const move of MOVES) {
    const next = moved(grid, from, move);
    if (next && distance(next) < distance(from)) return [move, ...shortestWay(grid, next, distance)];
  }
  return [];
}
