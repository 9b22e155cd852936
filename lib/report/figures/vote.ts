import { reaches } from '../../core/passing.js';
import type { RunRow } from '../../data/run/columns.js';
import type { AnswerReader } from './answers.js';
import { hasReward } from './measure.js';

/**
 * The chance that the most common answer passes, when a tie is broken at random. A sample without an answer
 * abstains, and a task on which all do is wrong. Undefined when no sample has a reward.
 */
export async function majorityVote(
  rows: readonly RunRow[],
  readAnswers: AnswerReader,
  passingReward: number,
): Promise<number | undefined> {
  const voters = rows.filter(hasReward);
  if (voters.length === 0) return undefined;
  const ballots = new Map<string, { votes: number; passes: number }>();
  let most = 0;
  for (const [i, answer] of (await readAnswers(voters)).entries()) {
    if (answer === undefined) continue;
    const ballot = ballots.get(answer) ?? { votes: 0, passes: 0 };
    ballots.set(answer, ballot);
    if (reaches(voters[i].reward, passingReward)) ballot.passes++;
    most = Math.max(most, ++ballot.votes);
  }
  const winners = [...ballots.values()].filter(({ votes }) => votes === most);
  return winners.reduce((chance, { passes }) => chance + passes / most / winners.length, 0);
}
