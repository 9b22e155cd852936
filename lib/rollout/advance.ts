import type { Task } from '../data/input/task.js';
import type { Scorer } from '../envs/scorer.js';
import { CoppiceError, type ErrorCode } from '../errors.js';
import type { Completion, GenerateRequest, Policy } from '../policy.js';
import type { Episode } from './episode.js';

/** These spoil one episode. Any other error of the policy would spoil them all, and ends the rollout. */
const EPISODE_ERRORS: readonly ErrorCode[] = ['INVALID_PROMPT', 'CONTEXT_LENGTH', 'NON_FINITE'];

/** Takes a new episode through its single turn: generate, then score. */
export async function advance(
  episode: Episode,
  task: Task<object>,
  request: GenerateRequest & { signal: AbortSignal },
  policy: Policy,
  scorer: Scorer | undefined,
): Promise<Episode> {
  const { signal } = request;
  if (signal.aborted) return { ...episode, finishReason: 'abort' };

  let completion: Completion;
  try {
    [completion] = await policy.generate({ ...request, n: 1, rngStream: episode.sample });
  } catch (cause) {
    if (!(cause instanceof CoppiceError)) throw cause;
    if (EPISODE_ERRORS.includes(cause.code)) {
      return { ...episode, finishReason: 'error', error: `${cause.code}: ${cause.message}` };
    }
    throw new CoppiceError(cause.code, `task '${task.id}': ${cause.message}`, { cause });
  }

  const { promptTokens, tokens, text, logprobs, samplingLogprobs, entropy, versions, finishReason } =
    completion;
  const generated: Episode = {
    ...episode,
    promptIds: promptTokens,
    completionIds: tokens,
    lossMask: new Uint8Array(tokens.length).fill(1),
    logprobs,
    samplingLogprobs,
    entropy,
    versions,
    text,
    finishReason,
  };
  if (!scorer || finishReason === 'abort') return generated;

  const verdict = await scorer.score(
    { task: task.row, answer: task.answer, text, tokens, finishReason },
    signal,
  );
  return signal.aborted ? { ...generated, finishReason: 'abort' } : { ...generated, ...verdict };
}
