// Ids mean nothing under another vocabulary, and would be scored without complaint.

import { join } from 'node:path';
import { CoppiceError } from '../core/errors.js';
import type { Source } from '../data/run/manifest.js';
import { Fields } from '../model/fields.js';
import { FILES } from '../model/files.js';
import { isCommit, RepoCache } from '../model/hub/cache.js';
import { cacheFolder } from '../model/hub/settings.js';
import { isHubId } from '../model/hub/snapshot.js';
import type { TokenBytes } from '../model/token-bytes.js';
import { loadTokenizer, type Tokenizer } from '../model/tokenizer.js';

type Named = { name: string; tokenizer: Tokenizer | null | undefined };

/** Ids that one of the two leaves unused, as padding, do not count. */
export function checkSameVocabulary(flag: string, first: Named, other: Named): void {
  if (!first.tokenizer || !other.tokenizer) return;
  const [ours, theirs] = [first.tokenizer.tokenBytes(), other.tokenizer.tokenBytes()];
  const spelling = ({ bytes, offsets }: TokenBytes, id: number) =>
    Buffer.from(bytes.subarray(offsets[id], offsets[id + 1]));
  for (let id = 0; id + 1 < Math.min(ours.offsets.length, theirs.offsets.length); id++) {
    const [a, b] = [spelling(ours, id), spelling(theirs, id)];
    if (a.length === 0 || b.length === 0 || a.equals(b)) continue;
    const example = `id ${id} is ${JSON.stringify(String(b))}, not ${JSON.stringify(String(a))}`;
    throw new CoppiceError(
      'INVALID_MODEL',
      `${flag}: ${other.name} has another vocabulary than ${first.name}: ${example}`,
    );
  }
}

/** The tokenizer of a model that a manifest names, if its files are still on this machine. Nothing is downloaded. */
export async function tokenizerAtHand({ name, revision }: Source): Promise<Tokenizer | null> {
  const folder =
    revision && isHubId(name) && isCommit(revision)
      ? new RepoCache(cacheFolder(), name).snapshot(revision)
      : name;
  try {
    const config = await Fields.read(join(folder, FILES.config));
    const size = config?.values.vocab_size;
    return typeof size === 'number' ? await loadTokenizer(folder, size) : null;
  } catch {
    return null; // whatever lies there now is not that model
  }
}

/** A completion that was logged both ways. */
export interface Witness {
  ids: readonly number[];
  text: string;
}

/** A log does not name its vocabulary, but its ids must spell its text. Most, since text may have been tidied. */
export async function checkSpelling(
  data: string,
  tokenizer: Tokenizer,
  witnesses: readonly Witness[],
): Promise<void> {
  const squeezed = (text: string) => text.replace(/[\s\uFFFD]/g, '');
  const spelled = await Promise.all(witnesses.map(({ ids }) => tokenizer.decode(ids).catch(() => '')));
  const wrong = [...witnesses.keys()].filter(
    (i) => !squeezed(spelled[i]).includes(squeezed(witnesses[i].text)),
  );
  if (2 * wrong.length <= witnesses.length) return;
  const [text, reading] = [witnesses[wrong[0]].text, spelled[wrong[0]]].map((each) =>
    JSON.stringify(each.slice(0, 40)),
  );
  throw new CoppiceError(
    'INVALID_MODEL',
    `the model has another vocabulary than the ids in ${data}: it reads those of ${text} as ${reading}`,
  );
}
