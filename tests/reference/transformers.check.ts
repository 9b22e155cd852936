// Real checkpoints against transformers in float32.
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { Engine } from '../../lib/index.js';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { requirePython, runPython } from './python.js';

const ORACLE = fileURLToPath(new URL('oracle.py', import.meta.url));
const TOLERANCE = 1e-3;
const TIMEOUT_MS = 600_000;

const STORY = Array.from(
  { length: 60 },
  (_, day) =>
    `On day ${day + 1} the woodcutter took ${((day * 37) % 91) + 2} poles from the coppice to the market.`,
).join(' ');

const TEXTS = [
  'The capital of France is',
  'def area(radius):\n    return 3.14159 * radius ** 2\n\n\n',
  "She didn't pay $1,234.50 for naïve cafe\u0301 木立 🌳\r\n",
  '<|endoftext|>one<|im_end|> two',
  STORY,
];

// AutoTokenizer rebuilds SmolLM2's tokenizer as GPT-2's, without the step in tokenizer.json that splits
// off digits. Coppice follows the file, so this text is compared with the file as transformers runs it.
const SPACES_BEFORE_DIGITS = 'x =  1\n\n2. Steps:\n   3 of ½';

const CHATS = [
  { messages: [{ role: 'user', content: 'What is 17 + 25?' }] },
  {
    messages: [
      { role: 'system', content: 'Be brief.' },
      { role: 'user', content: ' Name a tree 🌳\n' },
      { role: 'assistant', content: 'Hazel.' },
    ],
    addGenerationPrompt: false,
  },
];

type Series = 'logprobs' | 'entropy';

interface Reference {
  sequences: Record<Series, number[]>[];
  encodings: { text: string; ids: number[]; decoded: string }[];
  chats: { ids: number[] }[];
}

/** NaN if either side has one. `actual` covers the end of `expected`. */
function largestDifference(actual: Float32Array | null, expected: number[], length: number): number {
  expect(actual).toHaveLength(length);
  return Math.max(...expected.slice(-length).map((value, i) => Math.abs(value - Number(actual?.[i]))));
}

const LOADERS = [
  { loader: 'AutoTokenizer', tokenizerAsSaved: false, texts: TEXTS },
  { loader: 'PreTrainedTokenizerFast', tokenizerAsSaved: true, texts: [...TEXTS, SPACES_BEFORE_DIGITS] },
];

async function casesOf(engine: Engine) {
  const { tokenizer } = engine;
  const long = (await tokenizer.encode(STORY)).slice(0, 900);
  const short = await tokenizer.encode(TEXTS[0]);
  expect(long).toHaveLength(900);

  const cases = [];
  for (const [prompt, temperature, n] of [
    [short, 1, 3],
    [short, 0.7, 1],
    [long, 1, 1],
  ] as const) {
    const samples = await engine.generate({
      prompt,
      temperature,
      n,
      maxTokens: 24,
      ignoreEos: true,
      seed: 1,
    });
    cases.push(...samples.map((result) => ({ prompt, temperature, result })));
  }
  for (const ids of [long, await tokenizer.encode(TEXTS[1])]) {
    const prompt = ids.slice(0, 1);
    const [result] = await engine.score({ prompt, completions: [ids.slice(1)] });
    cases.push({ prompt, temperature: 1, result });
  }
  return cases;
}

describe.each([
  { model: 'HuggingFaceTB/SmolLM2-135M-Instruct', chats: CHATS },
  { model: 'openai-community/gpt2', chats: [] },
])('$model', { timeout: TIMEOUT_MS }, ({ model, chats }) => {
  async function compute(python: string) {
    const { folder } = await openCheckpoint(model);
    const engine = await Engine.load(folder);
    const cases = await casesOf(engine).finally(() => engine.close());
    const sequences = cases.map(({ prompt, temperature, result }) => ({
      tokens: [...prompt, ...result.tokens],
      temperature,
    }));
    const requests = [{ sequences }, ...LOADERS.map((each) => ({ ...each, chats }))];
    const [scored, ...tokenized] = await runPython<Reference[]>(
      python,
      [ORACLE],
      requests.map((request) => ({ model: folder, ...request })),
    );
    return { tokenizer: engine.tokenizer, cases, sequences: scored.sequences, tokenized };
  }
  let computed: ReturnType<typeof compute> | undefined;

  test('generate and score give its logprobs and entropy', async (context) => {
    computed ??= compute(requirePython(context));
    const { cases, sequences } = await computed;
    for (const series of ['logprobs', 'entropy'] as const) {
      const largest = Math.max(
        ...cases.map(({ result }, i) =>
          largestDifference(result[series], sequences[i][series], result.tokens.length),
        ),
      );
      console.log(`${model}: largest difference in ${series} ${largest.toExponential(1)}`);
      expect.soft(largest).toBeLessThan(TOLERANCE);
    }
  });

  test.for(LOADERS)('texts and chats give the ids of $loader', async (each, context) => {
    computed ??= compute(requirePython(context));
    const { tokenizer, tokenized } = await computed;
    const reference = tokenized[LOADERS.indexOf(each)];
    for (const [i, text] of each.texts.entries()) {
      const { ids, decoded } = reference.encodings[i];
      expect.soft(await tokenizer.encode(text), text).toEqual(ids);
      expect.soft(await tokenizer.decode(ids)).toBe(decoded);
    }
    for (const [i, { messages, ...options }] of chats.entries()) {
      expect.soft(await tokenizer.chat(messages, options)).toEqual(reference.chats[i].ids);
    }
  });
});
