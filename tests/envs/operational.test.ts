import { expect, test } from 'vitest';
import { fingerprintOf } from '../../lib/envs/runtime/load.js';

test.each([
  ['math', { preload: true }],
  ['code', { python: '/opt/python3' }],
  ['interpreter', { python: '/opt/python3' }],
  ['judge', { timeoutMs: 7 }],
])('a resume of %s may change %j', async (name, options) => {
  expect(await fingerprintOf({ name, options })).toBe(await fingerprintOf({ name, options: {} }));
});
