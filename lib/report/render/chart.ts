// Charts as static SVG.
import { areaY, dot, frame, line, plot, rect, rectY, ruleX, ruleY, text } from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { html, type Markup } from '../../text/html.js';
import type { ChartSpec, Mark } from '../document.js';

const MARKS = { areaY, dot, line, rect, rectY, ruleX, ruleY, text };
const SIZE = { width: 300, height: 160, marginTop: 8, marginRight: 12, marginBottom: 22, marginLeft: 38 };

const { document } = parseHTML('<!doctype html><html><body></body></html>');

/** `description` is for those who cannot see it. */
export function renderChart(description: string, { x, y, marks, ...options }: ChartSpec): Markup {
  const create = ([name, data, channels]: Mark) => MARKS[name](data, channels as never);
  const svg = plot({
    document,
    className: 'chart',
    ...SIZE,
    x: { label: null, tickSize: 0, tickPadding: 7, ...x },
    y: { label: null, tickSize: 0, tickPadding: 6, ticks: 4, grid: true, ...y },
    marks: [
      marks.map((mark) => (mark ? create(mark) : null)),
      frame({ anchor: 'bottom', strokeOpacity: 0.5 }),
    ],
    ...options,
  });
  svg.setAttribute('role', 'img');
  svg.setAttribute('aria-label', description);
  return serialize(svg);
}

/** Escapes as the rest of the page does, and drops Plot's own styles, which the page's policy would refuse. */
function serialize(node: Node): Markup {
  if (node.nodeType === node.TEXT_NODE) return html`${node.textContent}`;
  const { localName: tag, attributes, childNodes } = node as Element;
  if (tag === 'style') return html``;
  const kept = Array.from(attributes).filter(({ name }) => name !== 'style');
  const pairs = kept.map(({ name, value }) => html` ${name}="${value}"`);
  return html`<${tag}${pairs}>${Array.from(childNodes, serialize)}</${tag}>`;
}
