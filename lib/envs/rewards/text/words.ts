// Comparing short answers by their words, as the SQuAD evaluation does.

const ASCII_PUNCTUATION = /[!-/:-@[-`{-~]/g;
const ARTICLE = /(?<![\p{L}\p{N}])(?:an?|the)(?![\p{L}\p{N}])/gu;

/** In lower case, without punctuation or articles. */
export function wordsOf(text: string): string[] {
  return text.toLowerCase().replace(ASCII_PUNCTUATION, '').replace(ARTICLE, ' ').match(/\S+/g) ?? [];
}

/** The harmonic mean of precision and recall. A word counts as often as both have it. */
export function f1(given: string[], reference: string[]): number {
  const unmatched = new Map<string, number>();
  for (const word of reference) unmatched.set(word, (unmatched.get(word) ?? 0) + 1);
  let shared = 0;
  for (const word of given) {
    const left = unmatched.get(word) ?? 0;
    if (left === 0) continue;
    unmatched.set(word, left - 1);
    shared++;
  }
  return (2 * shared) / (given.length + reference.length);
}
