// What a logged sample tells a reward, beyond its text.

import type { TokenIds } from '../../core/policy.js';
import type { LoggedGroup, LoggedSample } from '../../data/logs/sample.js';
import type { Turn } from '../../envs/define.js';
import { decodeTranscript, startsInReasoning } from '../../envs/runtime/transcript.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { fromStoredTurn } from '../episode-row.js';
import type { GroupScorer } from './score-groups.js';

interface Encoded {
  promptIds: TokenIds | null | undefined;
  completionIds: TokenIds;
  turns: readonly Turn[] | null | undefined;
}

export async function decodeSample(
  logged: LoggedSample,
  { promptIds, completionIds, turns }: Encoded,
  { tokenizer, isTranscribed }: { tokenizer: Tokenizer | undefined; isTranscribed: boolean },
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
    tokenizer && isTranscribed && completionIds.length > 0
      ? decodeTranscript(tokenizer, completionIds, turns)
      : undefined;
  return { startsInReasoning: await Promise.all(opens), transcript: await transcript };
}

/** For a run that is scored without its model. Its tokenizer is used here, since a queue's workers may lack it. */
export function withDecodedSamples(
  scorer: GroupScorer,
  tokenizer: Tokenizer,
  isTranscribed: boolean,
): GroupScorer {
  async function decode(sample: LoggedSample): Promise<void> {
    const { promptIds, completionIds, stored } = sample;
    if (!promptIds || !completionIds) return;
    const encoded = { promptIds, completionIds, turns: stored?.turns?.map(fromStoredTurn) };
    sample.decoded = await decodeSample(sample, encoded, { tokenizer, isTranscribed });
  }
  async function* decoded<Item extends { unit: LoggedGroup }>(items: AsyncIterable<Item>) {
    for await (const item of items) {
      await Promise.all(item.unit.samples.map(decode));
      yield item;
    }
  }
  return { ...scorer, run: (items, signal) => scorer.run(decoded(items), signal) };
}
