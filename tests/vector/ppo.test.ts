import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { root } from './support.js';

test('examples/ppo.ts reaches a mean return of 475', async () => {
  const { stdout } = await promisify(execFile)('node_modules/.bin/jiti', ['examples/ppo.ts'], { cwd: root });
  const returns = [...stdout.matchAll(/mean return (.*)/g)].map(([, value]) => Number(value));
  expect(returns[0]).toBeLessThan(200);
  expect(returns.at(-1)).toBeGreaterThanOrEqual(475);
});
