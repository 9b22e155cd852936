// What the reports on run folders and on training folders share: headings, settings, and cells with intervals.
import { basename, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Manifest } from '../data/run/manifest.js';
import {
  clipped,
  decimal,
  duration,
  type Format,
  padded,
  percent,
  signed,
  valueText,
} from '../text/format.js';
import { type Cell, type Entry, type Row, toCell } from '../text/table.js';
import { LETTERS, type ReportDocument, type Section, table } from './document.js';

/** Those that a run's heading names. */
const MAIN_SOURCES = ['model', 'data', 'env'];

type Provenance = Pick<Manifest, 'settings' | 'sources'>;

interface Summary extends Provenance, Pick<Manifest, 'createdWith'> {
  run: string;
  job: string;
  notes: string[];
  startedAt: string | null;
  shards?: number;
}

export interface Interval {
  value: number;
  /** At 95%. */
  interval: [low: number, high: number] | null;
}

/** By a name from users' data, which may be that of a method of every object. */
export function own<T>(values: Record<string, T>, name: string): T | undefined {
  return Object.hasOwn(values, name) ? values[name] : undefined;
}

export function allKeys(records: readonly object[]): string[] {
  return [...new Set(records.flatMap(Object.keys))];
}

/** With a column for each run. One run needs none. */
export function runHeader(runs: readonly unknown[], ...more: string[]): string[] | undefined {
  return runs.length > 1 ? ['', ...LETTERS, ...more] : undefined;
}

export const elapsed: Format = (seconds) => (seconds < 10 ? `${decimal(seconds)} s` : duration(seconds));

export function intervalCell(estimate: Interval | null | undefined, format: Format = padded): Cell | null {
  return estimate
    ? { text: format(estimate.value), detail: estimate.interval?.map(format).join(' to ') }
    : null;
}

/** A difference of shares is in points. It is `clear` when its interval leaves out 0. */
export function differenceCell(estimate: Interval | null | undefined, format: Format = padded): Cell | null {
  const isShare = format === percent;
  const cell = intervalCell(estimate, (value) => signed(value, format).replace('%', ''));
  const [low, high] = estimate?.interval ?? [0, 0];
  const style = low > 0 || high < 0 ? 'clear' : undefined;
  return cell && { ...cell, text: isShare ? `${cell.text} pts` : cell.text, style };
}

export function findDifferences(
  a: Provenance,
  b: Provenance,
): Record<`differing${'Settings' | 'Sources'}`, string[]> {
  const differing = (pick: (run: Provenance, name: string) => unknown, names: string[]) =>
    names.filter((name) => !isDeepStrictEqual(pick(a, name) ?? null, pick(b, name) ?? null));
  return {
    differingSettings: differing((run, name) => run.settings[name], allKeys([a.settings, b.settings])),
    differingSources: differing(
      (run, name) => run.sources[name]?.fingerprint,
      allKeys([a.sources, b.sources]),
    ),
  };
}

/** A row for each source and setting. Those that differ have the style `differs`. */
function settingRows(runs: readonly Summary[], length: number): Row[] {
  const { differingSources, differingSettings } = findDifferences(runs[0], runs[runs.length - 1]);
  const label = (text: string, differing: string[]) =>
    differing.includes(text) ? { text, style: 'differs' } : text;
  const sources = allKeys(runs.map((run) => run.sources)).map((name) => [
    label(name, differingSources),
    ...runs.map((run) => {
      const source = own(run.sources, name);
      const detail = source ? /^[0-9a-f]{8}/.exec(source.revision ?? source.fingerprint)?.[0] : undefined;
      return source ? { text: `${source.name}`, detail } : null;
    }),
  ]);
  const settings = allKeys(runs.map((run) => run.settings)).map((name) => [
    label(name, differingSettings),
    ...runs
      .map((run) => own(run.settings, name))
      .map((value) => (value == null ? null : clipped(valueText(value), length))),
  ]);
  return [...sources, ...settings];
}

const differs = ([label]: Row) => toCell(label).style === 'differs';

export function settingsSection(runs: readonly Summary[]): Section {
  const rows: Row[] = [
    ...settingRows(runs, 2000),
    ['job', ...runs.map(({ job, shards = 1 }) => (shards > 1 ? `${job}, in ${shards} shards` : job))],
    ['started', ...runs.map(({ startedAt }) => startedAt)],
    [
      'made with',
      ...runs.map(({ createdWith: build }) => `coppice ${build.coppice}, ${build.instructionSet}`),
    ],
  ];
  const isShared = (row: Row) => !differs(row) && toCell(row[1]).text === toCell(row[runs.length]).text;
  const header = runHeader(runs);
  return {
    title: 'Settings',
    remark: runs.length > 1 && 'What differs, and then what the runs share.',
    blocks: [
      table({
        only: 'text',
        title: 'Settings that differ',
        header,
        rows: settingRows(runs, 72).filter(differs),
      }),
      table({ only: 'page', style: 'settings', header, rows: rows.filter((row) => !isShared(row)) }),
      table({
        only: 'page',
        style: 'settings shared',
        rows: rows.filter(isShared).map((row) => row.slice(0, 2)),
      }),
    ],
  };
}

/** Each run's name, a few settings that tell it from the other, its sources, and `facts`. */
export function describeRuns<S extends Summary>(
  runs: readonly S[],
  facts: (run: S) => Entry[],
): ReportDocument['subjects'] {
  const names = runs.map(({ run }) => basename(resolve(run)));
  const differing = settingRows(runs, 40)
    .filter((row) => differs(row) && !MAIN_SOURCES.includes(toCell(row[0]).text))
    .slice(0, 3);
  return runs.map((run, i) => ({
    name: names[0] === names[1] ? run.run : names[i],
    facts: [
      ...differing.flatMap(([label, ...values]) =>
        values[i]
          ? { text: `${toCell(label).text} ${clipped(toCell(values[i]).text, 40)}`, style: 'clear' }
          : [],
      ),
      ...MAIN_SOURCES.flatMap((role) => run.sources[role]?.name ?? []),
      ...facts(run),
    ],
    warnings: run.notes,
  }));
}
