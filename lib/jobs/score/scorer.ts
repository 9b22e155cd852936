// A group of logged samples gets its ids, logprobs and rewards.

import pLimit from 'p-limit';
import { CoppiceError } from '../../core/errors.js';
import { taskSeed } from '../../core/random.js';
import { fromStoredTurn, toTurns } from '../../data/logs/conversation.js';
import type { LoggedGroup } from '../../data/logs/sample.js';
import { showsOpenedReasoning } from '../../envs/reasoning.js';
import type { GroupMember, OpenEnvironments } from '../../envs/runtime/open.js';
import { failedReward } from '../../envs/runtime/reward-result.js';
import type { Episode } from '../../rollout/episode.js';
import { scoreTokens } from '../../rollout/score-tokens.js';
import type { Model } from '../model.js';
import type { Models } from '../models.js';
import { type Encoded, Encoder, type EncoderOptions } from './encoder.js';
import type { Scored } from './estimator.js';
import { decodeSample, replay } from './rewards.js';

/** Gives episodes without advantages. Rejects with ABORTED once `signal` has aborted. */
export type Scorer = (group: LoggedGroup, signal?: AbortSignal) => Promise<Scored[]>;

/** What spoils one row, and not the job. */
const ROW_ERRORS = ['INVALID_ARGUMENT', 'INVALID_PROMPT', 'CONTEXT_LENGTH', 'NON_FINITE'];
const NO_IDS = new Int32Array();
const NO_MASK = new Uint8Array();
const NO_SCORES = { logprobs: new Float32Array(), entropy: new Float32Array() };

/** The caller owns the models and the environments. */
export async function openScorer(
  options: EncoderOptions & { temperature: number; seed: number },
  model: Model | undefined,
  readers: Models['readers'],
  environments: OpenEnvironments | undefined,
): Promise<Scorer> {
  const tokenizer = model?.tokenizer;
  const encoder = await Encoder.open(model, options);
  const places = pLimit(environments?.interactive?.info.maxEpisodes ?? Infinity);

  async function encode(encoder: Encoder, scored: Scored): Promise<void> {
    const { logged } = scored;
    const encoded = await encoder.encode(logged);
    if (encoded.text !== undefined) Object.assign(scored, { text: encoded.text, turns: null });
    setIds(scored, encoded);
    if (logged.text === undefined) scored.text = await encoder.decode(logged.completionIds ?? []);
  }

  /** One request for each sample: the engine finds their shared prompt, and a refusal spares the others. */
  async function read(scored: Scored, signal?: AbortSignal): Promise<void> {
    const { promptIds, completionIds: completion, lossMask, temperatures } = scored;
    const request = { prompt: promptIds ?? NO_IDS, completion, temperature: options.temperature, signal };
    const masked = (values: Float32Array | null) =>
      values?.map((value, t) => (lossMask[t] ? value : 0)) ?? null;
    const all = [...readers];
    const scores = await Promise.all(
      all.map(([policy]) => (completion.length > 0 ? scoreTokens(policy, request, temperatures) : NO_SCORES)),
    );
    for (const [i, { logprobs, entropy }] of scores.entries()) {
      for (const column of all[i][1]) {
        if (column !== 'logprobs') scored.extra[column] = masked(logprobs);
        else Object.assign(scored, { logprobs: masked(logprobs), entropy: masked(entropy) });
      }
    }
  }

  async function judge(scored: Scored, open: OpenEnvironments, isOpened: boolean, signal?: AbortSignal) {
    const { task, answer, prompt, finishReason, decoded } = scored.logged;
    const { startsInReasoning, transcript } =
      decoded ?? (await decodeSample(scored.logged, scored, tokenizer, open));
    const input = {
      ...{ task, answer, prompt, text: scored.text, tokens: scored.completionIds, finishReason, transcript },
      startsInReasoning: startsInReasoning.at(-1) || (isOpened && finishReason === 'length'),
      ...(scored.turns && { turns: scored.turns }),
    };
    if (!open.interactive) return open.score(input, signal);
    const seed = taskSeed(options.seed, scored.taskId, 0) % 2 ** 31;
    return places(() => replay(open, input, { seed, startsInReasoning }, signal));
  }

  async function finish(scored: Scored, isOpened: boolean, signal?: AbortSignal): Promise<Scored> {
    if (scored.finishReason === 'error') return scored;
    try {
      if (encoder) await encode(encoder, scored);
      if (readers.size > 0) await read(scored, signal);
    } catch (error) {
      if (!(error instanceof CoppiceError && ROW_ERRORS.includes(error.code))) throw error;
      scored.finishReason = 'error';
      return Object.assign(scored, failedReward(`${error.code}: ${error.message}`));
    }
    return environments ? Object.assign(scored, await judge(scored, environments, isOpened, signal)) : scored;
  }

  return async (group, signal) => {
    const isOpened = !tokenizer && group.samples.some((each) => !each.decoded && showsOpenedReasoning(each));
    const scored = await Promise.all(
      group.samples.map((_, i) => finish(asLogged(group, i), isOpened, signal)),
    );
    const members = scored.filter(({ groupMember }) => groupMember);
    const results = await environments?.scoreGroup?.(
      members.map(({ groupMember }) => groupMember as GroupMember),
      signal,
    );
    for (const [i, result] of results?.entries() ?? [])
      Object.assign(members[i], result, { groupMember: undefined });
    if (signal?.aborted) throw new CoppiceError('ABORTED', 'scoring was aborted');
    return scored;
  };
}

/** The sample with nothing but what the log says. */
function asLogged({ id, group, samples }: LoggedGroup, index: number): Scored {
  const logged = samples[index];
  const { stored, promptIds, completionIds, lossMask } = logged;
  const scored: Scored = {
    taskId: id,
    group,
    sample: stored?.sample ?? index,
    parent: stored?.parent ?? null,
    forkAt: stored?.fork_at ?? null,
    promptIds: null,
    completionIds: NO_IDS,
    lossMask: NO_MASK,
    logprobs: null,
    samplingLogprobs: stored?.sampling_logprobs ? Float32Array.from(stored.sampling_logprobs) : null,
    entropy: null,
    versions: stored?.versions ? Int32Array.from(stored.versions) : null,
    temperatures: stored?.token_temperatures ? Float32Array.from(stored.token_temperatures) : null,
    turns: stored?.turns?.map(fromStoredTurn) ?? (logged.messages ? toTurns(logged.messages) : null),
    text: logged.text ?? '',
    finishReason: (stored?.finish_reason as Episode['finishReason']) ?? logged.finishReason,
    reward: logged.reward ?? null,
    rewardParts: stored?.reward_parts ?? null,
    advantage: null,
    tokenAdvantages: null,
    estimate: undefined, // added to a copy, it would give each sample a shape of its own, which is slow to read
    error: stored?.error ?? null,
    logged,
    extra: {
      ref_logprobs: stored?.ref_logprobs,
      behavior_logprobs: stored?.behavior_logprobs,
      logged_logprobs: logged.logprobs,
      logged_values: logged.values,
      logged_reward: logged.reward,
    },
  };
  const ids = promptIds ?? (typeof logged.prompt?.[0] === 'number' ? (logged.prompt as number[]) : undefined);
  if (completionIds) setIds(scored, { promptIds: ids, completionIds, lossMask });
  return scored;
}

function setIds(scored: Scored, encoded: Partial<Encoded>): void {
  const { promptIds, completionIds = [], lossMask, spans } = encoded;
  scored.promptIds = promptIds ? Int32Array.from(promptIds) : null;
  scored.completionIds = Int32Array.from(completionIds);
  scored.lossMask = lossMask ? Uint8Array.from(lossMask) : new Uint8Array(completionIds.length).fill(1);
  if (!spans || !scored.turns) return;
  scored.turns = scored.turns.map((turn, i) => {
    const [start, end] = spans[i];
    return { ...turn, start, end, replyEnd: spans[i + 1]?.[0] ?? completionIds.length };
  });
}
