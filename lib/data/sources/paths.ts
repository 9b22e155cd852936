// From what `data` names to the files that it means.

import { readFile, stat } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, sep } from 'node:path';
import { isPlainPath } from '../../model/hub/cache.js';
import { isHubId } from '../../model/hub/snapshot.js';
import { unreadable } from '../../text/file.js';
import { inNaturalOrder } from '../../text/names.js';
import { shellWord } from '../../text/printable.js';
import { badInput } from '../../text/record.js';
import { FORMATS_READ } from '../formats/signatures.js';
import { MANIFEST_NAME } from '../run/manifest.js';
import type { Located, LocateOptions } from './data-files.js';
import { chooseSplit, dataFilesAmong, fileEnding, fileKind, splitIn } from './data-files.js';
import type { HubSpec } from './hub-files.js';

const HUB_URL = /^hf:\/\/datasets\/([^/@:]+\/[^/@:]+)(?:@([^/:]+))?(?:((?::[^:]+){0,2})|\/(.+))$/;
const HUB_ID = /^([^/@:]+\/[^/@:]+)(?:@([^:]+))?((?::[^:]+){0,2})$/;

const tryStat = (path: string) => stat(path).catch(() => undefined);

/** A path that exists is never read as a pattern or an id. */
export async function locate(spec: string, options: LocateOptions): Promise<Located[]> {
  const found = await stat(spec).catch((error: Error) => error);
  if ('size' in found) {
    const isFolder = found.isDirectory() && !(await tryStat(join(spec, MANIFEST_NAME)));
    const paths = isFolder ? ((await savedFiles(spec, options)) ?? (await filesIn(spec))) : [spec];
    return paths.map((path) => ({ path }));
  }
  const [, book, sheet] = /^(.+):([^:/]+)$/.exec(spec) ?? [];
  if (book && (await tryStat(book))?.isFile()) return [{ path: book, sheet }];
  const onHub = await parseHubSpec(spec);
  if (onHub) return (await import('./hub-files.js')).fetchHubFiles(onHub, options);
  const isUrl = /^[a-z][a-z\d]*:\/\//.test(spec);
  if (isUrl) throw unreadable(spec, 'expected a path or a hub id; download it, or pipe it in with `data: -`');
  if (!/[*?[{]/.test(spec)) throw unreadable(spec, found);

  const { glob } = await import('tinyglobby');
  const matches = await glob(spec, { absolute: isAbsolute(spec), expandDirectories: false });
  if (matches.length === 0) throw badInput(`no file matches ${spec}`);
  return inNaturalOrder(matches).map((path) => ({ path }));
}

async function parseHubSpec(spec: string): Promise<HubSpec | undefined> {
  const url = HUB_URL.exec(spec);
  const [, repo, revision, parts = '', pattern] = url ?? HUB_ID.exec(spec) ?? [];
  if (!repo || !isHubId(repo)) return undefined;
  // A mistyped path stays on this machine.
  if (!url && (fileKind(repo) || (await tryStat(dirname(repo))))) return undefined;
  return { repo, revision: revision?.replace(/%2F/gi, '/'), parts: parts.split(':').slice(1), pattern };
}

/** Of a folder that `save_to_disk` wrote. Its other Arrow files are caches. Undefined for any other folder. */
async function savedFiles(folder: string, options: LocateOptions): Promise<string[] | undefined> {
  const listIn = async (file: string, key: string): Promise<unknown[]> => {
    const list = await readFile(join(folder, file), 'utf8')
      .then((text) => JSON.parse(text)[key])
      .catch(() => undefined);
    return Array.isArray(list) ? list : [];
  };
  const splits = (await listIn('dataset_dict.json', 'splits')).filter(isPlainPath);
  if (splits.length > 0) {
    const toPath = (split: string) => join(folder, split);
    return savedFiles(toPath(chooseSplit(folder, splits, toPath, options)), options);
  }
  const files = (await listIn('state.json', '_data_files')).map((each) => Object(each).filename);
  return files.length > 0 && files.every(isPlainPath) ? files.map((file) => join(folder, file)) : undefined;
}

async function filesIn(folder: string): Promise<string[]> {
  const { glob } = await import('tinyglobby');
  const all = inNaturalOrder(await glob('**', { cwd: folder }));
  // The job's own output may be in there.
  const runs = all.filter((path) => basename(path) === MANIFEST_NAME).map((path) => dirname(path) + sep);
  const files = dataFilesAmong(all.filter((path) => !runs.some((run) => path.startsWith(run))));
  const refuse = (problem: string) => badInput(`${folder} is a folder with ${problem}`);
  const suggest = (pattern: string) => `such as \`data: ${shellWord(join(folder, pattern))}\``;
  if (files.length === 0)
    throw refuse(`no files of ${FORMATS_READ}${runs.length > 0 ? `; name a run, ${suggest(runs[0])}` : ''}`);
  if (all.some((path) => path.startsWith('_delta_log/')))
    throw refuse('a Delta table, which keeps the files of its old versions; write it as Parquet');

  const splits = [...new Set(files.flatMap((path) => splitIn(path) ?? []))];
  if (splits.length > 1) {
    const shards = String(files.find(splitIn)).replace(/\d+-of-\d+[^.]*/, '*');
    throw refuse(`several splits (${splits.join(', ')}); name the files of one, ${suggest(shards)}`);
  }
  const kinds = [...new Set(files.map(fileKind))];
  if (kinds.length === 1) return files.map((path) => join(folder, path));
  throw refuse(
    `several kinds of files (${kinds.join(', ')}); name one, ${suggest(`**/*${fileEnding(files[0])}`)}`,
  );
}
