// A rollout tree with a row for each sample, along which its own tokens run from its fork to its end.
import { clipped, decimal } from '../../text/format.js';
import type { Sample } from '../run/samples.js';
import { element } from './dom.js';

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

/** The style sheet draws each branch from its custom properties. */
export function drawTree(
  samples: Sample[],
  outcome: (sample: Sample) => string,
  onPick: (sample: Sample) => void,
): HTMLElement {
  const rows = layOutTree(samples);
  const longest = Math.max(1, ...rows.map(({ node, start }) => node.length ?? start));
  const x = (token: number) => `${(100 * token) / longest}%`;

  const power = 10 ** Math.floor(Math.log10(Math.max(1, longest / 6)));
  const step = power * ([1, 2, 5].find((factor) => longest / (factor * power) <= 8) ?? 10);
  const ticks = Array.from({ length: Math.floor(longest / step) + 1 }, (_, i) => {
    const tick = element('span.tick', decimal(i * step), (i + 1) * step > longest && ' tokens');
    tick.style.left = x(i * step);
    return tick;
  });

  // A leaf's dot already shows a reward of 0 or 1.
  const isGraded = samples.some(({ reward }) => reward !== 0 && reward !== 1 && reward !== null);
  const branches = rows.map(({ node, start, from }, row) => {
    const pieces = node.tokens?.pieces.slice(start, start + 12) ?? [];
    const excerpt = clipped(pieces.join('').replace(/\s+/g, ' ').trim(), 22);
    const reward = isGraded && ` (${node.reward === null ? '–' : decimal(node.reward)})`;
    const label = [
      element('b', `#${node.sample}`, reward),
      excerpt && [from === undefined ? ' ' : ' …', excerpt],
    ];
    const branch = element(
      `div.branch.${outcome(node)}`,
      element(`span.dot.${outcome(node)}`),
      element('small', label),
    );
    branch.style.setProperty('--start', x(start));
    branch.style.setProperty('--end', x(Math.max(start, node.length ?? start)));
    branch.style.setProperty('--rows-up', `${row - (from ?? row)}`);
    // A stem that several share has the colour of the nearest.
    branch.style.zIndex = `${rows.length - row}`;
    branch.onclick = () => onPick(node);
    return branch;
  });
  return element('div.scroll', element('div.tree', ticks, branches));
}
