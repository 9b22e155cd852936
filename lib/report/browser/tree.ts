// A rollout tree with a row for each sample, along which its own tokens run from its fork to its end.
import { clipped, decimal } from '../../text/format.js';
import type { Sample } from '../run/samples.js';
import { type Child, element, visible, withAttributes } from './dom.js';

const [ROW_HEIGHT, TOP, LEFT, LABEL_WIDTH, BEND] = [17, 26, 8, 230, 6];

interface TreeRow<T> {
  node: T;
  /** The first token that it does not share. */
  start: number;
  /** The row that it leaves. Undefined for a root. */
  from: number | undefined;
}

/** Later forks lie nearer to their row, so that no lines cross. */
export function layOutTree<T extends Pick<Sample, 'sample' | 'parent' | 'forkAt'>>(
  nodes: readonly T[],
): TreeRow<T>[] {
  const parent = (node: T) => nodes.find(({ sample }) => sample === node.parent && sample < node.sample);
  const start = (node: T) => (parent(node) ? (node.forkAt ?? 0) : 0);
  // A fork within the tokens that the parent inherited leaves the ancestor that wrote them.
  const owners = nodes.map((node) => {
    let owner = parent(node);
    while (owner && parent(owner) && start(owner) >= start(node)) owner = parent(owner);
    return owner;
  });
  const rows: TreeRow<T>[] = [];
  const place = (owner?: T, from?: number) => {
    const children = nodes.filter((_, i) => owners[i] === owner).sort((a, b) => start(b) - start(a));
    for (const node of children) place(node, rows.push({ node, start: start(node), from }) - 1);
  };
  place();
  return rows;
}

const shape = (selector: string, attributes: Record<string, string | number>, ...children: Child[]) =>
  withAttributes(element(selector, children), attributes);

export function drawTree(
  samples: Sample[],
  width: number,
  classify: (sample: Sample) => string,
  onPick: (sample: Sample) => void,
): Child {
  const rows = layOutTree(samples);
  const longest = Math.max(1, ...rows.map(({ node, start }) => node.length ?? start));
  const x = (token: number) => LEFT + (token / longest) * (width - LEFT - LABEL_WIDTH);
  const y = (row: number) => TOP + row * ROW_HEIGHT;
  const height = y(rows.length) - ROW_HEIGHT / 2;

  const power = 10 ** Math.floor(Math.log10(Math.max(1, longest / 6)));
  const step = power * ([1, 2, 5].find((factor) => longest / (factor * power) <= 8) ?? 10);
  const ticks = Array.from({ length: Math.floor(longest / step) + 1 }, (_, i) => i * step).map((token) => [
    shape('line', { x1: x(token), x2: x(token), y1: TOP - 11, y2: height }),
    shape('text', { x: x(token), y: 10, 'text-anchor': 'middle' }, decimal(token)),
  ]);

  // A leaf's dot already shows a reward of 0 or 1.
  const isGraded = samples.some(({ reward }) => reward !== 0 && reward !== 1 && reward !== null);
  const branches = rows.map(({ node, start, from }, row) => {
    const [left, right] = [x(start), x(Math.max(start, node.length ?? start))];
    const bend = Math.min(BEND, right - left);
    const stem = from === undefined ? `${y(row)}` : `${y(from)}V${y(row) - bend}q0,${bend} ${bend},${bend}`;
    const pieces = node.tokens?.pieces.slice(start, start + 12) ?? [];
    const excerpt = visible(clipped(pieces.join('').replace(/\s+/g, ' ').trim(), 22));
    const reward = isGraded ? ` (${node.reward === null ? '–' : decimal(node.reward)})` : '';
    const label = [
      element('tspan', `#${node.sample}${reward}`),
      excerpt && ` ${from === undefined ? '' : '…'}${excerpt}`,
    ];
    const branch = element(
      `g.branch.${classify(node)}`,
      shape('path', { d: `M${left},${stem}H${right}` }),
      shape('circle', { cx: right, cy: y(row), r: 3.5 }),
      shape('text', { x: right + 9, y: y(row) + 4 }, label),
    );
    branch.addEventListener('click', () => onPick(node));
    return branch;
  });
  const unit = shape('text', { x: x(longest) + 22, y: 10 }, 'tokens');
  const viewBox = `0 0 ${width} ${height}`;
  const attributes = { viewBox, role: 'img', 'aria-label': 'The tree of the samples' };
  // Later rows are drawn first, so that a stem that several share has the colour of the nearest.
  return element('div.tree.scroll', shape('svg', attributes, ticks, unit, branches.reverse()));
}
