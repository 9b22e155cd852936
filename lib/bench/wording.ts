// A report's figures as text, for the terminal and the page.
import { bytes, decimal, padded, plural, signed } from '../text/format.js';
import type { Change, Comparison } from './baseline.js';
import type { Summary } from './measure.js';
import type { BenchReport, Omission, Result } from './results.js';

const NAMED_OMISSIONS = 3;
const MAX_PLAUSIBLE_SHARE = 1.2;

export const CEILING_NAMES = { flops: 'FMA', int8Ops: 'int8', bytes: 'memory', floor: 'max+exp' };
export const CEILING_UNITS = { flops: 'FLOP', int8Ops: 'OP', bytes: 'B' };

export const wholePercent = (share: number) => `${(share * 100).toFixed(share < 0.095 ? 1 : 0)}%`;
const shift = (ratio: number) => `${signed(Math.round((ratio - 1) * 100) + 0)}%`;

export function timeText(seconds: number): string {
  const units = [
    [1, 's'],
    [1e-3, 'ms'],
    [1e-6, 'µs'],
  ] as const;
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1e-9, 'ns'];
  return `${padded(seconds / size)} ${unit}`;
}

export function rateText(perSecond: number, unit: string): string {
  if (Object.values(CEILING_UNITS).includes(unit)) return `${padded(perSecond / 1e9)} G${unit}/s`;
  return `${perSecond >= 1e6 ? `${padded(perSecond / 1e6)}M` : padded(perSecond)} ${unit}s/s`;
}

/** The least and the most, from the median. */
export function spreadText({ median, min, max }: Summary): string {
  return `-${Math.round(100 - (100 * min) / median)}% +${Math.round((100 * max) / median - 100)}%`;
}

export function cellsOf({ seconds, work, share, speedup }: Result) {
  return {
    time: timeText(seconds.median),
    spread: spreadText(seconds),
    rate: rateText(work.count / seconds.median, work.unit),
    share: share ? wholePercent(share.median) : '',
    bound: share ? CEILING_NAMES[share.of] : '',
    speedup: speedup
      ? `${decimal(speedup.median)}× (${decimal(speedup.min)} to ${decimal(speedup.max)})`
      : '',
  };
}

export function factsOf({ machine, build, settings }: BenchReport): string[] {
  return [
    plural(machine.cores, 'core'),
    ...(machine.cacheBytes ? [`${bytes(machine.cacheBytes)} of last-level cache`] : []),
    ...(machine.gpu ? [machine.gpu] : []),
    `inputs rotate over ${bytes(settings.rotationBytes)}`,
    `coppice ${build.coppice}`,
    `Node ${build.node}`,
  ];
}

/** Why the figures may mislead. */
export function cautionsOf({ machine, settings, results }: BenchReport): string[] {
  const threads = Math.max(...results.map((result) => result.threads));
  const above = results.filter(({ share }) => share && share.median > MAX_PLAUSIBLE_SHARE).length;
  const isCached = settings.rotationBytes <= (machine.cacheBytes ?? 0);
  return [
    threads > machine.cores && `${threads} threads had only ${plural(machine.cores, 'core')} to run on.`,
    isCached && 'The inputs fit in the last-level cache, so the memory ceiling is that of a cache.',
    above > 0 &&
      `Well above the ceiling: ${plural(above, 'result')}. On a busy machine, use more --rounds and a longer --sample-time.`,
  ].filter((line) => line !== false);
}

export function changeText({ ratio, verdict }: Change): string {
  return verdict === 'unchanged' ? shift(ratio) : `${shift(ratio)} ${verdict}`;
}

export function omissionLines(title: string, omissions: readonly Omission[]): string[] {
  return [...new Set(omissions.map(({ reason }) => reason))].map((reason) => {
    const names = omissions.filter((each) => each.reason === reason).map((each) => each.case);
    const rest = names.length > NAMED_OMISSIONS ? ` and ${names.length - NAMED_OMISSIONS} more` : '';
    return `${title} (${reason}): ${names.slice(0, NAMED_OMISSIONS).join(', ')}${rest}`;
  });
}

export function comparisonLines({
  baseline,
  maxRegression,
  changes,
  notCompared,
  cautions,
}: Comparison): string[] {
  const having = (verdict: Change['verdict']) => changes.filter((change) => change.verdict === verdict);
  const counts = (['regressed', 'unclear', 'improved', 'unchanged'] as const).map(
    (verdict) => `${having(verdict).length} ${verdict}`,
  );
  const lineOf =
    (title: string) =>
    ({ name, ratio, adjustedRatio }: Change) =>
      `${title}: ${name} takes ${shift(ratio)}${adjustedRatio ? `, and ${shift(adjustedRatio)} relative to the ceiling` : ''}`;
  return [
    `Against ${baseline}, with a limit of ${decimal(maxRegression * 100)}%: ${counts.join(', ')}`,
    ...having('regressed').map(lineOf('Regressed')),
    ...having('unclear').map(lineOf('Unclear, given the noise and the drift')),
    ...omissionLines('Not compared', notCompared),
    ...cautions,
  ];
}
