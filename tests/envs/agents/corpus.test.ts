import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { type CorpusOptions, readCorpus } from '../../../lib/envs/agents/corpus.js';
import { indexPassages } from '../../../lib/envs/agents/search.js';
import { jsonl, scratchFile } from '../../data/scratch.js';

const read = (name: string, content: string | Uint8Array, options?: CorpusOptions) =>
  readCorpus(scratchFile(name, content), options);
const texts = async (...args: Parameters<typeof read>) => (await read(...args)).map(({ text }) => text);

describe('reading', () => {
  const ash = { title: 'Ash', text: 'A tree. Très léger.' };

  test.each([
    { id: 1, ...ash },
    { _id: 'a', Title: ash.title, TEXT: ash.text },
    { id: '0', contents: `"Ash"\n${ash.text}` },
    { ...ash, contents: `Ash\n${ash.text}` },
    { title: 'Ash', text: ['A tree.', ' Très léger.'] },
  ])('the row %j', async (row) => expect(await read('corpus', jsonl([row]))).toEqual([ash]));

  test('a first line without quotes is no title, and textField names another field', async () => {
    expect(await read('c.jsonl', jsonl([{ contents: 'a\nb' }]))).toEqual([{ title: '', text: 'a b' }]);
    expect(await texts('c.jsonl', jsonl([{ text: 'a', abstract: 'b' }]), { textField: 'abstract' })).toEqual([
      'b',
    ]);
  });

  test('gzip, UTF-16, a byte-order mark and CRLF change nothing', async () => {
    const saved = (text: string) =>
      gzipSync(Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`, 'utf16le'));
    expect(await read('c.gz', saved(jsonl([ash])))).toEqual([ash]);
    expect(await texts('c.gz', saved('é\nb\n\nc\n'))).toEqual(['é b', 'c']);
  });

  test('text is parted at blank lines if it has any inside, else at each line', async () => {
    expect(await texts('c.txt', 'a\nb\n \n\nc')).toEqual(['a b', 'c']);
    expect(await texts('c.txt', '\na\nb\n\n')).toEqual(['a', 'b']);
    expect(await texts('c.txt', 'a\nb\n\nc', { format: 'lines' })).toEqual(['a', 'b', 'c']);
    expect(await texts('c.txt', 'a\nb', { format: 'paragraphs' })).toEqual(['a b']);
  });

  test('a long document is cut between words or characters, and keeps its title', async () => {
    const passages = await read('c.jsonl', jsonl([{ title: 'T', text: 'one two three four five' }]), {
      maxPassageChars: 20,
    });
    expect(passages).toEqual(['one two three', 'four five'].map((text) => ({ title: 'T', text })));
    expect(await texts('c.txt', '🌳🌳🌳', { maxPassageChars: 5 })).toEqual(['🌳', '🌳🌳']);
  });

  test.each([
    [
      'c.jsonl',
      '{"text":"a"}\n{"id":1,"text":null}',
      /line 2: expected text in 'text' or .*\[id, text \(null\)\]/,
    ],
    ['c.jsonl', '{"text":5}', /line 1: .*got 5/],
    ['c.jsonl', 'My corpus\n{"text":"a"}', /line 1: expected one JSON object/],
    ['c.json', '[{"text":"a"}]', /turns a JSON array into lines/],
    ['c.tsv', 'id\ttext\n1\ta', /got a table/],
    ['c.txt', Buffer.from('a\né', 'latin1'), /lines 1 to 2 .*UTF-8/],
    ['c.jsonl', '{"text":" "}', /at least one passage/],
  ])('refuses %s: %j', async (name, content, message) => {
    await expect(read(name, content)).rejects.toMatchObject({
      code: 'INVALID_INPUT',
      message: expect.stringMatching(message),
    });
  });
});

describe('ranking', () => {
  const index = (all: string[]) => indexPassages(all.map((text) => ({ title: '', text })));

  test('is by BM25', async () => {
    const words = fc.array(fc.constantFrom(...'aaaabbcdef'), { minLength: 1, maxLength: 12 });
    await fc.assert(
      fc.asyncProperty(fc.array(words, { minLength: 1, maxLength: 8 }), words, async (documents, query) => {
        const meanLength = documents.flat().length / documents.length;
        const bm25 = (document: string[]) =>
          [...new Set(query)].reduce((sum, word) => {
            const holders = documents.filter((other) => other.includes(word)).length;
            const count = document.filter((other) => other === word).length;
            const idf = Math.log(1 + (documents.length - holders + 0.5) / (holders + 0.5));
            return sum + (idf * count) / (count + 0.9 * (0.6 + (0.4 * document.length) / meanLength));
          }, 0);
        const found = (await index(documents.map((each) => each.join(' '))))(query.join(' '), 5);
        const best = documents
          .map(bm25)
          .filter(Boolean)
          .sort((a, b) => b - a)
          .slice(0, 5);
        expect(found.map(({ text }) => bm25(text.split(' ')))).toEqual(
          best.map((score) => expect.closeTo(score, 9)),
        );
      }),
    );
  });

  test('gives a tie to the earlier passage, whatever the order of the words', async () => {
    const rank = await index(['oak', 'elm', 'ash']);
    expect(rank('ash elm oak', 2).map(({ text }) => text)).toEqual(['oak', 'elm']);
  });

  test('ignores case, accents and punctuation, and reads scripts without spaces', async () => {
    const rank = await index(['The Café (Zürich).', '東京は首都です', 'constructor']);
    const first = (query: string) => rank(query, 1)[0]?.text;
    expect(['cafe?', 'ZURICH', '東京', 'constructor', 'tea', ''].map(first)).toEqual([
      'The Café (Zürich).',
      'The Café (Zürich).',
      '東京は首都です',
      'constructor',
      undefined,
      undefined,
    ]);
  });
});
