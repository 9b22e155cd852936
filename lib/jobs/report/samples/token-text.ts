// The text of each token, from the tokenizer of a run's model. No weights are read or downloaded.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { RunRow } from '../../../data/run/columns.js';
import { type Manifest, readManifest } from '../../../data/run/manifest.js';
import { CoppiceError, invalid, messageOf } from '../../../errors.js';
import { exists, FILES, ifPresent } from '../../../model/files.js';
import { fetchSnapshot, isHubId } from '../../../model/hub/snapshot.js';
import type { TokenBytes } from '../../../model/token-bytes.js';
import { loadTokenizer } from '../../../model/tokenizer.js';

const MAX_VOCABULARY = 2 ** 21;

/** One piece for each id. A character that is split over tokens goes to the last of them. */
export type Speller = (ids: readonly number[]) => string[];

/** The folder with the tokenizer's files. */
export async function locateTokenizer(name: string, revision: string | null = 'main'): Promise<string> {
  let folder = name;
  if (!(await ifPresent(name, stat))?.isDirectory()) {
    if (revision === null || !isHubId(name))
      throw new CoppiceError('MODEL_NOT_FOUND', `there is no folder '${name}' to take a tokenizer from`);
    folder = (await fetchSnapshot(name, revision, undefined, 'tokenizer')).folder;
  }
  if (await exists(join(folder, FILES.tokenizer))) return folder;
  throw invalid('--tokenizer', `a model with a ${FILES.tokenizer}`, name, 'INVALID_MODEL');
}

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

/** A run that was scored without a model has the ids of the run that it read. */
async function tokenizerOfRun({ sources }: Manifest, mayAskInput = true): Promise<string | undefined> {
  if (sources.tokenizer) return locateTokenizer(sources.tokenizer.name, sources.tokenizer.revision ?? 'main');
  const model = sources.model ?? sources.refModel ?? sources.behaviorModel;
  // A model without a revision was a folder, whose name is not for the hub.
  if (model) return locateTokenizer(model.name, model.revision ?? null);
  const input = mayAskInput && sources.data ? await readManifest(sources.data.name) : undefined;
  return input && tokenizerOfRun(input, false);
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
