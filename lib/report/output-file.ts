// The files that a report is written to.
import { mkdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { badOptions, invalid } from '../core/errors.js';
import { attempt, exists, ifPresent, writeAtomically } from '../core/files.js';
import { MANIFEST_NAME } from '../data/run/manifest.js';
import { TRAINING_NAME } from '../train/folder.js';
import type { ReportDocument } from './document.js';

/** pandas takes every file under a run folder for data, unless its path there begins with an underscore. */
export async function checkPagePath(name: string, path: string): Promise<void> {
  const existing = await ifPresent(path, stat);
  if (path === '' || path.endsWith('/') || (existing && !existing.isFile()))
    throw invalid(name, 'the path of a file, such as report.html', path);
  const isPage = /\.html?$/i.test(path);
  for (let entry = resolve(path); entry !== dirname(entry); entry = dirname(entry)) {
    const folder = await ifPresent(dirname(entry), (link) => realpath(link));
    if (folder === null) continue;
    entry = join(folder, basename(entry));
    if (!isPage && (await exists(join(folder, TRAINING_NAME))))
      throw invalid(name, 'a name that ends in .html, since it is inside a training folder', path);
    if (!(await exists(join(folder, MANIFEST_NAME)))) continue;
    if (basename(entry).startsWith('_') && isPage) continue;
    throw badOptions(
      `${name}: ${path} is inside a run folder, where other tools would take it for data; ` +
        `write it elsewhere, or to ${join(folder, '_report.html')}`,
    );
  }
}

export async function writeOutput(path: string, content: string): Promise<void> {
  await attempt('write', path, () => mkdir(dirname(path), { recursive: true }));
  await writeAtomically(path, content);
}

export async function writePage(path: string, document: ReportDocument): Promise<void> {
  const { renderPage } = await import('./render/page.js');
  await writeOutput(path, await renderPage(document));
}
