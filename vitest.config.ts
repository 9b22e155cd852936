import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['tests/**/*.test.ts'],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // No core is kept free, since many tests wait for a process or a timer.
    maxWorkers: availableParallelism(),
  },
});
