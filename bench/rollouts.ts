// The workloads of bench/workloads.ts: those of fixed sizes, and two whose samples stop by themselves.
import { readFileSync } from 'node:fs';
import {
  createWorkload,
  type Sizes,
  WORKLOADS,
  type Workload,
  type WorkloadName,
  workloadSizes,
} from '../lib/bench/workloads/workload.js';
import { sumBy } from '../lib/core/lists.js';
import type { Tokenizer } from '../lib/model/tokenizer.js';
import { plural } from '../lib/text/format.js';
import { refuse } from './script.js';

export type RolloutName = WorkloadName | 'tail' | 'edit';
export const ROLLOUTS: RolloutName[] = [...(Object.keys(WORKLOADS) as WorkloadName[]), 'tail', 'edit'];

const TAIL = { questions: 16, n: 8, newTokens: 1024, temperature: 1, topP: 0.95 };
/** Greedy, because at temperature 1 a small model paraphrases instead. */
const EDIT = { n: 1, newTokens: 256, temperature: 0, topP: 1 };
const EDIT_REQUEST = [
  '"The library on Mill Street opens at nine in the mornning and closes at six in the evening. Members may borow up to',
  'eight books at a time, and each loan lasts for three weeks. A book can be renewed twice, unless another reader has',
  'asked for it. The reading room on the first floor has twenty desks, which cannot be reserved. Children under ten',
  'must come with an adult. On the first Saturday of each month, voluntears repair damaged books in the basement, and',
  'visitors are welcome to watch or to help. Lost cards are replaced at the front desk for a small fee. The library is',
  'closed on public holidais, but books can still be returned through the slot beside the main door."\n\nRepeat the',
  'text above with its spelling mistakes corrected.',
].join(' ');

export function readQuestions(path = refuse('the tail workload needs --data') as string): string[] {
  const lines = readFileSync(path, 'utf8').trim().split('\n', TAIL.questions);
  const questions = lines.map((line) => JSON.parse(line).question);
  if (questions.length === TAIL.questions && questions.every((each) => typeof each === 'string'))
    return questions;
  return refuse(`${path}: expected ${TAIL.questions} rows with a \`question\``);
}

/** Has `sizes` if they are known beforehand. `shrink` and `shorten` are those of `workloadSizes`. */
export async function createRollout(
  name: RolloutName,
  { tokenizer, questions }: { tokenizer: Tokenizer; questions: string[] },
  shrink: number,
  shorten: number,
): Promise<{ workload: Workload; sizes?: Sizes }> {
  if (name !== 'tail' && name !== 'edit') {
    const sizes = workloadSizes(name, shrink, shorten);
    return { sizes, workload: await createWorkload(sizes, tokenizer) };
  }
  const { n, newTokens, temperature, topP } = name === 'tail' ? TAIL : EDIT;
  const requests = name === 'tail' ? questions.slice(0, Math.ceil(TAIL.questions / shrink)) : [EDIT_REQUEST];
  const prompts = await Promise.all(requests.map((content) => tokenizer.chat([{ role: 'user', content }])));
  const shrunk = { n: Math.ceil(n / shrink), newTokens: Math.ceil(newTokens / (shrink * shorten)) };
  return { workload: { prompts, ...shrunk, ignoreEos: false, temperature, topP } };
}

export function describe({ prompts, n, newTokens, ignoreEos }: Workload): string {
  const length = Math.round(sumBy(prompts, ({ length }) => length) / prompts.length);
  const samples = `${plural(n, 'sample')} × ${ignoreEos ? '' : 'up to '}${plural(newTokens, 'new token')}`;
  return `${plural(prompts.length, 'prompt')} of ${plural(length, 'token')} × ${samples}`;
}

/** A cache in which no sample need wait, if each prompt is stored once. Peers fill what they are given, so no more. */
export function blocksNeeded({ prompts, n, newTokens }: Workload, blockSize: number): number {
  const blocks = (tokens: number) => Math.ceil(tokens / blockSize);
  return sumBy(prompts, ({ length }) => blocks(length) + n * (blocks(newTokens) + 2));
}
