// Rewards without labels, from how far a group's answers agree. A row without an answer gets 0.

import { consensus, NONE } from '../blocks/consensus.js';
import { Groups } from '../core/groups.js';
import { moments } from '../core/statistics.js';
import { finishRewards, tabulate } from '../core/vector.js';
import { overRows } from '../signature/define.js';
import * as input from '../signature/inputs.js';

const votes = { answers: input.answers, groups: input.groups };

/** 1 for each row that has the answer of the row that `winnerOf` names. No row has that of NONE. */
function agreement(answers: Int32Array, winnerOf: (row: number) => number): Float32Array {
  return finishRewards(tabulate(answers.length, (row) => Number(answers[row] === answers[winnerOf(row)])));
}

/** TTRL: 1 for the group's most common answer. The first seen wins a tie. */
export const majorityVote = overRows(votes, {}, ({ answers, groups }) => {
  const { majority } = consensus(answers, groups);
  return agreement(answers, (row) => majority[groups.ids[row]]);
});

/** A group holds rollouts of a question and of its paraphrase. Each side is judged by the other's majority. */
export const coReward = overRows(
  { ...votes, paraphrased: input.flags },
  {},
  ({ answers, groups, paraphrased }) => {
    const sides = groups.ids.map((group, row) => 2 * group + (paraphrased[row] ? 1 : 0));
    const { majority } = consensus(answers, new Groups(sides, 2 * groups.count));
    return agreement(answers, (row) => majority[sides[row] ^ 1]);
  },
);

/** The share of the group that gave the row's answer. A group in which no two rows agree gets 0. */
export const empo = overRows(votes, {}, ({ answers, groups }) => {
  const { shares } = consensus(answers, groups);
  const { count, max } = moments(shares, groups);
  const anyAgree = (group: number) => max[group] > 1 / count[group];
  return finishRewards(
    shares.map((share, row) => (answers[row] !== NONE && anyAgree(groups.ids[row]) ? share : 0)),
  );
});
