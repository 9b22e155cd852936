// A tool that searches a corpus by BM25.

import * as s from '../../core/schema.js';
import { defineBuiltIn, type Factory, FILE } from '../built-in.js';
import type { InteractiveEnvironment } from '../define.js';
import { checkTextAnswer, exactMatch } from '../rewards/text.js';
import { scoreLastTurn, textTool, withTools } from '../tools/with-tools.js';
import { CORPUS, type Passage, readCorpus } from './corpus.js';

const SYSTEM =
  'Use the search tool to look up what you need. Put your final answer, in a few words, between <answer> and </answer>.';

const SEARCH = {
  /** The path of a file of JSON Lines or plain text. */
  corpus: FILE,
  ...CORPUS,
  /** For each query. Default 3. */
  passages: s.optional(s.count, 3),
  /** Default true: only the last <answer> tag is graded. False grades the whole turn. */
  answerTag: s.nullish(s.boolean, true),
  /** Put before a prompt that has no system message. */
  system: s.optional(s.string),
  /** Default 4. */
  maxTurns: s.optional(s.count, 4),
};

export type SearchOptions = s.InputOf<typeof SEARCH>;

/** Questions with a corpus to search. The last turn is scored by `exactMatch`. */
export const search: Factory<SearchOptions, InteractiveEnvironment<unknown>> = defineBuiltIn({
  name: 'search',
  version: 2,
  scoredBy: exactMatch,
  options: SEARCH,
  file: 'corpus',
  create(options) {
    const { corpus, passages, answerTag, maxTurns, system = SYSTEM } = options;
    let rank: Ranker;
    const tool = textTool(
      'Searches the documents by keyword, and returns the best passages.',
      ['query', 'Words to look for'],
      (query) => rank(query, passages).map(show).join('\n') || 'Nothing was found.',
    );
    return withTools<unknown>({
      tools: { search: tool },
      system,
      maxTurns,
      maxResultChars: s.INT32_MAX, // the passages are bounded already
      async setUp() {
        rank = await indexPassages(await readCorpus(corpus, options));
      },
      reward: scoreLastTurn(exactMatch({ answerTag })),
    });
  },
  checkAnswer: checkTextAnswer,
});

/** As Search-R1 shows a passage. */
function show({ title, text }: Passage, index: number): string {
  return `Doc ${index + 1}${title && `(Title: ${title})`} ${text}`;
}

type Ranker = (query: string, count: number) => Passage[];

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
