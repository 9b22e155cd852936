// A strategy of your own: give each wrong answer a second chance, from the token that the policy was least sure of.
//   coppice rollout --model HuggingFaceTB/SmolLM2-135M-Instruct --data examples/arithmetic.jsonl \
//     --env math --max-tokens 48 --strategy examples/strategy.ts --advantage segmentPo --out runs/second-chance
import type { Episode, Strategy } from 'coppice';

function leastSure({ entropy }: Episode): number {
  return entropy ? entropy.indexOf(Math.max(...entropy)) : 0;
}

const secondChance: Strategy = async ({ start, advance, fork }) => {
  const first = await Promise.all(Array.from({ length: 4 }, () => advance(start())));
  // Forks are made between rounds, so their sample numbers do not depend on which episode finished first.
  const forks = first.filter(({ reward }) => reward === 0).map((wrong) => fork(wrong, leastSure(wrong)));
  return [...first, ...(await Promise.all(forks.map((each) => advance(each))))];
};

export default secondChance;
