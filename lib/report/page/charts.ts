// Static SVG charts, coloured by the page's style sheet so that they follow its theme.
import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { decimal } from '../../text/format.js';
import { html, type Markup } from '../../text/html.js';
import { type Bin, leastGap } from '../figures/distribution.js';

const { document } = parseHTML('<!doctype html><html><body></body></html>');

export const colourOf = (series: number) => `var(--series-${series})`;
const wholePercent = (share: number) => `${decimal(share * 100)}%`;

/** Any plot. `description` is for those who cannot see it. */
export function chart(description: string, { x, y, marks = [], ...options }: Plot.PlotOptions): Markup {
  const svg = Plot.plot({
    ...{ document, className: 'chart', width: 300, height: 160 },
    ...{ marginTop: 8, marginRight: 12, marginBottom: 22, marginLeft: 38 },
    x: { label: null, tickSize: 0, tickPadding: 7, ...x },
    y: { label: null, tickSize: 0, tickPadding: 6, ticks: 4, grid: true, ...y },
    marks: [...marks, Plot.frame({ anchor: 'bottom', strokeOpacity: 0.5 })],
    ...options,
  });
  svg.setAttribute('role', 'img');
  svg.setAttribute('aria-label', description);
  return markupOf(svg);
}

/** Escapes as the rest of the page does, and drops Plot's own styles, which the page's policy would refuse. */
function markupOf(node: Node): Markup {
  if (node.nodeType === node.TEXT_NODE) return html`${node.textContent}`;
  const { localName: tag, attributes, childNodes } = node as Element;
  if (tag === 'style') return html``;
  const kept = Array.from(attributes).filter(({ name }) => name !== 'style');
  const pairs = kept.map(({ name, value }) => html` ${name}="${value}"`);
  return html`<${tag}${pairs}>${Array.from(childNodes, markupOf)}</${tag}>`;
}

/** The share of each series in each bin. All series have the same bins. */
export function histogram(description: string, series: readonly Bin[][], format = decimal): Markup {
  const isDiscrete = series[0].every(({ from, to }) => from === to);
  const places = series[0].map(({ from }) => from);
  const step = places.length > 1 ? leastGap(places) : Math.max(1, Math.abs(places[0]));
  const marks = series.flatMap((bins, index) => {
    const total = bins.reduce((sum, { count }) => sum + count, 0);
    if (total === 0) return [];
    const share = ({ count }: Bin) => count / total;
    const range = ({ from, to }: Bin) =>
      isDiscrete ? format(from) : `${format(from)} to under ${format(to)}`;
    const title = (bin: Bin) => `${range(bin)}: ${decimal(bin.count)} (${wholePercent(share(bin))})`;
    const bar = { y1: 0, y2: share, fill: colourOf(index), title };
    if (isDiscrete) {
      const width = (step * Math.min(0.9, 0.16 * bins.length + 0.1)) / series.length;
      const left = ({ from }: Bin) => from + (index - series.length / 2) * width;
      return Plot.rectY(bins, { ...bar, x1: left, x2: (bin) => left(bin) + width, insetRight: 1 });
    }
    if (series.length === 1) return Plot.rectY(bins, { ...bar, x1: 'from', x2: 'to', insetRight: 1 });
    const corners = bins.flatMap((bin) => [bin.from, bin.to].map((edge) => [edge, share(bin)]));
    return [
      Plot.rectY(bins, { ...bar, x1: 'from', x2: 'to', fillOpacity: 0.22 }),
      Plot.line(corners, { stroke: colourOf(index), strokeWidth: 1.5 }),
    ];
  });
  const [first, last] = [places[0], places[places.length - 1]];
  const hasFewPlaces = isDiscrete && last - first < 4.5 * step;
  return chart(description, {
    x: {
      ticks: hasFewPlaces ? places : 5,
      ...(isDiscrete && { domain: [first - step / 2, last + step / 2] }),
      ...((hasFewPlaces || format !== decimal) && { tickFormat: (value: number) => format(value) }),
    },
    y: { tickFormat: wholePercent, nice: true },
    marks,
  });
}

export interface Point {
  x: number;
  y: number;
  interval?: readonly [low: number, high: number] | null;
  title: string;
}

/** A line for each series, in the band of its intervals. */
export function lines(description: string, series: readonly Point[][], axes: Plot.PlotOptions): Markup {
  const bound = (side: number) => (point: Point) => point.interval?.[side] ?? point.y;
  const marks = series.flatMap((points, index) => {
    const colour = colourOf(index);
    return [
      Plot.areaY(points, { x: 'x', y1: bound(0), y2: bound(1), fill: colour, fillOpacity: 0.16 }),
      Plot.line(points, { x: 'x', y: 'y', stroke: colour, strokeWidth: 2 }),
      Plot.dot(points, {
        x: 'x',
        y: 'y',
        fill: colour,
        r: 3.2,
        title: 'title',
        symbol: index ? 'square' : 'circle',
      }),
    ];
  });
  return chart(description, { ...axes, marks });
}
