// The public `tasks`. `coppice tasks` offers each of them by name.
export { arithmetic, countdown } from './expressions.js';
export type { TaskOptions } from './generator.js';
export { gridWorld } from './grid-world.js';
