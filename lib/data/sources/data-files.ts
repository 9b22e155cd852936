// Which of the files in a folder or a hub repository hold its rows.

const DATA_FILE = /\.(jsonl|ndjson|json|csv|tsv|parquet|pq|arrows?|feather|ipc|xls[xm])(\.(?:gz|zstd?))?$/i;
/** What `datasets` and the hub keep beside the data, Spark's unfinished copies of it, and Excel's locks. */
const NOT_DATA = /(^|\/)([._]|~\$|(dataset_(infos?|dict)|state)\.json$|cache-[\da-f]+\w*\.arrow$)/;
/** Beside other data files, these are what those were made from. */
const ORIGINAL = /^(arrows?|feather|ipc|xls[xm])$/;

/** Such as 'csv'. Undefined for a name that is no data file's. */
export function kindOf(path: string): string | undefined {
  return DATA_FILE.exec(path)?.[1].toLowerCase();
}

/** Such as '.csv.gz'. */
export function endingOf(path: string): string {
  return DATA_FILE.exec(path)?.[0] ?? '';
}

/** Of paths within one folder. A compressed copy of a file that is there too would give each row twice. */
export function dataFilesAmong(paths: string[]): string[] {
  const all = new Set(paths);
  const files = paths.filter((path) => {
    const match = DATA_FILE.exec(path);
    return match && !NOT_DATA.test(path) && !(match[2] && all.has(path.slice(0, -match[2].length)));
  });
  const usual = files.filter((path) => !ORIGINAL.test(kindOf(path) ?? ''));
  return usual.length > 0 ? usual : files;
}
