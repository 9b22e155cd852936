// Refuses a model that would spoil every row. Ids mean nothing under another vocabulary, and would be scored without complaint.
import { CoppiceError } from '../core/errors.js';
import type { Scan } from '../data/logs/scan.js';
import type { LogScan } from '../data/logs/scan-log.js';
import type { TokenBytes } from '../model/token-bytes.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { badInput } from '../text/record.js';
import { type EnvironmentOptions, hasRewards } from './environments.js';
import type { InputOptions } from './input.js';
import type { ModelIdentity } from './model.js';
import { isRemote, type ModelOptions } from './model-options.js';
import { tokenizerAtHand } from './run-tokenizer.js';

const refusal = ({ source }: Scan, problem: string) => badInput(`${source.name} holds ${problem}`);

export async function checkChatTemplate(
  scan: Scan,
  model: ModelIdentity,
  options: InputOptions,
): Promise<void> {
  if (!scan.hasConversations || (await model.hasChatTemplate())) return;
  const isMadeUp = options.chat && (options.system ?? options.fewShot);
  const hint = isMadeUp ? '; with `chat: false`, `system` and `fewShot` make plain text' : '';
  throw refusal(scan, `messages, but ${model.sources.model.name} has no chat template${hint}`);
}

export async function checkLogFits(
  log: LogScan,
  model: ModelIdentity | undefined,
  options: ModelOptions & EnvironmentOptions & InputOptions,
): Promise<void> {
  const { source, has } = log;
  if (!model) {
    if (!has.idsToDecode || !hasRewards(options)) return;
    throw refusal(log, 'completions as ids alone, and rewards read text: give `model`, to decode them');
  }
  if (!model.tokenizer) {
    if (!has.textToEncode) return;
    const lack = isRemote(options)
      ? "the server's tokenizer was not found: give `tokenizer`"
      : 'the model has no tokenizer';
    throw refusal(log, `text, but ${lack}`);
  }
  await checkChatTemplate(log, model, options);
  const { model: policy, refModel, behaviorModel } = source.run?.sources ?? {};
  const maker = policy ?? refModel ?? behaviorModel;
  if (maker?.fingerprint === model.sources.model.fingerprint) return;
  const other = maker && (await tokenizerAtHand(maker));
  checkSameVocabulary('model', `${maker?.name}, which made ${source.name}`, other, model);
  await checkSpelling(log, model.tokenizer);
}

/** Compares the model that `option` names with another's tokenizer. Ids that either leaves unused do not count. */
export function checkSameVocabulary(
  option: string,
  otherName: string,
  other: Tokenizer | null | undefined,
  { tokenizer, sources }: ModelIdentity,
): void {
  if (!other || !tokenizer) return;
  const [expected, found] = [other.tokenBytes(), tokenizer.tokenBytes()];
  const spell = ({ bytes, offsets }: TokenBytes, id: number) =>
    Buffer.from(bytes.subarray(offsets[id], offsets[id + 1]));
  for (let id = 0; id + 1 < Math.min(expected.offsets.length, found.offsets.length); id++) {
    const [a, b] = [spell(expected, id), spell(found, id)];
    if (a.length === 0 || b.length === 0 || a.equals(b)) continue;
    const example = `id ${id} is ${JSON.stringify(String(b))}, not ${JSON.stringify(String(a))}`;
    const problem = `${sources.model.name} has another vocabulary than ${otherName}: ${example}`;
    throw new CoppiceError('INVALID_MODEL', `\`${option}\`: ${problem}`);
  }
}

/** A log does not name its vocabulary, but its ids must spell its text. Most, since text may have been tidied. */
async function checkSpelling({ source, spellings }: LogScan, tokenizer: Tokenizer): Promise<void> {
  const squeeze = (text: string) => text.replace(/[\s\uFFFD]/g, '');
  const decoded = await Promise.all(spellings.map(({ ids }) => tokenizer.decode(ids).catch(() => '')));
  const wrong = spellings
    .map(({ text }, i) => [text, decoded[i]])
    .filter(([text, reading]) => !squeeze(reading).includes(squeeze(text)));
  if (2 * wrong.length <= spellings.length) return;
  const [text, reading] = wrong[0].map((each) => JSON.stringify(each.slice(0, 40)));
  const problem = `the model has another vocabulary than the ids in ${source.name}`;
  throw new CoppiceError('INVALID_MODEL', `${problem}: it reads those of ${text} as ${reading}`);
}
