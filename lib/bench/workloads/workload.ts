// What is measured: n samples of each prompt, with logprobs, from a cold cache.
import type { Engine, EngineCompletion } from '../../engine/engine.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { integers } from '../inputs.js';

export const WORKLOADS = {
  group: { promptCount: 4, promptLength: 256, sharedLength: 192, n: 16, newTokens: 64 },
  'long-prefix': { promptCount: 1, promptLength: 2048, sharedLength: 0, n: 64, newTokens: 32 },
  'long-generation': { promptCount: 2, promptLength: 128, sharedLength: 0, n: 8, newTokens: 1536 },
  'one-sequence': { promptCount: 1, promptLength: 16, sharedLength: 0, n: 1, newTokens: 128 },
};

export type Sizes = typeof WORKLOADS.group;
export type WorkloadName = keyof typeof WORKLOADS;

export interface Workload {
  prompts: number[][];
  n: number;
  newTokens: number;
  /** If so, every sample has exactly `newTokens` tokens. */
  ignoreEos: boolean;
  temperature: number;
  topP: number;
}

const NAMES = ['Ada', 'Ben', 'Cleo', 'Dev', 'Edith', 'Femi', 'Gus'];
const GOODS = ['hazel poles', 'baskets', 'sacks of charcoal', 'fence panels', 'brooms'];

/** Prose, because random ids give flatter distributions, which would slow every sampler that sorts. */
function wordProblems(first: number): string {
  return Array.from({ length: 100 }, (_, line) => {
    const i = first + line;
    const [name, goods] = [NAMES[i % NAMES.length], GOODS[i % GOODS.length]];
    const [made, sold] = [20 + ((i * 37) % 71), 2 + ((i * 11) % 17)];
    return `${name} makes ${made} ${goods} and sells ${sold}. How many are left? The answer is ${made - sold}.\n`;
  }).join('');
}

/** `shrink` divides every size but the number of prompts. `shorten` divides the lengths alone, and keeps the batch. */
export function workloadSizes(name: WorkloadName, shrink: number, shorten = 1): Sizes {
  const { promptCount, n, ...lengths } = WORKLOADS[name];
  const divided = Object.entries(lengths).map(([key, size]) => [key, Math.ceil(size / (shrink * shorten))]);
  return { ...Object.fromEntries(divided), promptCount, n: Math.ceil(n / shrink) };
}

/** The prompts are of one length. For a model without a tokenizer, `source` is the size of its vocabulary. */
export async function createWorkload(sizes: Sizes, source: Tokenizer | number): Promise<Workload> {
  const { promptCount, promptLength, sharedLength, n, newTokens } = sizes;
  const text = async (first: number) =>
    typeof source === 'number'
      ? [first % source, ...integers(promptLength, source, first + 1)]
      : source.encode(wordProblems(first), { addSpecialTokens: false });
  const shared = (await text(100)).slice(0, sharedLength);
  // Each ending opens with another name, so the prompts part exactly where the shared text stops.
  const endings = await Promise.all(Array.from({ length: promptCount }, (_, i) => text(i)));
  const prompts = endings.map((ending) => [...shared, ...ending].slice(0, promptLength));
  if (prompts.some((prompt) => prompt.length < promptLength)) throw new Error('the text is too short');
  return { prompts, n, newTokens, ignoreEos: true, temperature: 1, topP: 0.95 };
}

/** Prompt by prompt. The caller clears the cache. */
export function generate(
  engine: Engine,
  { prompts, newTokens, ...sampling }: Workload,
): Promise<EngineCompletion[][]> {
  const request = { ...sampling, maxTokens: newTokens, seed: 0 };
  return Promise.all(prompts.map((prompt) => engine.generate({ prompt, ...request })));
}
