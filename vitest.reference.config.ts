import { defineConfig } from 'vitest/config';

// Checks against other software and real models. They need Python or downloads, so `npm test` leaves them out.
export default defineConfig({
  test: {
    include: ['tests/**/*.check.ts'],
    testTimeout: 600_000,
    hookTimeout: 600_000,
    fileParallelism: false,
  },
});
