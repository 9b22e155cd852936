// A rollout tree with a lane for each sample, along which its own tokens run from its fork to its end.
import type { Sample } from './data.js';

type Node = Pick<Sample, 'sample' | 'parent' | 'forkAt'>;

export interface Lane<T> {
  node: T;
  /** The first token that it does not share. */
  start: number;
  /** The lane that it leaves. Undefined for a root. */
  from: number | undefined;
}

/** Later forks lie nearer to their lane, so that no lines cross. */
export function lanesOf<T extends Node>(nodes: readonly T[]): Lane<T>[] {
  const byNumber = new Map(nodes.map((node) => [node.sample, node]));
  const parentOf = ({ sample, parent }: T) =>
    parent !== null && parent < sample ? byNumber.get(parent) : undefined;
  const startOf = (node: T) => (parentOf(node) ? (node.forkAt ?? 0) : 0);
  // A fork within the tokens that the parent inherited leaves the ancestor that wrote them.
  const ownerOf = (node: T) => {
    let owner = parentOf(node);
    while (owner && parentOf(owner) && startOf(owner) >= startOf(node)) owner = parentOf(owner);
    return owner;
  };

  const lanes: Lane<T>[] = [];
  const place = (owner: T | undefined, from: number | undefined) => {
    const children = nodes.filter((node) => ownerOf(node) === owner).sort((a, b) => startOf(b) - startOf(a));
    for (const node of children) place(node, lanes.push({ node, start: startOf(node), from }) - 1);
  };
  place(undefined, undefined);
  return lanes;
}
