// The charts of a run report: histograms, and pass@k.
import { count, decimal, type Format, percent, signed } from '../../text/format.js';
import type { Block, ChartSpec, Mark, Optional } from '../document.js';
import { chart, seriesColour, seriesSymbol } from '../document.js';
import { type Bin, Distribution, leastGap } from './distribution.js';
import type { DistributionName } from './metrics.js';
import type { RunReport, RunSummary } from './read.js';

const shortPercent: Format = (share) => `${decimal(share * 100)}%`;

export function runCharts({ runs, rewardGaps }: RunReport): Optional<Block>[] {
  const summaries = runs.map(({ summary }) => summary);
  const hasGroups = summaries.some(({ groupSize }) => groupSize > 1);
  const histogram = (name: DistributionName, title: string, remark: string, format = decimal) => {
    const series = runs.map(({ distributions }) => distributions.at(name));
    const hasValues = series.some((each) => each.count > 0);
    return hasValues && chart({ title, remark }, () => plotHistograms(series, format));
  };
  const passRemark = `chance of a reward ≥ ${summaries[0].passingReward} in k samples`;
  const gapCard = { title: 'Reward, B − A', remark: 'share of paired tasks', style: 'neutral' };
  return [
    histogram('reward', 'Reward', 'share of samples'),
    hasGroups && chart({ title: 'pass@k', remark: passRemark }, () => plotPassAtK(summaries)),
    rewardGaps?.count
      ? chart(gapCard, () => plotHistograms([rewardGaps], signed))
      : hasGroups && histogram('passShare', 'Difficulty', 'tasks by their pass rate', shortPercent),
    histogram('tokens', 'Length', 'samples by their tokens') ||
      histogram('characters', 'Length', 'samples by their characters'),
    histogram('entropy', 'Entropy', 'sampled tokens by their nats'),
    histogram('turns', 'Turns', 'share of episodes'),
  ];
}

/** The share of each series in each bin: side by side for discrete values, and else overlaid. */
function plotHistograms(distributions: readonly Distribution[], format: Format): ChartSpec {
  const series = Distribution.histograms(distributions);
  const isDiscrete = series[0].every(({ from, to }) => from === to);
  const places = series[0].map(({ from }) => from);
  const step = places.length > 1 ? leastGap(places) : Math.max(1, Math.abs(places[0]));
  const marks = series.flatMap((bins, index): Mark[] => {
    if (distributions[index].count === 0) return [];
    const share = (bin: Bin) => bin.count / distributions[index].count;
    const range = ({ from, to }: Bin) =>
      isDiscrete ? format(from) : `${format(from)} to under ${format(to)}`;
    const title = (bin: Bin) => `${range(bin)}: ${decimal(bin.count)} (${shortPercent(share(bin))})`;
    const bar = { x1: 'from', x2: 'to', y1: 0, y2: share, fill: seriesColour(index), title };
    if (isDiscrete) {
      const width = (step * Math.min(0.9, 0.16 * bins.length + 0.1)) / series.length;
      const left = ({ from }: Bin) => from + (index - series.length / 2) * width;
      return [['rectY', bins, { ...bar, x1: left, x2: (bin) => left(bin) + width, insetRight: 1 }]];
    }
    if (series.length === 1) return [['rectY', bins, { ...bar, insetRight: 1 }]];
    const corners = bins.flatMap((bin) => [bin.from, bin.to].map((edge) => [edge, share(bin)]));
    return [
      ['rectY', bins, { ...bar, fillOpacity: 0.22 }],
      ['line', corners, { stroke: seriesColour(index), strokeWidth: 1.5 }],
    ];
  });
  const [first, last] = [places[0], places[places.length - 1]];
  const hasFewPlaces = isDiscrete && last - first < 4.5 * step;
  const x = {
    ticks: hasFewPlaces ? places : 5,
    domain: isDiscrete ? [first - step / 2, last + step / 2] : undefined,
    tickFormat: hasFewPlaces || format !== decimal ? (value: number) => format(value) : undefined,
  };
  return { x, y: { tickFormat: shortPercent, nice: true }, marks };
}

/** A line for each run, in the band of its intervals. */
function plotPassAtK(runs: readonly RunSummary[]): ChartSpec {
  const series = runs.map(({ estimates }) =>
    Object.entries(estimates.passAtK).map(([k, { value, interval, tasks }]) => {
      const [low, high] = interval ?? [value, value];
      const title = `pass@${k}: ${percent(value)} over ${count(tasks)} tasks`;
      return { k: Number(k), value, low, high, title };
    }),
  );
  return {
    x: { type: 'log', ticks: [...new Set(series.flat().map(({ k }) => k))], tickFormat: count, inset: 8 },
    y: { domain: [0, 1], ticks: [0, 0.25, 0.5, 0.75, 1], tickFormat: shortPercent },
    marks: series.flatMap((points, i): Mark[] => {
      const [colour, symbol] = [seriesColour(i), seriesSymbol(i)];
      return [
        ['areaY', points, { x: 'k', y1: 'low', y2: 'high', fill: colour, fillOpacity: 0.16 }],
        ['line', points, { x: 'k', y: 'value', stroke: colour, strokeWidth: 2 }],
        ['dot', points, { x: 'k', y: 'value', fill: colour, r: 3.2, title: 'title', symbol }],
      ];
    }),
  };
}
