// What a logged sample tells a reward, beyond its text.

import type { TokenIds } from '../../core/policy.js';
import { fromStoredTurn } from '../../data/logs/conversation.js';
import type { LoggedSample } from '../../data/logs/sample.js';
import type { Turn } from '../../envs/define.js';
import type { OpenEnvironments } from '../../envs/runtime/open.js';
import { decodeTranscript, startsInReasoning } from '../../envs/runtime/transcript.js';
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

/** For a row of a run that is scored without its model. */
export async function decodeStoredSample(
  sample: LoggedSample,
  tokenizer: Tokenizer,
  environments: OpenEnvironments,
): Promise<void> {
  const { promptIds, completionIds, stored } = sample;
  if (!promptIds || !completionIds) return;
  const encoded = { promptIds, completionIds, turns: stored?.turns?.map(fromStoredTurn) };
  sample.decoded = await decodeSample(sample, encoded, tokenizer, environments);
}
