// Where runs came from, and how two differ: a report's heading, and its section of settings.
import { basename, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type Manifest, settingsInForce } from '../data/run/manifest.js';
import { clipped, valueText } from '../text/format.js';
import { type Entry, type Row, toCell } from '../text/table.js';
import { namedRows } from './cells.js';
import { type ReportDocument, type Section, subjectHeader, table } from './document.js';

/** Those that a run's heading names. */
const MAIN_SOURCES = ['model', 'data', 'env'];

type Provenance = Pick<Manifest, 'settings' | 'sources'>;
export type Differences = { differingSettings: string[]; differingSources: string[] };

interface Summary extends Provenance, Pick<Manifest, 'createdWith'> {
  run: string;
  job: string;
  notes: string[];
  startedAt: string | null;
  shards?: number;
}

export function findDifferences(a: Provenance, b: Provenance): Differences {
  const differing = <T>(x: Record<string, T>, y: Record<string, T>, key = (value: T): unknown => value) =>
    Object.keys({ ...x, ...y }).filter(
      (name) => !isDeepStrictEqual(key(x[name]) ?? null, key(y[name]) ?? null),
    );
  return {
    differingSettings: differing(settingsInForce(a.settings), settingsInForce(b.settings)),
    differingSources: differing(a.sources, b.sources, (source) => source?.fingerprint),
  };
}

/** A row for each source and setting, with values of at most `length`. */
function settingRows(runs: readonly Summary[], length: number): Row[] {
  const { differingSources, differingSettings } = findDifferences(runs[0], runs[runs.length - 1]);
  const mark = (rows: [string, ...Row][], differing: string[]) =>
    rows.map(([text, ...cells]) => [{ text, style: differing.includes(text) ? 'differs' : '' }, ...cells]);
  const [sources, settings] = [runs.map((run) => run.sources), runs.map((run) => run.settings)];
  const sourceRows = namedRows(sources, (source) => {
    if (!source) return null;
    const detail = /^[0-9a-f]{8}/.exec(source.revision ?? source.fingerprint)?.[0];
    return { text: clipped(`${source.name}`, length), detail };
  });
  const valueRows = namedRows(settings, (value) =>
    value == null ? null : clipped(valueText(value), length),
  );
  return [...mark(sourceRows, differingSources), ...mark(valueRows, differingSettings)];
}

const differs = ([label]: Row) => toCell(label).style === 'differs';

export function settingsSection(runs: readonly Summary[]): Section {
  const builds = runs.map(
    ({ createdWith }) => `coppice ${createdWith.coppice}, ${createdWith.instructionSet}`,
  );
  const rows: Row[] = [
    ...settingRows(runs, 2000),
    ['job', ...runs.map(({ job, shards = 1 }) => (shards > 1 ? `${job}, in ${shards} shards` : job))],
    ['started', ...runs.map(({ startedAt }) => startedAt)],
    ['made with', ...builds],
  ];
  const isShared = (row: Row) => !differs(row) && toCell(row[1]).text === toCell(row[runs.length]).text;
  const shared = rows.filter(isShared).map((row) => row.slice(0, 2));
  const differing = settingRows(runs, 72).filter(differs);
  const header = subjectHeader(runs);
  return {
    title: 'Settings',
    remark: runs.length > 1 && 'What differs, and then what the runs share.',
    blocks: [
      table({ only: 'text', title: 'Settings that differ', header, rows: differing }),
      table({ only: 'page', style: 'settings', header, rows: rows.filter((row) => !isShared(row)) }),
      table({ only: 'page', style: 'settings shared', rows: shared }),
    ],
  };
}

/** Each run's name, a few settings that tell it from the other, its sources, and `facts`. */
export function describeRuns<S extends Summary>(
  runs: S[],
  facts: (run: S) => Entry[],
): ReportDocument['subjects'] {
  const names = runs.map(({ run }) => basename(resolve(run)));
  const differing = settingRows(runs, 40)
    .filter((row) => differs(row) && !MAIN_SOURCES.includes(toCell(row[0]).text))
    .slice(0, 3);
  return runs.map((run, i) => {
    const own = differing
      .filter((row) => row[i + 1])
      .map((row) => `${toCell(row[0]).text} ${toCell(row[i + 1]).text}`);
    const sources = MAIN_SOURCES.flatMap((role) => run.sources[role]?.name ?? []);
    return {
      name: names[0] === names[1] ? run.run : names[i],
      facts: [...own.map((text) => ({ text, style: 'clear' })), ...sources, ...facts(run)],
      warnings: run.notes,
    };
  });
}
