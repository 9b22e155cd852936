export type { VectorResult } from './arrays.js';
export { defineVectorEnvironment, type VectorEnvironment } from './define.js';
export type { VectorEnvOptions } from './settings.js';
export type { Space, VectorSpec } from './spec.js';
export { VectorEnv } from './vector-env.js';
