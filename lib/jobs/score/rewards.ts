// What a logged sample tells a reward beyond its text.

import { messageOf } from '../../core/errors.js';
import type { TokenIds } from '../../core/policy.js';
import { fromStoredTurn } from '../../data/logs/conversation.js';
import type { LoggedGroup, LoggedSample } from '../../data/logs/sample.js';
import type { RewardInput, Turn } from '../../envs/define.js';
import type { OpenEnvironments } from '../../envs/runtime/open.js';
import { failedReward, type RewardResult } from '../../envs/runtime/reward-result.js';
import type { EnvironmentRunner } from '../../envs/runtime/runner.js';
import { decodeTranscript, startsInReasoning } from '../../envs/runtime/transcript.js';
import { parseToolCalls } from '../../envs/tools/tool-calls.js';
import type { Tokenizer } from '../../model/tokenizer.js';

interface Encoded {
  promptIds: TokenIds | null | undefined;
  completionIds: TokenIds;
  turns: readonly Turn[] | null | undefined;
}

export async function decodeSample(
  logged: LoggedSample,
  { promptIds, completionIds, turns }: Encoded,
  tokenizer: Tokenizer | undefined,
  { readsTranscript }: OpenEnvironments,
): Promise<NonNullable<LoggedSample['decoded']>> {
  const { prompt, finishReason } = logged;
  const count = turns?.length || 1;
  const opens = Array.from({ length: count }, (_, turn) => {
    // Logs of text often leave the reasoning out, so the template speaks only for a turn that was cut.
    const isVerbatim =
      logged.completionIds !== undefined || (finishReason === 'length' && turn === count - 1);
    const context = { prompt, promptIds, completionIds, finishReason };
    return startsInReasoning(isVerbatim ? tokenizer : undefined, context, turns ?? [], turn);
  });
  const transcript =
    tokenizer && readsTranscript && completionIds.length > 0
      ? decodeTranscript(tokenizer, completionIds, turns)
      : undefined;
  return { startsInReasoning: await Promise.all(opens), transcript: await transcript };
}

/** For the rows of a run that is scored without its model. */
export async function decodeStoredGroup(
  { samples }: LoggedGroup,
  tokenizer: Tokenizer,
  environments: OpenEnvironments,
): Promise<void> {
  async function decode(sample: LoggedSample): Promise<void> {
    const { promptIds, completionIds, stored } = sample;
    if (!promptIds || !completionIds) return;
    const encoded = { promptIds, completionIds, turns: stored?.turns?.map(fromStoredTurn) };
    sample.decoded = await decodeSample(sample, encoded, tokenizer, environments);
  }
  await Promise.all(samples.map(decode));
}

/** For an environment with `reset` or `step`, to which the turns are played again. They keep their logged replies, and get the rewards of the new steps. */
export async function replay(
  environments: OpenEnvironments,
  input: RewardInput<unknown>,
  { seed, startsInReasoning }: { seed: number; startsInReasoning: readonly boolean[] },
  signal: AbortSignal | undefined,
): Promise<RewardResult & { turns?: Turn[] }> {
  const runner = environments.interactive as EnvironmentRunner;
  const { task, answer, prompt, text, tokens } = input;
  const start = runner.info.has.reset
    ? await runner.call('reset', { task, answer, prompt, seed }, signal)
    : undefined;
  if (start && 'error' in start) return failedReward(start.error);
  const { tools = [], state: initial, messages: opening } = start?.value ?? {};
  let state = initial;

  async function play(): Promise<RewardResult & { turns?: Turn[] }> {
    if (!runner.info.has.step)
      return environments.score({ ...input, opening, state, turns: input.turns ?? [] }, signal);
    const end = tokens.length;
    const whole = { start: 0, end, replyEnd: end, text, toolCalls: [], messages: [] };
    const logged = input.turns?.length ? input.turns : [whole];
    const turns: Turn[] = [];
    for (const [turn, each] of logged.entries()) {
      const isLast = turn === logged.length - 1;
      const opened = startsInReasoning[turn];
      const toolCalls =
        each.toolCalls.length > 0 ? each.toolCalls : parseToolCalls(each.text, tools, turn, opened);
      const written = { text: each.text, tokens: tokens.slice(each.start, each.end), toolCalls };
      const how = { startsInReasoning: opened, finishReason: isLast ? input.finishReason : 'stop' } as const;
      const outcome = await runner.call('step', { task, answer, state, turn, ...written, ...how }, signal);
      if ('error' in outcome) return failedReward(outcome.error);
      const { reward, rewardParts, ending } = outcome.value;
      state = outcome.value.state;
      const place = `turn ${turn + 1} of the ${logged.length} logged`;
      if (ending && !isLast) return failedReward(`the environment ended the episode at ${place}`);
      turns.push({ durationMs: 0, ...each, toolCalls, reward, rewardParts });
    }
    return { ...(await environments.score({ ...input, opening, state, turns }, signal)), turns };
  }

  const result = await play();
  try {
    await runner.release?.({ task, state });
  } catch (error) {
    if (result.error === null) return failedReward(`release threw ${messageOf(error)}`);
  }
  return result;
}
