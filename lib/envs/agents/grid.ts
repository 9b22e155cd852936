// A maze on a grid, shared by the environment and its task generator.

/** Lines of equal length, made of the four signs below. */
export type Grid = readonly string[];
export type Position = readonly [row: number, column: number];

export const [AGENT, GOAL, WALL, FLOOR] = 'AG#.';

const STEPS = { up: [-1, 0], down: [1, 0], left: [0, -1], right: [0, 1] } as const;
export type Move = keyof typeof STEPS;
export const MOVES = Object.keys(STEPS) as Move[];

export function findPositions(grid: Grid, sign: string): Position[] {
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
export function distancesFrom(grid: Grid, origin: Position): (position: Position) => number {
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

export function withSign(grid: Grid, [row, column]: Position, sign: string): string[] {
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
