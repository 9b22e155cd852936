export * from './demonstrations.js';
export * from './distributions.js';
export * from './masks.js';
export * from './preferences.js';
export * from './regularized.js';
export * from './standard.js';
export * from './trust-regions.js';
