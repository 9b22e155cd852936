import { isList } from '../../core/check.js';

/** A task's answer, or each of its list. SQuAD keeps the list under `text`, Search-R1 `target` and TriviaQA `aliases`. */
export function acceptedAnswers(answer: unknown): string[] | undefined {
  const { text, target, aliases } = (answer ?? {}) as Record<string, unknown>;
  const given = text ?? target ?? aliases ?? answer;
  const answers: unknown[] = isList(given) ? Array.from(given) : [given];
  const isUsable = (each: unknown) =>
    typeof each === 'string' || typeof each === 'bigint' || Number.isFinite(each);
  // A blank one would pay an empty completion.
  const written = answers.every(isUsable) ? answers.map(String).filter((each) => each.trim() !== '') : [];
  return written.length > 0 ? written : undefined;
}
