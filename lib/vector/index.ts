export type { VectorResult } from './arrays.js';
export { defineVectorEnvironment, type Space, type VectorEnvironment, type VectorSpec } from './define.js';
export type { VectorEnvOptions } from './stepper.js';
export { VectorEnv } from './vector-env.js';
