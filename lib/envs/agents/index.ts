export { type CalculatorOptions, calculator } from './calculator/environment.js';
export { type CountdownOptions, countdown } from './countdown.js';
export { type GridWorldOptions, gridWorld } from './grid/environment.js';
export { openEnv } from './open-env/environment.js';
export type { OpenEnvOptions } from './open-env/options.js';
export { type SearchOptions, search } from './search/environment.js';
