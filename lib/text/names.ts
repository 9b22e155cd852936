/** Whether two names differ only in letter case, spaces, hyphens and underscores. */
export function sameName(a: string, b: string): boolean {
  return plain(a) === plain(b);
}

export function plain(name: string): string {
  return name.toLowerCase().replace(/[\s_-]/g, '');
}
