// Where a page may be written.

import { mkdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { CoppiceError, invalid } from '../core/errors.js';
import { attempt, exists, ifPresent, writeAtomically } from '../core/files.js';
import { MANIFEST_NAME } from '../data/run/manifest.js';
import { TRAINING_NAME } from '../train/folder.js';

/** pandas takes every file under a run folder for data, unless its path there begins with an underscore. */
export async function checkPagePath(flag: string, path: string): Promise<void> {
  const existing = await ifPresent(path, stat);
  if (path === '' || path.endsWith('/') || (existing && !existing.isFile()))
    throw invalid(flag, 'the path of a file, such as report.html', path);
  const isPage = /\.html?$/i.test(path);
  for (let entry = resolve(path); entry !== dirname(entry); entry = dirname(entry)) {
    const folder = await ifPresent(dirname(entry), (link) => realpath(link));
    if (folder === null) continue;
    entry = join(folder, basename(entry));
    if (!isPage && (await exists(join(folder, TRAINING_NAME))))
      throw invalid(flag, 'a name that ends in .html, since it is inside a training folder', path);
    if (!(await exists(join(folder, MANIFEST_NAME)))) continue;
    if (basename(entry).startsWith('_') && isPage) continue;
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `${flag}: ${path} is inside a run folder, where other tools would take it for data; ` +
        `write it elsewhere, or to ${join(folder, '_report.html')}`,
    );
  }
}

export async function writePage(path: string, page: string): Promise<void> {
  await attempt('write', path, () => mkdir(dirname(path), { recursive: true }));
  await writeAtomically(path, page);
}
