// The public `strategies`. Each also has its name on the command line.
export * from './demonstrations.js';
export * from './groups.js';
export * from './mcts.js';
export * from './segments.js';
export * from './steps.js';
