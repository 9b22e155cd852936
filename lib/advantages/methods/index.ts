// The table of estimators: each export of these files is one entry, under its name.
export * from './baselines.js';
export * from './datasets.js';
export * from './filters.js';
export * from './returns.js';
export * from './rewards.js';
export * from './stateful.js';
export * from './steps.js';
export * from './tokens.js';
export * from './trees.js';
export * from './weighted.js';
