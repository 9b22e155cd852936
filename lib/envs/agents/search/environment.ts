import * as check from '../../../core/check.js';
import { invalid } from '../../../core/errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { InteractiveEnvironment } from '../../define.js';
import { exactMatch } from '../../rewards/index.js';
import { type Tool, withTools } from '../../tools/with-tools.js';
import { lastTurnScoredBy, versionWith } from '../last-turn.js';
import { indexPassages, type Ranker } from './bm25.js';
import { type CorpusOptions, FORMATS, type Passage, readCorpus } from './corpus.js';

export interface SearchOptions extends CorpusOptions {
  /** The path of a file of JSON Lines or plain text. */
  corpus: string;
  /** For each query. Default 3. */
  passages?: number;
  /** Default true: only the last <answer> tag is graded. False grades the whole turn. */
  answerTag?: boolean;
  /** Put before a prompt that has no system message. */
  system?: string;
  /** Default 4. */
  maxTurns?: number;
}

const SYSTEM =
  'Use the search tool to look up what you need. Put your final answer, in a few words, between <answer> and </answer>.';

/** Questions with a corpus to search. The last turn is scored by `exactMatch`. */
export const search = defineBuiltIn({
  name: 'search',
  version: versionWith(2, exactMatch),
  options: [
    'corpus',
    'format',
    'textField',
    'maxPassageChars',
    'passages',
    'answerTag',
    'system',
    'maxTurns',
  ],
  create(options: SearchOptions): InteractiveEnvironment<unknown> {
    const {
      corpus,
      format,
      textField,
      maxPassageChars,
      passages = 3,
      system = SYSTEM,
      maxTurns = 4,
    } = options;
    if (typeof corpus !== 'string' || corpus === '') throw invalid('corpus', 'the path of a file', corpus);
    if (format !== undefined) check.oneOf('format', format, FORMATS);
    if (textField !== undefined) check.string('textField', textField);
    if (maxPassageChars !== undefined) check.integer('maxPassageChars', maxPassageChars, 20);
    check.integer('passages', passages, 1);

    let rank: Ranker;
    const tool: Tool<unknown> = {
      description: 'Searches the documents by keyword, and returns the best passages.',
      parameters: {
        type: 'object',
        properties: { query: { type: 'string', description: 'Words to look for' } },
        required: ['query'],
      },
      run: ({ query }) =>
        rank(query as string, passages)
          .map(show)
          .join('\n') || 'Nothing was found.',
    };
    const scorer = exactMatch({ answerTag: options.answerTag ?? true });
    return withTools<unknown>({
      tools: { search: tool },
      system,
      maxTurns,
      maxResultChars: check.INT32_MAX, // the passages are bounded already
      async setUp() {
        await scorer.setUp?.();
        rank = await indexPassages(await readCorpus(corpus, options));
      },
      reward: lastTurnScoredBy(scorer),
    });
  },
  files: ({ corpus }) => [corpus],
  checkAnswer: (answer) => exactMatch.builtIn.checkAnswer?.(answer, {}),
});

/** As Search-R1 shows a passage. */
function show({ title, text }: Passage, index: number): string {
  return `Doc ${index + 1}${title && `(Title: ${title})`} ${text}`;
}
