export * as blocks from './blocks/index.js';
export type { SavedTracker, Tracker } from './blocks/tracker.js';
export * from './methods/index.js';
