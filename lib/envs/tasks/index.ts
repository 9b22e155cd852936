// The public `tasks`. `coppice tasks` offers each of them by name.
export { arithmetic } from './arithmetic.js';
export { countdown } from './countdown.js';
export type { TaskOptions } from './generator.js';
export { gridWorld } from './grid-world.js';
