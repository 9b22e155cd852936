import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** Files that replace modules or measure their process. The others share one, which starts much sooner. */
const ISOLATED = 'tests/**/*.isolated.test.ts';

export default defineConfig({
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // No core is kept free, since many tests wait for a process or a timer.
    maxWorkers: availableParallelism(),
    restoreMocks: true,
    unstubEnvs: true,
    unstubGlobals: true,
    projects: [
      { extends: true, test: { name: 'isolated', include: [ISOLATED] } },
      {
        extends: true,
        test: { name: 'shared', include: ['tests/**/*.test.ts'], exclude: [ISOLATED], isolate: false },
      },
    ],
  },
});
