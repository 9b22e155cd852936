import { clipped, decimal } from '../../text/format.js';
import type { Sample } from './data.js';
import { element, shape, visible } from './dom.js';
import { outcomeOf } from './outcome.js';
import { lanesOf } from './tree-layout.js';

const [LANE_HEIGHT, TOP, LEFT, LABEL_WIDTH, BEND] = [17, 26, 8, 230, 6];

export function tree(
  samples: readonly Sample[],
  passingReward: number,
  width: number,
  onPick: (sample: Sample) => void,
) {
  const lanes = lanesOf(samples);
  const longest = Math.max(1, ...lanes.map(({ node, start }) => node.length ?? start));
  const x = (token: number) => LEFT + (token / longest) * (width - LEFT - LABEL_WIDTH);
  const y = (lane: number) => TOP + lane * LANE_HEIGHT;
  const height = y(lanes.length) - LANE_HEIGHT / 2;

  const power = 10 ** Math.floor(Math.log10(Math.max(1, longest / 6)));
  const step = power * ([1, 2, 5].find((factor) => longest / (factor * power) <= 8) ?? 10);
  const ticks = Array.from({ length: Math.floor(longest / step) + 1 }, (_, i) => i * step).map((token) => [
    shape('line', { class: 'grid', x1: x(token), x2: x(token), y1: TOP - 11, y2: height }),
    shape('text', { x: x(token), y: 10, 'text-anchor': 'middle' }, decimal(token)),
  ]);

  // A leaf's dot says all there is to say of a reward of 0 or 1.
  const isGraded = samples.some(({ reward }) => reward !== 0 && reward !== 1 && reward !== null);
  const branches = lanes.map(({ node, start, from }, lane) => {
    const [left, right] = [x(start), x(Math.max(start, node.length ?? start))];
    const bend = Math.min(BEND, right - left);
    const stem =
      from === undefined
        ? `M${left},${y(lane)}`
        : `M${left},${y(from)}V${y(lane) - bend}q0,${bend} ${bend},${bend}`;
    const own =
      node.tokens?.pieces
        .slice(start, start + 12)
        .join('')
        .replace(/\s+/g, ' ') ?? '';
    const reward = isGraded ? ` (${node.reward === null ? '–' : decimal(node.reward)})` : '';
    const branch = shape(
      'g',
      { class: `branch ${outcomeOf(node, passingReward)}` },
      shape('path', { d: `${stem}H${right}` }),
      shape('circle', { cx: right, cy: y(lane), r: 3.5 }),
      shape(
        'text',
        { x: right + 9, y: y(lane) + 4 },
        shape('tspan', { class: 'number' }, `#${node.sample}${reward}`),
        own && ` ${from === undefined ? '' : '…'}${visible(clipped(own.trim(), 22))}`,
      ),
    );
    branch.addEventListener('click', () => onPick(node));
    return branch;
  });
  const unit = shape('text', { x: x(longest) + 22, y: 10 }, 'tokens');
  const attributes = {
    viewBox: `0 0 ${width} ${height}`,
    role: 'img',
    'aria-label': 'The tree of the samples',
  };
  // Later lanes are drawn first, so that a stem that several share has the colour of the nearest.
  return element('div', { class: 'tree' }, shape('svg', attributes, ticks, unit, branches.reverse()));
}
