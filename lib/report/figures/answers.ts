// Reading the final answers of a task's samples, as the run's reward does.

import { invalid, messageOf } from '../../core/errors.js';
import type { RunRow } from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { afterReasoning, showsOpenedReasoning } from '../../envs/reasoning.js';
import { chosen } from '../../envs/rewards/choice/chosen.js';
import { readChoices } from '../../envs/rewards/choice/question.js';
import { finalTags } from '../../envs/rewards/marks.js';
import { givenAnswer } from '../../envs/rewards/math/given.js';
import { firstEqual, withFormulas } from '../../envs/rewards/math/grade.js';
import {
  type Answer,
  type Reference,
  readReference,
  readReferences,
} from '../../envs/rewards/math/reference.js';
import { unitsAgree } from '../../envs/rewards/math/units.js';
import { extractor, splitWords, taggedAnswer } from '../../envs/rewards/text.js';
import { sameName } from '../../text/names.js';
import type { KeptCells } from '../kept-cells.js';

export type VoteKind = 'math' | 'multiple-choice' | 'text' | 'none';

export interface VoteOptions {
  vote?: VoteKind;
  votePattern?: string;
}

/** For rows of one task: a label each, the same for equal answers, and undefined where there is no answer. */
export type AnswerReader = (rows: readonly RunRow[]) => Promise<(string | undefined)[]>;

const KIND_OF_REWARD: Record<string, VoteKind> = {
  math: 'math',
  calculator: 'math',
  'multiple-choice': 'multiple-choice',
  'exact-match': 'text',
  'token-f1': 'text',
  search: 'text',
};

/** Undefined when the run's reward has no notion of an answer. */
export function answerReader(
  manifest: Manifest,
  cells: KeptCells,
  { vote, votePattern }: VoteOptions,
): AnswerReader | undefined {
  const kind = vote ?? (votePattern === undefined ? kindOf(manifest) : 'text');
  if (kind === 'none') return undefined;
  const extract = votePattern === undefined ? afterReasoning : patternExtractor(votePattern);
  return async (rows) => {
    const startsInReasoning = rows.some(showsOpenedReasoning);
    const texts = rows.map(
      ({ text, finish_reason }) =>
        extract({ text: text ?? '', startsInReasoning: startsInReasoning && finish_reason === 'length' }) ??
        '',
    );
    if (kind === 'math') return mathAnswers(texts, cells.find(rows[0], 'answer'));
    if (kind === 'text') return texts.map(textAnswer);
    const choices = readChoices(cells.of(rows[0]), {});
    return texts.map((text) => {
      const index = chosen(text, typeof choices === 'string' ? [] : choices.texts);
      return index === undefined ? undefined : String.fromCharCode(65 + index);
    });
  };
}

/** Several rewards are named as in "math + 0.1 format". */
function kindOf({ sources }: Manifest): VoteKind {
  const names = (sources.env?.name ?? '').split(' + ').map((term) => term.replace(/^[-\d.e]+ /, ''));
  const kinds = names.flatMap((name) =>
    Object.entries(KIND_OF_REWARD).filter(([known]) => sameName(known, name)),
  );
  return kinds[0]?.[1] ?? 'none';
}

function patternExtractor(pattern: string): ReturnType<typeof extractor> {
  try {
    return extractor({ pattern });
  } catch (error) {
    throw invalid('--vote-pattern', `a regular expression (${messageOf(error)})`, pattern);
  }
}

function textAnswer(text: string): string | undefined {
  const given = finalTags(text).length > 0 ? (taggedAnswer(text) ?? '') : text;
  return splitWords(given).join(' ') || given.trim().toLowerCase() || undefined;
}

const ANY_NUMBER = readReference('0') as Reference;

async function mathAnswers(texts: string[], answer: unknown): Promise<(string | undefined)[]> {
  const reference = readReferences(answer)?.[0];
  const given = texts.map((text) => givenAnswer(text, reference ?? ANY_NUMBER));
  const stated = given.filter((each) => each !== undefined);
  const firsts = await withFormulas((formulas) => firstEqual(stated, reference, formulas));
  let next = 0;
  return given.map((each) => each && spellingOf(firsts[next++], reference));
}

/** It shows a unit only where that makes the answer wrong. */
function spellingOf({ latex, number }: Answer, reference: Answer | undefined): string {
  if (!number) return latex;
  const { numerator, denominator, places, percent, unit } = number;
  const isShortDecimal = places !== undefined && String(numerator).length <= 15;
  const value = isShortDecimal ? Number(numerator) / Number(denominator) : numerator;
  const spelling = denominator === 1n || isShortDecimal ? `${value}${percent ? '%' : ''}` : latex;
  return unitsAgree(unit, reference?.number?.unit) ? spelling : `${spelling} (another unit)`;
}
