// Which of the files in a folder or a hub repository hold its rows, and which split is meant.
import { describe } from '../../core/errors.js';
import type { OnProgress } from '../../model/hub/repo.js';
import { shellWord } from '../../text/printable.js';
import { badInput } from '../../text/record.js';

export interface LocateOptions {
  /** What the rows are for, which decides the split where none is named. Default: data. */
  purpose?: keyof typeof PREFERRED;
  onWarning?(message: string): void;
  onDownload?: OnProgress;
}

/** A file, a pipe or a run folder. `name` is for messages, where the path would say little. */
export type Located = { path: string; name?: string; sheet?: string };

const PREFERRED = { data: ['train'], evaluation: ['validation', 'test'], examples: ['dev', 'train'] };
const SPLIT = /(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval)(?![a-z])/i;

const DATA_FILE = /\.(jsonl|ndjson|json|csv|tsv|parquet|pq|arrows?|feather|ipc|xls[xm])(\.(?:gz|zstd?))?$/i;
/** What `datasets` and the hub keep beside the data, Spark's unfinished copies of it, and Excel's locks. */
const NOT_DATA = /(^|\/)([._]|~\$|(dataset_(infos?|dict)|state)\.json$|cache-[\da-f]+\w*\.arrow$)/;
/** Beside other data files, these are what those were made from. */
const ORIGINAL = /^(arrows?|feather|ipc|xls[xm])$/;

/** Such as 'csv'. Undefined for a name that is no data file's. */
export function fileKind(path: string): string | undefined {
  return DATA_FILE.exec(path)?.[1].toLowerCase();
}

/** Such as '.csv.gz'. */
export function fileEnding(path: string): string {
  return DATA_FILE.exec(path)?.[0] ?? '';
}

/** Of paths within one folder. A compressed copy of a file that is there too would give each row twice. */
export function dataFilesAmong(paths: string[]): string[] {
  const all = new Set(paths);
  const files = paths.filter((path) => {
    const match = DATA_FILE.exec(path);
    return match && !NOT_DATA.test(path) && !(match[2] && all.has(path.slice(0, -match[2].length)));
  });
  const usual = files.filter((path) => !ORIGINAL.test(fileKind(path) ?? ''));
  return usual.length > 0 ? usual : files;
}

/** The word in a path that names a split. */
export function splitIn(path: string): string | undefined {
  return SPLIT.exec(path)?.[1].toLowerCase();
}

/** `toSpec` gives what a user writes to name a split. */
export function chooseSplit(
  name: string,
  splits: string[],
  toSpec: (split: string) => string,
  { purpose = 'data', onWarning }: LocateOptions,
): string {
  if (splits.length === 1) return splits[0];
  const chosen = PREFERRED[purpose].find((split) => splits.includes(split));
  if (chosen === undefined) throw mustChoose(`${name} has several splits`, splits, toSpec);
  const other = splits.find((split) => split !== chosen) as string;
  const fix = `for another, write ${shellWord(toSpec(other))}`;
  onWarning?.(`reading the split ${describe(chosen)} of ${name}; ${fix}`);
  return chosen;
}

export function mustChoose(problem: string, choices: string[], toSpec: (name: string) => string): Error {
  const listed = choices.slice(0, 60).join(', ') + (choices.length > 60 ? ', ...' : '');
  return badInput(`${problem}; name one of ${listed}, as in ${shellWord(toSpec(choices[0]))}`);
}
