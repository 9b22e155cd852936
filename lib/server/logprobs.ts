// Which logprobs a reply holds, and how OpenAI and vLLM write them.
import type { NewTokens, TopLogprobs } from '../core/policy.js';
import { float } from './responses.js';
import type { Vocabulary } from './text.js';

export type LogprobsMode = 'tempered' | 'raw' | 'sampling';

export interface Candidate {
  id: number;
  logprob: number;
}

/** A token, and the likeliest in its place, best first. */
export interface Position extends Candidate {
  top: Candidate[];
}

export interface Scored {
  tokens: Int32Array;
  logprobs: Float32Array;
  topLogprobs?: TopLogprobs;
}

export function toPositions(
  { tokens, logprobs, topLogprobs: top }: Scored,
  shown = top?.count ?? 0,
  convert = (logprob: number, _position: number) => logprob,
): Position[] {
  const candidates = ({ count, tokens: ids, logprobs: values }: TopLogprobs, i: number) =>
    Array.from(ids.subarray(i * count, i * count + shown), (id, rank) => ({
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
  update: Omit<NewTokens, 'index'>,
  mode: LogprobsMode,
  temperature = 1,
): Position[] {
  const { logprobs, samplingLogprobs, rawLogprobs: raw } = update;
  if (!raw) return toPositions(mode === 'sampling' ? { ...update, logprobs: samplingLogprobs } : update);
  // Two logits differ by the temperature times the difference of their tempered logprobs. Greedy reports at 1.
  const untemper = (logprob: number, i: number) =>
    Math.min(Math.fround(raw[i] + (temperature || 1) * (logprob - logprobs[i])), 0);
  return toPositions({ ...update, logprobs: raw }, undefined, untemper);
}

/** vLLM puts the token itself first, and some trainers read only that entry. */
function withOwnToken({ id, logprob, top }: Position): Candidate[] {
  return [{ id, logprob }, ...top.filter((candidate) => candidate.id !== id)];
}

/** For JSON.stringify. A plain object would put keys such as '42' first, in numeric order. */
function inOrder<T>(entries: Map<string, T>): Record<string, T> {
  const object = Object.fromEntries(entries);
  return entries.size > 1 ? new Proxy(object, { ownKeys: () => [...entries.keys()] }) : object;
}

/** `/v1/completions` keys candidates by their spelling. Of two that are spelt alike, the likelier stays. */
export function candidatesByText(position: Position, spell: (id: number) => string): Record<string, number> {
  const byText = new Map<string, number>();
  for (const { id, logprob } of withOwnToken(position)) {
    const text = spell(id);
    byText.set(text, Math.max(logprob, byText.get(text) ?? logprob));
  }
  return inOrder(byText);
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

/** So many of the likeliest tokens are found to rank a prompt's own, however few a reply shows. */
export const RANKED = 20;

/** vLLM's `prompt_logprobs` with `count` candidates. A token outside the score's top is ranked just below it. */
export function promptLogprobs(score: Scored, count: number, vocabulary: Vocabulary) {
  const findRank = (id: number, i: number) => {
    const { count: known = 0, tokens: ranked } = score.topLogprobs ?? {};
    return (ranked?.subarray(i * known, (i + 1) * known).indexOf(id) ?? -1) + 1 || known + 1;
  };
  const entries = (position: Position, i: number) =>
    withOwnToken(position).map(
      ({ id, logprob }) =>
        [String(id), { logprob, rank: findRank(id, i), decoded_token: vocabulary.spell(id) }] as const,
    );
  const positions = toPositions(score, count);
  return [null, ...positions.map((position, i) => inOrder(new Map(entries(position, i))))];
}
