// Generation for the OpenAI, vLLM and SGLang routes. They differ only in how they write its deltas.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { invalid } from '../core/errors.js';
import type { FinishReason, GenerateRequest, NewTokens } from '../core/policy.js';
import { enforceCopies } from './admission.js';
import { type LogprobsMode, type Position, type Scored, sampledPositions } from './logprobs.js';
import { floats } from './responses.js';
import type { Service } from './service.js';
import { type NewText, type TextOptions, TextStream } from './text.js';

/** One call of the engine. */
export interface Group {
  request: GenerateRequest & { prompt: readonly number[]; n: number };
  /** Which of the request's prompts it continues. */
  promptIndex: number;
  mode: LogprobsMode;
  text: Pick<TextOptions, 'includesStop' | 'skipsSpecialTokens'>;
}

/** The next tokens of a choice. Unstreamed, a choice is one delta, and they come in order. */
export interface Delta extends NewText {
  /** Of the choice, counted through all groups. */
  index: number;
  promptIndex: number;
  isFirst: boolean;
  positions: Position[];
  entropy: number[];
  versions: number[];
  finishReason: FinishReason | null;
}

export type OnDelta = (delta: Delta) => void;

export const deltaIds = ({ positions }: Delta): number[] => positions.map(({ id }) => id);

/** Turns a group's tokens into deltas. */
function deltaReader({ engine, vocabulary }: Service, group: Group, firstIndex: number, onDelta: OnDelta) {
  const { request, promptIndex, mode, text } = group;
  const { stop = [], stopTokens = [], ignoreEos, temperature } = request;
  const options = {
    ...text,
    stop: [stop].flat(),
    stopTokens: new Set([...stopTokens, ...(ignoreEos ? [] : engine.model.eosTokens)]),
  };
  const texts: TextStream[] = [];
  return (update: NewTokens): void => {
    const { index, tokens, entropy, versions, finishReason } = update;
    const isFirst = !texts[index];
    texts[index] ??= new TextStream(vocabulary, options);
    onDelta({
      ...texts[index].push(tokens, finishReason),
      index: firstIndex + index,
      promptIndex,
      isFirst,
      positions: sampledPositions(update, mode, temperature),
      entropy: floats(entropy),
      versions: Array.from(versions),
      finishReason,
    });
  };
}

/** One delta that holds both. `earlier` is left as it is. */
export function joinDeltas(earlier: Delta | undefined, later: Delta): Delta {
  if (!earlier) return later;
  return {
    ...later,
    isFirst: earlier.isFirst,
    text: earlier.text + later.text,
    offsets: earlier.offsets.concat(later.offsets),
    positions: earlier.positions.concat(later.positions),
    entropy: earlier.entropy.concat(later.entropy),
    versions: earlier.versions.concat(later.versions),
  };
}

export interface Sampling {
  streams: boolean;
  signal: AbortSignal;
  /** Scores the prompts, submitting at once. No delta comes before it has resolved. */
  score(): Promise<unknown>;
  /** How many top logprobs of prompts the reply will hold. */
  scoredLogprobs: number;
}

export async function sample(
  service: Service,
  groups: readonly Group[],
  { streams, signal, score, scoredLogprobs }: Sampling,
  onDelta: OnDelta,
): Promise<void> {
  const { engine, contextLength } = service;
  enforceCopies(groups.map(({ request }) => request));
  let counted = 0;
  function meter(count: number): void {
    counted += count;
    service.admission.enforce('sequences x tokens x top logprobs', counted, 'maxReplyLogprobs');
  }
  let [nextIndex, planned] = [0, scoredLogprobs];
  const calls = groups.map((group) => {
    const { prompt, n, maxTokens, topLogprobs = 0 } = group.request;
    if (group.mode === 'sampling' && topLogprobs > 0)
      throw invalid(
        'logprobs_mode',
        "'tempered' or 'raw', since the likeliest tokens are asked for",
        group.mode,
      );
    const room = contextLength - prompt.length;
    if (room === 0 && maxTokens !== 0) throw service.tooLong(prompt, 'which leaves none to generate in');
    planned += n * Math.min(maxTokens ?? 0, room) * topLogprobs;
    // Few samples without a limit fill the context, so theirs are counted as they come.
    const isMetered = maxTokens === undefined && topLogprobs > 0;
    const onTokens = isMetered ? ({ tokens }: NewTokens) => meter(tokens.length * topLogprobs) : undefined;
    const read = deltaReader(service, group, nextIndex, onDelta);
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
        if (i + index > 0) await nextTurn(); // a large reply must not hold up the other requests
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
          onTokens(update) {
            request.onTokens?.(update);
            add(update);
          },
        }),
      (update) => (held ? held.push(() => read(update)) : read(update)),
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

function merge(list: NewTokens[]): NewTokens {
  const last = list[list.length - 1];
  if (list.length === 1) return last;
  const ints = (read: (part: NewTokens) => Int32Array | undefined) =>
    Int32Array.from(list.flatMap((part) => [...(read(part) ?? [])]));
  const reals = (read: (part: NewTokens) => Float32Array | undefined) =>
    Float32Array.from(list.flatMap((part) => [...(read(part) ?? [])]));
  return {
    ...last,
    tokens: ints((part) => part.tokens),
    versions: ints((part) => part.versions),
    logprobs: reals((part) => part.logprobs),
    samplingLogprobs: reals((part) => part.samplingLogprobs),
    entropy: reals((part) => part.entropy),
    rawLogprobs: last.rawLogprobs && reals((part) => part.rawLogprobs),
    topLogprobs: last.topLogprobs && {
      count: last.topLogprobs.count,
      tokens: ints((part) => part.topLogprobs?.tokens),
      logprobs: reals((part) => part.topLogprobs?.logprobs),
    },
  };
}

/**
 * Calls `listener` once for each sample and turn of the event loop, and rejects with what it throws. The engine never
 * waits for us, and when it is the faster, an event for every token would starve the other requests.
 */
function coalesce(
  generate: (onTokens: (update: NewTokens) => void) => Promise<unknown>,
  listener: (update: NewTokens) => void,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const pending = new Map<number, NewTokens[]>();
    function flush(): void {
      const lists = [...pending.values()];
      pending.clear();
      try {
        for (const list of lists) listener(merge(list));
      } catch (error) {
        reject(error);
      }
    }
    function add(update: NewTokens): void {
      if (pending.size === 0) setImmediate(flush);
      const list = pending.get(update.index);
      if (list) list.push(update);
      else pending.set(update.index, [update]);
    }
    generate(add)
      .finally(flush)
      .then(() => resolve(), reject);
  });
}
