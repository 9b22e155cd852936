// Small operations on text that several rewards need.

/** Patterns with their replacements, in the order that they apply. */
export type Rewrites = readonly (readonly [pattern: RegExp, replacement: string])[];

export function rewrite(text: string, rewrites: Rewrites): string {
  return rewrites.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), text);
}

/** The source of a pattern that matches what any of these does. */
export function anyOf(patterns: readonly RegExp[]): string {
  return patterns.map(({ source }) => source).join('|');
}

/** How many of the items of `a` are left once each of `b` has taken one. */
export function countSurplus(a: string[], b: string[]): number {
  const counts = new Map<string, number>();
  for (const item of a) counts.set(item, (counts.get(item) ?? 0) + 1);
  for (const item of b) counts.set(item, (counts.get(item) ?? 0) - 1);
  return [...counts.values()].reduce((sum, count) => sum + Math.max(count, 0), 0);
}
