// From what --data names to the files that it means.

import { readFile, stat } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, sep } from 'node:path';
import { CoppiceError } from '../../core/errors.js';
import { isPlainPath } from '../../model/hub/cache.js';
import { type DownloadProgress, isHubId } from '../../model/hub/snapshot.js';
import { unreadable } from '../../text/file.js';
import { inNaturalOrder } from '../../text/names.js';
import { shellWord } from '../../text/printable.js';
import { FORMATS_READ } from '../formats/signatures.js';
import { MANIFEST_NAME } from '../run/manifest.js';
import { dataFilesAmong, endingOf, kindOf } from './data-files.js';
import { chooseSplit, type SplitOptions, splitIn } from './splits.js';

export interface LocateOptions extends SplitOptions {
  onDownload?(progress: DownloadProgress): void;
}

/** A file, a pipe or a run folder. */
export interface Located {
  path: string;
  /** For messages, where the path would say little. */
  name?: string;
  sheet?: string;
}

/** owner/name@revision:config:split, or hf://datasets/owner/name@revision/pattern. */
export interface HubSpec {
  repo: string;
  revision?: string;
  /** A config, a split, or both. */
  parts: string[];
  pattern?: string;
}

const HUB_URL = /^hf:\/\/datasets\/([^/@:]+\/[^/@:]+)(?:@([^/:]+))?(?:((?::[^:]+){0,2})|\/(.+))$/;
const HUB_ID = /^([^/@:]+\/[^/@:]+)(?:@([^:]+))?((?::[^:]+){0,2})$/;

const statOf = (path: string) => stat(path).catch(() => undefined);

/** A path that exists is never read as a pattern or an id. */
export async function locate(spec: string, options: LocateOptions): Promise<Located[]> {
  let missing: unknown;
  const found = await stat(spec).catch((error) => {
    missing = error;
  });
  if (found) {
    const isFolder = found.isDirectory() && !(await statOf(join(spec, MANIFEST_NAME)));
    const paths = isFolder ? ((await savedFiles(spec, options)) ?? (await filesIn(spec))) : [spec];
    return paths.map((path) => ({ path }));
  }
  const [, book, sheet] = /^(.+):([^:/]+)$/.exec(spec) ?? [];
  if (book && (await statOf(book))?.isFile()) return [{ path: book, sheet }];
  const onHub = await hubSpecOf(spec);
  if (onHub) return (await import('./hub-files.js')).hubFilesOf(onHub, options);
  if (/^[a-z][a-z\d]*:\/\//.test(spec))
    throw unreadable(
      spec,
      'expected a local path or the id of a hub data set; download it, or pipe it in with --data -',
    );
  if (!/[*?[{]/.test(spec)) throw unreadable(spec, missing);

  const { glob } = await import('tinyglobby');
  const matches = await glob(spec, { absolute: isAbsolute(spec), expandDirectories: false });
  if (matches.length === 0) throw new CoppiceError('INVALID_INPUT', `no file matches ${spec}`);
  return inNaturalOrder(matches).map((path) => ({ path }));
}

async function hubSpecOf(spec: string): Promise<HubSpec | undefined> {
  const url = HUB_URL.exec(spec);
  const [, repo, revision, parts = '', pattern] = url ?? HUB_ID.exec(spec) ?? [];
  if (!repo || !isHubId(repo)) return undefined;
  // A mistyped path stays on this machine.
  if (!url && (kindOf(repo) || (await statOf(dirname(repo))))) return undefined;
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
    const pathOf = (split: string) => join(folder, split);
    return savedFiles(pathOf(chooseSplit(folder, splits, pathOf, options)), options);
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
  const refuse = (problem: string) =>
    new CoppiceError('INVALID_INPUT', `${folder} is a folder with ${problem}`);
  if (files.length === 0) {
    throw refuse(
      `no files of ${FORMATS_READ}${runs.length > 0 ? `; name a run, such as ${join(folder, runs[0])}` : ''}`,
    );
  }

  if (all.some((path) => path.startsWith('_delta_log/')))
    throw refuse('a Delta table, which keeps the files of its old versions; write it as Parquet');

  const splits = new Set(files.flatMap((path) => splitIn(path) ?? []));
  if (splits.size > 1) {
    const example = files.find(splitIn)?.replace(/\d+-of-\d+[^.]*/, '*') as string;
    throw refuse(
      `several splits (${[...splits].join(', ')}); name the files of one, such as --data ${shellWord(join(folder, example))}`,
    );
  }
  const kinds = new Set(files.map(kindOf));
  if (kinds.size > 1) {
    const example = join(folder, `**/*${endingOf(files[0])}`);
    throw refuse(
      `several kinds of files (${[...kinds].join(', ')}); name one kind, such as --data ${shellWord(example)}`,
    );
  }
  return files.map((path) => join(folder, path));
}
