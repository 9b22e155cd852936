// The text of each token, from the tokenizer of a run's model.

import { CoppiceError, messageOf } from '../../core/errors.js';
import type { RunRow } from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { tokenizerOfRun } from '../../jobs/run-tokenizer.js';
import type { TokenBytes } from '../../model/token-bytes.js';
import { loadTokenizer } from '../../model/tokenizer.js';

const MAX_VOCABULARY = 2 ** 21;

/** One piece for each id. A character that is split over tokens goes to the last of them. */
export type Speller = (ids: readonly number[]) => string[];

/** `given` is the folder of --tokenizer. Without a speller, a `problem` says why, unless no row has tokens. */
export async function spellerFor(
  manifest: Manifest,
  rows: readonly RunRow[],
  given: string | undefined,
): Promise<{ spell?: Speller; problem?: string }> {
  if (rows.every(({ completion_ids }) => completion_ids.length === 0)) return {};
  let highestId = 0;
  for (const row of rows) {
    for (const id of row.completion_ids.concat(row.prompt_ids ?? [])) highestId = Math.max(highestId, id);
  }
  try {
    const folder = given ?? (await tokenizerOfRun(manifest));
    const tokenizer = folder && (await loadTokenizer(folder, Math.min(highestId + 1, MAX_VOCABULARY)));
    if (!tokenizer) return { problem: 'the run names no tokenizer' };
    const spell = spellerOf(tokenizer.tokenBytes());
    return givesTheTexts(spell, rows)
      ? { spell }
      : { problem: "the tokenizer does not give the run's texts" };
  } catch (error) {
    if (given !== undefined || !(error instanceof CoppiceError)) throw error;
    return { problem: messageOf(error) };
  }
}

function spellerOf({ bytes, offsets }: TokenBytes): Speller {
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  return (ids) =>
    ids.map((id, at) => {
      const token =
        id >= 0 && id + 1 < offsets.length ? bytes.subarray(offsets[id], offsets[id + 1]) : undefined;
      return decoder.decode(token, { stream: at < ids.length - 1 });
    });
}

/** Another model's tokenizer takes the ids without complaint. Texts lack special tokens, so some may differ. */
function givesTheTexts(spell: Speller, rows: readonly RunRow[]): boolean {
  const letters = (text: string) => text.replace(/[^\p{L}\p{N}]/gu, '');
  const verdicts = rows
    .filter(({ text, completion_ids }) => completion_ids.length > 0 && letters(text ?? '') !== '')
    .map(({ text, completion_ids }) =>
      letters(spell(completion_ids).join('')).includes(letters(text).slice(0, 12)),
    );
  return verdicts.filter(Boolean).length >= verdicts.length / 2;
}
