/** In the order of their first members, as `Map.groupBy` gives them from Node 21 on. */
export function groupBy<T, Key>(items: Iterable<T>, key: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const found = key(item);
    if (!groups.get(found)?.push(item)) groups.set(found, [item]);
  }
  return groups;
}

export function sumBy<T>(items: readonly T[], value: (item: T, i: number) => number): number {
  return items.reduce((total, item, i) => total + value(item, i), 0);
}
