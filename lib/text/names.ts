/** Whether two names differ only in letter case, spaces, hyphens and underscores. */
export function sameName(a: string, b: string): boolean {
  return plain(a) === plain(b);
}

export function plain(name: string): string {
  return name.toLowerCase().replace(/[\s_-]/g, '');
}

/** part-2 before part-10, and alike in every locale, since row numbers depend on it. */
export function inNaturalOrder(names: readonly string[]): string[] {
  const sortKey = (name: string) => `${name.replace(/\d+/g, (digits) => digits.padStart(20, '0'))}\0${name}`;
  return names
    .map((name) => ({ name, key: sortKey(name) }))
    .sort((a, b) => (a.key < b.key ? -1 : 1))
    .map(({ name }) => name);
}

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
