// Which logprobs a reply holds, and how OpenAI and vLLM write them.
import { z } from 'zod';
import type { NewTokens, TopLogprobs } from '../policy.js';
import { float } from './floats.js';
import type { Vocabulary } from './vocabulary.js';

export const logprobsMode = z.enum(['tempered', 'raw', 'sampling']).default('tempered');
export type LogprobsMode = z.output<typeof logprobsMode>;

export interface Candidate {
  id: number;
  logprob: number;
}

/** A token, and the likeliest in its place, best first. */
export interface Position extends Candidate {
  top: Candidate[];
}

export function positionsOf(
  tokens: Int32Array,
  logprobs: Float32Array,
  top: TopLogprobs | undefined,
  convert = (logprob: number, _position: number) => logprob,
): Position[] {
  const candidates = ({ count, tokens: ids, logprobs: values }: TopLogprobs, i: number) =>
    Array.from(ids.subarray(i * count, (i + 1) * count), (id, rank) => ({
      id,
      logprob: float(convert(values[i * count + rank], i)),
    }));
  return Array.from(tokens, (id, i) => ({
    id,
    logprob: float(logprobs[i]),
    top: top ? candidates(top, i) : [],
  }));
}

export function sampledPositions(
  news: Omit<NewTokens, 'index'>,
  mode: LogprobsMode,
  temperature = 1,
): Position[] {
  const { tokens, logprobs, samplingLogprobs, rawLogprobs: raw, topLogprobs } = news;
  if (!raw) return positionsOf(tokens, mode === 'sampling' ? samplingLogprobs : logprobs, topLogprobs);
  // Two logits differ by the temperature times the difference of their tempered logprobs. Greedy reports at 1.
  const untemper = (logprob: number, i: number) =>
    Math.min(Math.fround(raw[i] + (temperature || 1) * (logprob - logprobs[i])), 0);
  return positionsOf(tokens, raw, topLogprobs, untemper);
}

function withOwnToken({ id, logprob, top }: Position): Candidate[] {
  return top.some((candidate) => candidate.id === id) ? top : [...top, { id, logprob }];
}

/** `/v1/completions` keys candidates by their spelling. Of two that are spelt alike, the likelier stays. */
export function candidatesByText(position: Position, spell: (id: number) => string): Record<string, number> {
  const byText: Record<string, number> = Object.create(null);
  for (const { id, logprob } of withOwnToken(position)) byText[spell(id)] ??= logprob;
  return byText;
}

/** The `logprobs` of a chat's choice. */
export function logprobsContent(positions: Position[], vocabulary: Vocabulary, asIds: boolean) {
  const entry = ({ id, logprob }: Candidate) => ({
    token: vocabulary.spell(id, asIds),
    token_id: id,
    logprob,
    bytes: [...vocabulary.bytes(id)],
  });
  return {
    content: positions.map((position) => ({ ...entry(position), top_logprobs: position.top.map(entry) })),
  };
}

/** vLLM's `prompt_logprobs`, from the positions after the first. A token outside the top is ranked just below it. */
export function promptLogprobs(positions: Position[], vocabulary: Vocabulary) {
  const entries = (position: Position) =>
    withOwnToken(position).map(({ id, logprob }, i) => [
      id,
      { logprob, rank: i + 1, decoded_token: vocabulary.spell(id) },
    ]);
  return [null, ...positions.map((position) => Object.fromEntries(entries(position)))];
}
