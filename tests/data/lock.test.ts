import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { withLock } from '../../lib/data/run/lock.js';
import { claimShard } from '../../lib/data/run/manifest.js';
import { scratchFile, scratchFolder } from './scratch.js';

test('a shard has one writer at a time', async () => {
  const folder = scratchFolder();
  const releases = [await claimShard(folder, 0), await claimShard(folder, 1)];
  await expect(claimShard(folder, 0)).rejects.toMatchObject({ code: 'RUN_LOCKED' });
  for (const release of releases) await release();
  await (await claimShard(folder, 0))();
  expect(readdirSync(folder)).toEqual([]);
});

test('contenders take turns', async () => {
  const path = join(scratchFolder(), 'lock');
  let total = 0;
  const addOne = async () => {
    const seen = total;
    await sleep(5);
    total = seen + 1;
  };
  await Promise.all(Array.from({ length: 8 }, () => withLock(path, addOne)));
  expect(total).toBe(8);
});

test('a folder that was made for nothing is removed', async () => {
  const folder = join(scratchFolder(), 'run');
  await (await claimShard(folder, 0))();
  expect(existsSync(folder)).toBe(false);
});

test("someone else's files are not written among", async () => {
  const file = scratchFile('notes.txt', '');
  await expect(claimShard(dirname(file), 0)).rejects.toThrow(/holds 'notes.txt' and no _manifest.json/);
  await expect(claimShard(file, 0)).rejects.toThrow(/is a file/);
});
