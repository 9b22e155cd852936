// The README's chart, from what bench/workloads.ts saved: npx jiti bench/chart.ts --help
import { writeFile } from 'node:fs/promises';
import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import * as s from '../lib/core/schema.js';
import { keepFastest, readResults } from './results.js';
import { parseFlags, refuse } from './script.js';
import { COPPICE, ONE_THREAD } from './systems/coppice.js';

const [WIDTH, ROW_HEIGHT, TOP, BOTTOM, PADDING] = [720, 28, 68, 40, 18];
/** The card brings its own background, since GitHub's theme need not be the one that the browser prefers. */
const STYLE = `
svg { --paper: #ffffff; --edge: #d1d9e0; --ink: #1f2328; --faint: #59636e; --ours: #1a7f37; --peer: #afb8c1; color: var(--ink); }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --faint: #9198a1; --ours: #3fb950; --peer: #59636e; }
}`;

const { out, args } = parseFlags(
  { out: s.option(s.string, 'the picture', { default: 'docs/speed.svg' }) },
  '<file>',
);
const { model, machine, threads, rounds, shrink = 1, results } = readResults(args[0]);
const group = results.find(({ name }) => name === 'group') ?? refuse('the file has no group workload');

const bars = keepFastest(group.measurements, group.measurements)
  .filter(({ name }) => name !== ONE_THREAD)
  .map(({ name, seconds }) => ({
    name,
    rate: (group.generatedTokens ?? NaN) / seconds.median,
    fill: Object.values(COPPICE).some((ours) => ours.name === name) ? 'var(--ours)' : 'var(--peer)',
  }))
  .sort((a, b) => b.rate - a.rate);

const title = `Sampled tokens a second, ${model.split('/').at(-1)} on ${threads} CPU threads`;
const workload =
  shrink > 1
    ? `A trial, with the sizes divided by ${shrink}`
    : '4 prompts of 256 tokens × 16 samples × 64 new tokens, with top-p and logprobs, prefill included';
const method = `Median of ${rounds} interleaved rounds, each peer in its fastest settings. ${machine}.`;
const [height, marginLeft] = [
  TOP + ROW_HEIGHT * bars.length + BOTTOM,
  2 * PADDING + 7 * Math.max(...bars.map(({ name }) => name.length)),
];
const caption = (text: string, y: number, style: Plot.TextOptions) =>
  Plot.text([text], { frameAnchor: 'top-left', dx: PADDING - marginLeft, dy: y - TOP, ...style });

const { document } = parseHTML('<html></html>');
const svg = Plot.plot({
  ...{ document, width: WIDTH, height, marginLeft, marginRight: 60, marginTop: TOP, marginBottom: BOTTOM },
  ariaLabel: `${title}: ${bars.map(({ name, rate }) => `${name} ${rate.toFixed(0)}`).join('; ')}`,
  x: { axis: null },
  y: { domain: bars.map(({ name }) => name), label: null, tickSize: 0, padding: 0.28 },
  color: { type: 'identity' },
  marks: [
    Plot.barX(bars, { x: 'rate', y: 'name', fill: 'fill', rx: 2 }),
    Plot.text(bars, {
      x: 'rate',
      y: 'name',
      text: ({ rate }) => rate.toFixed(0),
      textAnchor: 'start',
      dx: 6,
    }),
    caption(title, PADDING, { fontSize: 16, fontWeight: 600 }),
    caption(workload, PADDING + 23, { fill: 'var(--faint)' }),
    caption(method, height - 27, { fill: 'var(--faint)', fontSize: 11 }),
  ],
});
const card = `<rect x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="6" fill="var(--paper)" stroke="var(--edge)"/>`;
svg.setAttribute('xmlns', 'http://www.w3.org/2000/svg');
svg.setAttribute('font-size', '13');
const markup = svg.outerHTML.replace(
  /<style>.*<\/style>/s,
  `<title>Sampling speed</title><style>${STYLE}</style>${card}`,
);
await writeFile(out, `${markup}\n`);
