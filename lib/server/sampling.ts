// Generation for the OpenAI, vLLM and SGLang routes. They differ only in how they write these pieces.
import { setImmediate } from 'node:timers/promises';
import type { FinishReason, GenerateRequest, NewTokens } from '../core/policy.js';
import { coalesce } from './coalesce.js';
import { enforce, enforceCopies } from './limits.js';
import { type LogprobsMode, type Position, type Scored, sampledPositions } from './logprobs.js';
import type { Service } from './service.js';
import { type NewText, type TextOptions, TextStream } from './text-stream.js';

/** One call of the engine. */
export interface Group {
  request: GenerateRequest & { prompt: readonly number[]; n: number };
  /** Which of the request's prompts it continues. */
  promptIndex: number;
  mode: LogprobsMode;
  text: Pick<TextOptions, 'includesStop' | 'skipsSpecialTokens'>;
}

/** The next tokens of a choice. Unstreamed, a choice is one piece, and they come in order. */
export interface Piece extends NewText {
  /** Of the choice, counted through all groups. */
  index: number;
  promptIndex: number;
  isFirst: boolean;
  positions: Position[];
  entropy: Float32Array;
  versions: Int32Array;
  finishReason: FinishReason | null;
}

export type OnPiece = (piece: Piece) => void;

export const idsOf = ({ positions }: Piece): number[] => positions.map(({ id }) => id);

/** Turns a group's tokens into pieces. */
function readerOf({ engine, vocabulary }: Service, group: Group, firstIndex: number, onPiece: OnPiece) {
  const { request, promptIndex, mode, text } = group;
  const { stop = [], stopTokens = [], ignoreEos, temperature } = request;
  const options = {
    ...text,
    stop: [stop].flat(),
    stopTokens: new Set([...stopTokens, ...(ignoreEos ? [] : engine.model.eosTokens)]),
  };
  const texts: TextStream[] = [];
  return (news: NewTokens): void => {
    const { index, tokens, entropy, versions, finishReason } = news;
    const isFirst = !texts[index];
    texts[index] ??= new TextStream(vocabulary, options);
    onPiece({
      ...texts[index].push(tokens, finishReason),
      index: firstIndex + index,
      promptIndex,
      isFirst,
      positions: sampledPositions(news, mode, temperature),
      entropy,
      versions,
      finishReason,
    });
  };
}

/** Counts a request's top logprobs, and throws once they are too many. */
function meterOf({ settings }: Service): (count: number) => void {
  let total = 0;
  return (count) => {
    total += count;
    enforce('sequences x tokens x top logprobs', total, settings.maxReplyLogprobs, '--max-reply-logprobs');
  };
}

export interface Sampling {
  streams: boolean;
  signal: AbortSignal;
  /** Scores the prompts, submitting at once. No piece comes before it has resolved. */
  score(): Promise<unknown>;
  /** How many top logprobs of prompts the reply will hold. */
  scoredLogprobs: number;
}

export async function sample(
  service: Service,
  groups: readonly Group[],
  { streams, signal, score, scoredLogprobs }: Sampling,
  onPiece: OnPiece,
): Promise<void> {
  const { engine, contextLength } = service;
  enforceCopies(groups.map(({ request }) => request));
  const meter = meterOf(service);
  let [nextIndex, planned] = [0, scoredLogprobs];
  const calls = groups.map((group) => {
    const { prompt, n, maxTokens, topLogprobs = 0 } = group.request;
    const room = contextLength - prompt.length;
    if (room === 0 && maxTokens !== 0) throw service.tooLong(prompt, 'which leaves none to generate in');
    planned += n * Math.min(maxTokens ?? 0, room) * topLogprobs;
    // Few samples without a limit fill the context, so theirs are counted as they come.
    const isMetered = maxTokens === undefined && topLogprobs > 0;
    const onTokens = isMetered ? ({ tokens }: NewTokens) => meter(tokens.length * topLogprobs) : undefined;
    const read = readerOf(service, group, nextIndex, onPiece);
    nextIndex += n;
    const either = group.request.signal ? AbortSignal.any([signal, group.request.signal]) : signal;
    return {
      request: { ...group.request, rawLogprobs: group.mode === 'raw', signal: either, onTokens },
      read,
    };
  });
  meter(planned);

  // Scoring and generation are submitted in one tick, so that no pause or update comes between them.
  const scored = score();
  if (!streams) {
    const generated = Promise.all(calls.map(({ request }) => engine.generate(request)));
    const [results] = await Promise.all([generated, scored]);
    for (const [i, samples] of results.entries()) {
      for (const [index, whole] of samples.entries()) {
        if (i + index > 0) await setImmediate(); // a large reply must not hold up the other requests
        calls[i].read({ ...whole, index });
      }
    }
    return;
  }

  let held: (() => void)[] | undefined = [];
  const released = scored.then(() => {
    for (const deliver of held ?? []) deliver();
    held = undefined;
  });
  const streamed = calls.map(({ request, read }) =>
    coalesce(
      (add) =>
        engine.generate({
          ...request,
          onTokens(news) {
            request.onTokens?.(news);
            add(news);
          },
        }),
      (news) => (held ? held.push(() => read(news)) : read(news)),
    ),
  );
  await Promise.all([released, ...streamed]);
}

export interface PromptScoring {
  adapter: string | undefined;
  temperature: number | undefined;
  topLogprobs: number;
  signal: AbortSignal;
}

/** The tokens after `start`: nothing predicts a prompt's first token. */
export async function scorePrompt(
  { engine }: Service,
  prompt: readonly number[],
  options: PromptScoring,
  start = 0,
): Promise<Scored> {
  if (prompt.length <= start + 1) return { tokens: new Int32Array(), logprobs: new Float32Array() };
  const [context, rest] = [prompt.slice(0, start + 1), prompt.slice(start + 1)];
  const [score] = await engine.score({ ...options, prompt: context, completions: [rest] });
  return score;
}
