import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { defineConfig } from 'vitest/config';

/** What one test file could leave behind for the next, or be misled by. */
const PROCESS_STATE =
  /\bvi\.(mock|spyOn|stub|useFake|setSystem)|\bprocess\.(on|cpuUsage)|globalThis|afterAll\(/;

function needsOwnProcess(path: string): boolean {
  const source = readFileSync(join(import.meta.dirname, path), 'utf8');
  const imports = Array.from(source.matchAll(/ from '(\..*)\.js';$/gm), ([, to]) => join(dirname(path), to));
  return (
    PROCESS_STATE.test(source) ||
    imports.some(
      (to) =>
        /^tests/.test(to) && existsSync(join(import.meta.dirname, `${to}.ts`)) && needsOwnProcess(`${to}.ts`),
    )
  );
}

const files = readdirSync(join(import.meta.dirname, 'tests'), { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.test.ts'))
  .map((name) => join('tests', name));

export default defineConfig({
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // No core is kept free, since many tests wait for a process or a timer.
    maxWorkers: availableParallelism(),
    // Starting a process and importing the library takes longer than most files do.
    projects: [true, false].map((isolate) => ({
      extends: true,
      test: {
        name: isolate ? 'alone' : 'shared',
        isolate,
        include: files.filter((path) => needsOwnProcess(path) === isolate),
      },
    })),
  },
});
