import type { Passage } from './corpus.js';

export type Ranker = (query: string, count: number) => Passage[];

/** Bounds the work of one query. */
const MAX_QUERY_WORDS = 64;

/** Scripts that are written without spaces are matched character by character. */
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}`;
const WORD = new RegExp(String.raw`[${UNSPACED}]|[[\p{L}\p{N}\p{M}]--[${UNSPACED}]]+`, 'gv');

/** In lower case and without accents. */
function words(text: string): string[] {
  const plain = text.normalize('NFKD').replace(/[\u0300-\u036f]/g, '');
  return plain.normalize('NFC').toLowerCase().match(WORD) ?? [];
}

/** BM25 over title and text, with Anserini's k1 and b. Ties go to the earlier passage. */
export async function indexPassages(passages: readonly Passage[]): Promise<Ranker> {
  const { default: MiniSearch } = await import('minisearch');
  const index = new MiniSearch({
    fields: ['text'],
    // MiniSearch takes the number of distinct tokens for a length. Numbering them makes that the true one.
    tokenize: (text) => words(text).map((word, i) => `${i} ${word}`),
    processTerm: (token) => token.slice(token.indexOf(' ') + 1),
    searchOptions: {
      tokenize: (query) => [...new Set(words(query))].slice(0, MAX_QUERY_WORDS),
      processTerm: (word) => word,
      bm25: { k: 0.9, b: 0.4, d: 0 },
    },
  });
  for (const [id, { title, text }] of passages.entries()) index.add({ id, text: `${title} ${text}` });

  return (query, count) =>
    index
      .search(query)
      // It also multiplies a score by the number of words that matched, which favours "the" and "of".
      .map(({ id, score, queryTerms }) => ({ id, score: score / queryTerms.length }))
      .sort((a, b) => b.score - a.score || a.id - b.id)
      .slice(0, count)
      .map(({ id }) => passages[id]);
}
