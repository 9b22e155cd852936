// The majority vote among a task's samples, whose answers are read as the run's reward reads them.
import { invalid, messageOf } from '../../core/errors.js';
import { groupBy, sumBy } from '../../core/lists.js';
import { reaches } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { afterReasoning, showsOpenedReasoning } from '../../envs/reasoning.js';
import { chosen } from '../../envs/rewards/choice/chosen.js';
import { readChoices } from '../../envs/rewards/choice/question.js';
import { finalTags } from '../../envs/rewards/marks.js';
import { givenAnswer } from '../../envs/rewards/math/given.js';
import type { Answer, Reference } from '../../envs/rewards/math/reference.js';
import { readReference, readReferences } from '../../envs/rewards/math/reference.js';
import { firstEqual, withFormulas } from '../../envs/rewards/math/reward.js';
import { unitsAgree } from '../../envs/rewards/math/units.js';
import { extractor, splitWords, taggedAnswer } from '../../envs/rewards/text.js';
import { sameName } from '../../text/names.js';
import type { KeptCells } from './kept-cells.js';
import type { RunReportOptions } from './options.js';

type VoteKind = RunReportOptions['vote'];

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

/**
 * The chance that the most common answer passes, when a tie is broken at random. A sample without an answer
 * abstains, and a task on which all do is wrong. Undefined when no sample has a reward.
 */
export async function majorityVote(
  rows: readonly RunRow[],
  readAnswers: AnswerReader,
  passingReward: number,
): Promise<number | undefined> {
  const voters = rows.filter(({ reward }) => Number.isFinite(reward));
  if (voters.length === 0) return undefined;
  const answers = await readAnswers(voters);
  const ballots = groupBy(voters.keys(), (i) => answers[i]);
  ballots.delete(undefined);
  const most = [...ballots.values()].reduce((longest, { length }) => Math.max(longest, length), 0);
  const winners = [...ballots.values()].filter(({ length }) => length === most);
  const passes = (ballot: number[]) => ballot.filter((i) => reaches(voters[i].reward, passingReward)).length;
  return sumBy(winners, (ballot) => passes(ballot) / most / winners.length);
}

/** Undefined when the run's reward has no notion of an answer. */
export function answerReader(
  manifest: Manifest,
  cells: KeptCells,
  { vote, votePattern }: RunReportOptions,
): AnswerReader | undefined {
  const kind = vote ?? (votePattern === undefined ? inferKind(manifest) : 'text');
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
function inferKind({ sources }: Manifest): VoteKind {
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
    throw invalid('`votePattern`', `a regular expression (${messageOf(error)})`, pattern);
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
  return given.map((each) => each && spellAnswer(firsts[next++], reference));
}

/** It shows a unit only where that makes the answer wrong. */
function spellAnswer({ latex, number }: Answer, reference: Answer | undefined): string {
  if (!number) return latex;
  const { numerator, denominator, places, percent, unit } = number;
  const isShortDecimal = places !== undefined && String(numerator).length <= 15;
  const value = isShortDecimal ? Number(numerator) / Number(denominator) : numerator;
  const spelling = denominator === 1n || isShortDecimal ? `${value}${percent ? '%' : ''}` : latex;
  return unitsAgree(unit, reference?.number?.unit) ? spelling : `${spelling} (another unit)`;
}
