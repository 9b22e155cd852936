// Generation for the OpenAI, vLLM and SGLang routes. They differ only in how they write its deltas.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { invalid } from '../core/errors.js';
import type { FinishReason, GenerateRequest, NewTokens, ScoreRequest } from '../core/policy.js';
import { type Admission, enforceCopies } from './admission.js';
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

export const deltaIds = ({ positions }: Delta): number[] => positions.map(({ id }) => id);

/** Turns a group's tokens into deltas. */
function deltaReader({ engine, vocabulary }: Service, group: Group, firstIndex: number) {
  const { request, promptIndex, mode, text } = group;
  const { stop = [], stopTokens = [], ignoreEos, temperature } = request;
  const options = {
    ...text,
    stop: [stop].flat(),
    stopTokens: new Set([...stopTokens, ...(ignoreEos ? [] : engine.model.eosTokens)]),
  };
  const texts: TextStream[] = [];
  return (update: NewTokens): Delta => {
    const { index, tokens, entropy, versions, finishReason } = update;
    const isFirst = !texts[index];
    texts[index] ??= new TextStream(vocabulary, options);
    return {
      ...texts[index].push(tokens, finishReason),
      index: firstIndex + index,
      promptIndex,
      isFirst,
      positions: sampledPositions(update, mode, temperature),
      entropy: floats(entropy),
      versions: Array.from(versions),
      finishReason,
    };
  };
}

/** Adds `later` to the delta that `deltas` has for its choice, in place, and returns the sum. */
export function appendDelta(deltas: Map<number, Delta>, later: Delta): Delta {
  const delta = deltas.get(later.index) ?? later;
  deltas.set(later.index, delta);
  if (delta === later) return delta;
  for (const key of ['offsets', 'positions', 'entropy', 'versions'] as const) {
    for (const item of later[key]) delta[key].push(item as never);
  }
  const { matched, finishReason } = later;
  return Object.assign(delta, { text: delta.text + later.text, matched, finishReason });
}

export interface Sampling<Scores> extends Admission {
  groups: readonly Group[];
  streams: boolean;
  /** Gives what the reply says about each prompt. It submits its work before it awaits anything. */
  score(signal: AbortSignal): Promise<Scores>[];
  /** How many top logprobs of prompts the reply will hold. */
  scoredLogprobs: number;
}

/** Checks the groups against the limits, and gives for each the engine's request and the reader of its tokens. */
function planCalls(service: Service, { groups, scoredLogprobs }: Sampling<unknown>, signal: AbortSignal) {
  enforceCopies(groups.map(({ request }) => request));
  let counted = 0;
  function meter(count: number): void {
    counted += count;
    service.admission.enforce('sequences x tokens x top logprobs', counted, 'maxReplyLogprobs');
  }
  let [nextIndex, planned] = [0, scoredLogprobs];
  const calls = groups.map((group) => {
    const { request, mode } = group;
    const { prompt, n, maxTokens, topLogprobs = 0 } = request;
    if (mode === 'sampling' && topLogprobs > 0)
      throw invalid('logprobs_mode', "'tempered' or 'raw', since the likeliest tokens are asked for", mode);
    const room = service.contextLength - prompt.length;
    if (room === 0 && maxTokens !== 0) throw service.tooLong(prompt, 'which leaves none to generate in');
    planned += n * Math.min(maxTokens ?? 0, room) * topLogprobs;
    // Few samples without a limit fill the context, so theirs are counted as they come.
    const isMetered = maxTokens === undefined && topLogprobs > 0;
    const onTokens = isMetered ? ({ tokens }: NewTokens) => meter(tokens.length * topLogprobs) : undefined;
    const read = deltaReader(service, group, nextIndex);
    nextIndex += n;
    const either = request.signal ? AbortSignal.any([signal, request.signal]) : signal;
    return { request: { ...request, rawLogprobs: mode === 'raw', signal: either, onTokens }, read };
  });
  meter(planned);
  return calls;
}

/** Admits a request and runs it. `onDelta` also gets the scores of the delta's prompt. */
export function sample<Scores>(
  service: Service,
  sampling: Sampling<Scores>,
  onDelta: (delta: Delta, scores: Scores) => void,
): Promise<void> {
  return service.admission.admit(sampling, async (signal) => {
    const calls = planCalls(service, sampling, signal);
    // Scoring and generation are submitted in one tick, so that no pause or update comes between them.
    const scored = Promise.all(sampling.score(signal));
    if (sampling.streams) return stream(service, calls, scored, onDelta);

    const generated = Promise.all(calls.map(({ request }) => service.engine.generate(request)));
    const [results, scores] = await Promise.all([generated, scored]);
    for (const [i, samples] of results.entries()) {
      for (const [index, whole] of samples.entries()) {
        if (i + index > 0) await nextTurn(); // a large reply must not hold up the other requests
        const delta = calls[i].read({ ...whole, index });
        onDelta(delta, scores[delta.promptIndex]);
      }
    }
  });
}

/**
 * At most one delta for each sample and turn of the event loop. The engine never waits for us, and when it is the
 * faster, an event for every token would starve the other requests.
 */
function stream<Scores>(
  { engine }: Service,
  calls: ReturnType<typeof planCalls>,
  scored: Promise<Scores[]>,
  onDelta: (delta: Delta, scores: Scores) => void,
): Promise<void> {
  const pending = new Map<number, Delta>();
  async function flush(): Promise<void> {
    if (pending.size === 0) return;
    const scores = await scored;
    for (const [index, delta] of pending) {
      pending.delete(index);
      onDelta(delta, scores[delta.promptIndex]);
    }
  }
  return new Promise((resolve, reject) => {
    const generated = calls.map(({ request, read }) => {
      function onTokens(update: NewTokens): void {
        request.onTokens?.(update);
        if (pending.size === 0) nextTurn().then(flush).catch(reject);
        appendDelta(pending, read(update));
      }
      return engine.generate({ ...request, onTokens });
    });
    Promise.all([scored, ...generated])
      .finally(flush)
      .then(() => resolve(), reject);
  });
}

/** The tokens after `start`: nothing predicts a prompt's first token. */
export async function scorePrompt(
  { engine }: Service,
  prompt: readonly number[],
  options: Omit<ScoreRequest, 'prompt' | 'completions'>,
  start = 0,
): Promise<Scored> {
  if (prompt.length <= start + 1) return { tokens: new Int32Array(), logprobs: new Float32Array() };
  const [context, rest] = [prompt.slice(0, start + 1), prompt.slice(start + 1)];
  const [score] = await engine.score({ ...options, prompt: context, completions: [rest] });
  return score;
}
