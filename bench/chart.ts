// The README's chart, with a panel for each workload that bench/workloads.ts saved: npx jiti bench/chart.ts --help
import { writeFile } from 'node:fs/promises';
import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { ratio, summarize } from '../lib/bench/harness.js';
import * as s from '../lib/core/schema.js';
import { count } from '../lib/text/format.js';
import { keepFastest, pace, readResults, type SavedResults } from './results.js';
import { parseFlags, refuse } from './script.js';
import { VARIANTS } from './systems/coppice.js';

const [WIDTH, ROW_HEIGHT, HEADING_HEIGHT, TOP, BOTTOM, PADDING] = [720, 23, 42, 60, 46, 18];
/** Of the longest bar's label. */
const LABEL_WIDTH = 150;
/** The card brings its own background, since GitHub's theme need not be the one that the browser prefers. */
const STYLE = `
svg { --paper: #ffffff; --edge: #d1d9e0; --ink: #1f2328; --faint: #59636e; --ours: #1a7f37; --fastest: #59636e; --peer: #afb8c1; color: var(--ink); }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --faint: #9198a1; --ours: #3fb950; --fastest: #9198a1; --peer: #484f58; }
}`;

/** Those that draw the default's samples are measured to explain it, and are no choice of a user's. */
const OURS = Object.values(VARIANTS)
  .filter((variant) => variant === VARIANTS.exact || variant.tolerance > 0)
  .map(({ name }) => name);

/** Fastest first. `share` is of the panel's longest bar. */
function listBars({ name, measurements }: SavedResults['results'][number]) {
  const shown = keepFastest(measurements, measurements)
    .filter(({ name, runs }) => !runs[0].engine || OURS.includes(name))
    .map((each) => ({ ...each, rate: 1 / summarize(each.runs.map(pace)).median }))
    .sort((a, b) => b.rate - a.rate);
  const peer = shown.find(({ runs }) => !runs[0].engine) ?? refuse(`${name} was run without a peer`);
  return shown.map((each) => {
    const bar = {
      name: each.runs.length > 1 ? each.name : `${each.name} (one run)`,
      share: each.rate / shown[0].rate,
    };
    const rate = count(each.rate);
    if (each === peer) return { ...bar, text: `${rate}, the fastest peer`, fill: 'var(--fastest)' };
    if (!each.runs[0].engine) return { ...bar, text: rate, fill: 'var(--peer)' };
    return { ...bar, text: `${rate}, or ${ratio(peer, each, pace).median.toFixed(1)}×`, fill: 'var(--ours)' };
  });
}

const { out, args } = parseFlags(
  { out: s.option(s.string, 'the picture', { default: 'docs/speed.svg' }) },
  '<files...>',
);
const files = args.map(readResults);
const [{ model, machine, threads }] = files;
if (files.some((file) => file.model !== model || file.machine !== machine || file.threads !== threads))
  refuse('the files differ in their model, machine or threads');

// Every y is in pixels from the top.
let bottom = TOP;
const panels = files
  .flatMap(({ results }) => results)
  .map((result) => {
    const top = bottom + HEADING_HEIGHT;
    const bars = listBars(result).map((bar, row) => ({ ...bar, y: top + row * ROW_HEIGHT + ROW_HEIGHT / 2 }));
    bottom = top + bars.length * ROW_HEIGHT;
    const name = result.name.replace('-', ' ').replace(/^./, (first) => first.toUpperCase());
    return { heading: `${name}: ${result.about}`, top, bars };
  });
const bars = panels.flatMap((panel) => panel.bars);

const title = `Sampled tokens a second, ${model.split('/').at(-1)} on ${threads} CPU threads`;
const summary = panels.map(
  ({ heading, bars }) => `${heading}: ${bars.map(({ name, text }) => `${name} ${text}`).join('; ')}`,
);
const [height, marginLeft] = [
  bottom + BOTTOM,
  2 * PADDING + 7 * Math.max(...bars.map(({ name }) => name.length)),
];
const caption = (text: string, y: number, style: Plot.TextOptions) =>
  Plot.text([text], { frameAnchor: 'top-left', dx: PADDING - marginLeft, dy: y, ...style });
const faint = { fill: 'var(--faint)' };

const { document } = parseHTML('<html></html>');
const svg = Plot.plot({
  ...{ document, width: WIDTH, height, marginLeft, marginRight: LABEL_WIDTH, marginTop: 0, marginBottom: 0 },
  ariaLabel: [title, ...summary].join('. '),
  x: { axis: null, domain: [0, 1] },
  y: { type: 'identity', axis: null },
  color: { type: 'identity' },
  marks: [
    Plot.rect(bars, { x1: 0, x2: 'share', y1: ({ y }) => y - 8, y2: ({ y }) => y + 8, fill: 'fill', rx: 2 }),
    Plot.text(bars, { x: 0, y: 'y', text: 'name', textAnchor: 'end', dx: -9 }),
    Plot.text(bars, { x: 'share', y: 'y', text: 'text', textAnchor: 'start', dx: 6 }),
    caption(title, PADDING, { fontSize: 16, fontWeight: 600 }),
    caption(
      'With top-p and logprobs, prefill included. Ratios are to the fastest peer, within interleaved rounds.',
      PADDING + 23,
      faint,
    ),
    ...panels.map(({ heading, top }) => caption(heading, top - 22, { fontWeight: 600 })),
    caption(`Medians, each peer in its fastest settings. ${machine}.`, height - 27, {
      ...faint,
      fontSize: 11,
    }),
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
