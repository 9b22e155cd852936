// The public `tasks`. `coppice tasks` offers each of them by name.
import { generateMaze } from '../agents/maze.js';
import { defineGenerator } from './generator.js';

export { arithmetic, countdown } from './expressions.js';
export type { TaskOptions } from './generator.js';

/** Mazes for the `gridWorld` environment, with sides of 3 + difficulty. */
export const gridWorld = defineGenerator('grid-world', generateMaze);
